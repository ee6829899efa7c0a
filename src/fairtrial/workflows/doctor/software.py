"""Checks the agents, methods and programs that an experiment runs."""

from collections.abc import Iterator, Mapping
from functools import partial

from fairtrial.agents.installed import InstalledAgent
from fairtrial.agents.registry import installation_key
from fairtrial.config.arms import resolve_mount_path
from fairtrial.config.schema import referenced_variables
from fairtrial.core.text import join_names
from fairtrial.host.host import Host
from fairtrial.host.methods import install_methods, local_method_versions
from fairtrial.host.readiness import install_agents
from fairtrial.model.experiment import Arm, Experiment, Method
from fairtrial.model.registration import Registration
from fairtrial.trial.audit.named_commands import list_named_commands
from fairtrial.trial.missing_commands import CommandFinder
from fairtrial.trial.needed_programs import ProgramSurveyor
from fairtrial.trial.preparation import check_local_method_versions
from fairtrial.workflows.doctor.check import ExperimentCheck, try_check


class SoftwareChecker:
    """Installs an experiment's agents and methods, at any frozen versions, and looks for programs."""

    def __init__(self, experiment: Experiment, frozen: Registration | None, host: Host) -> None:
        self._experiment, self._frozen, self._host = experiment, frozen, host
        self._installed: dict[str, InstalledAgent] = {}

    def check_installations(self) -> Iterator[ExperimentCheck]:
        """Install each agent and method on its own, so that one failure hides no other."""
        arms = self._experiment.arms_and_judge
        agents = {
            key: arm.replace(phases=(phase,))
            for arm in arms
            for phase in arm.phases
            if phase.agent and (key := installation_key(phase.agent, phase.agent_version, phase.args))
        }
        for arm in agents.values():
            yield try_check(arm.phases[0].agent or "", partial(self._install_agent, arm))
        for method in {method.name: method for arm in arms for method in arm.methods}.values():
            if method.package or method.installation:
                yield try_check(method.name, partial(self._install_method, method))

    def _install_agent(self, arm: Arm) -> str:
        alone = self._experiment.replace(arms=(arm,), judge=None)
        return self._keep_installed(install_agents(alone, self._frozen.agents if self._frozen else {}, self._host))

    def _install_method(self, method: Method) -> str:
        alone = self._experiment.replace(arms=(self._experiment.arms[0].replace(methods=(method,)),), judge=None)
        installed = install_methods(alone, self._frozen.agents if self._frozen else {}, self._host)
        if self._frozen:
            check_local_method_versions(self._frozen.replace(experiment=alone), self._host)
        versions = local_method_versions(alone, self._host.environ).values()
        local = [f"Your own installation, at {version}." for version in versions]
        return " ".join([self._keep_installed(installed), *local]).strip()

    def _keep_installed(self, installed: Mapping[str, InstalledAgent]) -> str:
        for each in installed.values():
            self._host.locate_installed(each)  # the cache may have lost a frozen copy
        self._installed |= installed
        return " ".join(f"{each.package} {each.version} is ready, in the cache." for each in installed.values())

    def check_programs(self) -> Iterator[ExperimentCheck]:
        """Look for the programs of the tasks, the arms and the treatments. Call it after `check_installations`."""
        self._host.may_build = False
        experiment = self._experiment
        arms = [arm for arm in experiment.arms if self._can_mount(arm)]
        surveyor = ProgramSurveyor(experiment, self._host, self._installed)

        looks = (try_check("programs", partial(surveyor.look_in_task, task, arms)) for task in experiment.tasks)
        failures = [check for check in looks if not check.ok]
        survey = surveyor.survey
        for use, tasks in survey.missing.items():
            detail = (
                f"On {join_names(tasks)}, {use.user} needs {use.need}, which the sandbox lacks. Install it, and "
                "name it in the task's `programs`, or supply it with the task's `setup` or an image."
            )
            failures.append(ExperimentCheck("programs", False, detail, use.is_certain))
        yield from failures
        if survey.sought and not failures:
            names = [name.removeprefix("the program ") for name in survey.sought]
            yield ExperimentCheck("programs", True, f"The sandbox has {join_names(names, 8)}.")
        if survey.unbuilt:
            detail = (
                f"Those of {join_names(survey.unbuilt)} are not built yet, so no program was looked for among them. "
                "`fairtrial calibrate` builds them, and so does the first run."
            )
            yield ExperimentCheck("dependencies", True, detail)
        named = [each for each in list_named_commands(experiment, self._host.tree_cache.blobs) if each.arm in arms]
        for warning in CommandFinder(experiment, self._host, self._installed).find_missing(named).warnings:
            yield ExperimentCheck("treatment", False, warning.message, required=False)

    def _can_mount(self, arm: Arm) -> bool:
        """Return whether a sandbox can be set up for an arm. If it cannot, an earlier check has said why."""
        return (
            all(method.package.key in self._installed for method in arm.methods if method.package)
            and all(self._host.environ.get(method.installation) for method in arm.methods if method.installation)
            and all(self._host.environ.get(name) for name in referenced_variables(arm.env))
            and all(resolve_mount_path(mount, self._host.root).exists() for mount in arm.mounts)
        )
