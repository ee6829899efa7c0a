"""Checks whether this machine has all that `fairtrial run` needs for one experiment.

It takes the steps that `run` takes before it calibrates, so it installs agents and methods into the cache. It calls no
model, builds no image or dependencies, and writes nothing to the experiment's folder.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fairtrial.config.arms import resolve_mount_path
from fairtrial.config.validation import check_deciding_metrics
from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.run_control import Progress
from fairtrial.core.text import format_count
from fairtrial.host.host import Host
from fairtrial.host.readiness import load_secrets
from fairtrial.host.secret_inputs import refuse_secrets_in_inputs
from fairtrial.model.experiment import Experiment
from fairtrial.model.registration import Registration, TaskCalibration
from fairtrial.record.folder import Record, require_usable_folder
from fairtrial.record.status_file import find_live_run
from fairtrial.workflows.doctor.check import ExperimentCheck, try_check
from fairtrial.workflows.doctor.credentials import check_credentials
from fairtrial.workflows.doctor.disks import check_disks, find_existing_folder
from fairtrial.workflows.doctor.machine import check_git
from fairtrial.workflows.doctor.software import SoftwareChecker
from fairtrial.workflows.freeze import require_frozen_design, require_prices
from fairtrial.workflows.paths import ExperimentPaths
from fairtrial.workflows.project import Project, open_project
from fairtrial.workflows.report import is_complete


def check_experiment(paths: ExperimentPaths, progress: Progress | None = None) -> tuple[list[ExperimentCheck], bool]:
    """Check all that an experiment needs of this machine. Also return whether its run has finished."""
    with open_project(paths, progress) as project:
        doctor = _ExperimentDoctor(project)
        checks = list(dict.fromkeys(doctor.run_checks()))
    if doctor.is_finished:  # `run` then only reports
        checks = [replace(check, required=False) for check in checks]
    return checks, doctor.is_finished


class _ExperimentDoctor:
    """Checks one experiment. A check that needs what an earlier one found missing is left out."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._frozen: Registration | None = None
        self.is_finished = False

    @property
    def _experiment(self) -> Experiment:
        return self._project.experiment

    def run_checks(self) -> Iterator[ExperimentCheck]:
        yield (loaded := try_check("experiment", self._load))
        if not loaded.ok:
            return
        yield try_check("record", self._check_record)
        git = check_git()
        yield ExperimentCheck(git.name, git.ok, git.detail)
        yield (sandbox := try_check("sandbox", self._start_sandbox))
        host = self._project.host if sandbox.ok else self._project.create_host("none")  # keys need no sandbox
        load_secrets(self._experiment, host, required=False)
        checks = [*check_credentials(self._experiment, host), *self._check_inputs(host)]
        if sandbox.ok and git.ok:
            software = SoftwareChecker(self._experiment, self._frozen, host)
            checks += [*software.check_installations(), *software.check_programs()]
        yield from (replace(check, detail=host.scrub.scrub_text(check.detail)) for check in checks)
        yield from check_disks(self._project.paths.record, self._project.scratch.parent)

    def _load(self) -> str:
        experiment = self._experiment
        arms, tasks = format_count(len(experiment.arms), "arm"), format_count(len(experiment.tasks), "task")
        return f"experiment.toml loads, with {arms} and {tasks}."

    def _check_record(self) -> str:
        folder = self._project.paths.record
        record = Record(folder)
        if record.is_frozen:
            self._frozen = record.history.registration
            require_frozen_design(self._project, record.history)
            self.is_finished = is_complete(record)
        if find_live_run(folder):
            raise BadInput("A run is under way, and a second would be refused. Follow it: fairtrial status --watch")
        require_usable_folder(folder)
        if not os.access(nearest := find_existing_folder(folder), os.W_OK):
            raise BadInput(f"{nearest} cannot be written to. Change that, or name another folder with --record.")
        if not record.is_frozen:
            return "The design is not frozen yet."
        return f"The design is as it was frozen{', and its run has finished' if self.is_finished else ''}."

    def _start_sandbox(self) -> str:
        sandbox = self._project.host.sandbox
        if not sandbox.isolated:
            return "None, so trials run without isolation."
        return f"{sandbox.name} {sandbox.version}, and it starts."

    def _check_inputs(self, host: Host) -> Iterator[ExperimentCheck]:
        """Check the mounts. Prices, secrets in the inputs and tasks with no suite get a line only if they fail."""
        experiment, frozen = self._experiment, self._frozen

        checks = [try_check("prices", partial(require_prices, experiment, frozen))]
        if frozen is None:
            scan = partial(refuse_secrets_in_inputs, experiment, host, self._project.blobs, None)
            checks.append(try_check("secrets", scan))
        ungraded = tuple(task for task in experiment.tasks if not task.is_graded)
        if ungraded and experiment.decision.metric == PRIMARY:  # which other metrics there are, only calibration tells
            empty = {task.name: TaskCalibration() for task in ungraded}
            require_suites = partial(check_deciding_metrics, experiment.replace(tasks=ungraded), empty)
            checks.append(try_check("tasks", require_suites))
        yield from (check for check in checks if not check.ok)
        for arm in experiment.arms:
            for mount in arm.mounts:
                is_there = (path := resolve_mount_path(mount, host.root)).exists()
                remedy = f"The arm {arm.name} mounts {path}, which is gone. Put it back."
                yield ExperimentCheck("mount", is_there, str(path) if is_there else remedy)
