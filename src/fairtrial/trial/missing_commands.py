"""Looks in each task's sandbox for the commands that a treatment names, and warns of those that are not there.

It looks for the program, and also for the script, target, module or subcommand that the command names. It does not look
for what `pdm run`, `hatch run`, `bundle exec` or `mise exec` starts.

If something is missing in an arm with `setup` or a method, `freeze` runs that set-up and looks again. `plan` skips
those arms, and any task that needs a container or whose dependencies are not built.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fairtrial.agents.installed import InstalledAgent
from fairtrial.config.arms import resolve_mount_path
from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.hashing import digest_json
from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.core.values import StoredFinding
from fairtrial.execution.spec import AgentSpec, mount_tools
from fairtrial.host.host import Host
from fairtrial.model.experiment import Arm, Experiment
from fairtrial.trial.arm_setup import run_arm_setup
from fairtrial.trial.audit.command_needs import MANIFEST_SUFFIXES, Need, list_needs
from fairtrial.trial.audit.named_commands import NamedCommands

MISSING_COMMAND = "missing-command"
_SECONDS = 60.0
_MAX_COMMAND_LENGTH = 60


class MissingCommands(NamedTuple):
    """The warnings about missing commands, and the tasks whose sandboxes could not be looked in."""

    warnings: list[StoredFinding]
    unseen_tasks: list[str]


class _Lack(NamedTuple):
    """A command of one file, and one thing that it needs and that is not there."""

    file: str
    command: str
    need: str
    is_installed: bool


class CommandFinder:
    """Tests what commands need, once for each distinct environment. `installed` has the packages of the methods."""

    def __init__(self, experiment: Experiment, host: Host, installed: Mapping[str, InstalledAgent]) -> None:
        self._experiment, self._host, self._installed = experiment, host, installed
        self._passes: dict[tuple[str, str], bool] = {}  # by environment and test
        self._set_up_by_arm: dict[tuple[str, str], bool] = {}  # by arm and name of need

    def find_missing(self, named: Sequence[NamedCommands]) -> MissingCommands:
        """Look for all that the commands need. Nothing is said of an environment that cannot be opened."""
        tasks: dict[_Lack, dict[str, None]] = defaultdict(dict)
        unseen = []
        for each in named:
            needs = [
                (file, command, need)
                for file, command in each.commands
                for need in list_needs(command, each.paths, has_network=each.arm.network != "model")
            ]
            try:
                missing = self.list_missing(each, list(dict.fromkeys(need for _, _, need in needs)))
            except (BadInput, FaultError) as error:  # the rehearsal reports whatever is broken
                if isinstance(error, FaultError) and error.fault.kind is FaultKind.INTERRUPTED:
                    raise
                unseen.append(each.task.name)
                continue
            for file, command, need in needs:
                if need in missing:
                    tasks[_Lack(file, command.text, need.name, need.is_installed)][each.task.name] = None
        return MissingCommands(self._describe(tasks), list(dict.fromkeys(unseen)))

    def list_missing(self, named: NamedCommands, needs: list[Need]) -> list[Need]:
        """Return those of `needs` that are not met where an arm works on a task."""
        if named.task.harbor and named.task.harbor.pending:
            raise BadInput("Its tree has yet to be taken from its image.")
        environment, arm = self._identify_environment(named), named.arm
        if untested := [need for need in needs if (environment, need.test) not in self._passes]:
            passes = self._run_tests(named, untested, after_setup=False)
            self._passes |= {(environment, need.test): passes[need] for need in untested}
        missing = [need for need in needs if not self._passes[environment, need.test]]
        if not arm.setup:
            return missing
        # A set-up may be slow, so what it supplies on one task is taken to be supplied on all.
        if unknown := [need for need in missing if (arm.name, need.name) not in self._set_up_by_arm]:
            self._set_up_by_arm |= {(arm.name, need.name): True for need in unknown}  # if it fails, it runs only once
            passes = self._run_tests(named, unknown, after_setup=True)
            self._set_up_by_arm |= {(arm.name, need.name): passes[need] for need in unknown}
        return [need for need in missing if not self._set_up_by_arm[arm.name, need.name]]

    def _identify_environment(self, named: NamedCommands) -> str:
        """Return a hash of all that a test's result may depend on."""
        task, arm, tree = named.task, named.arm, self._host.tree_cache.tree(named.start)
        manifests = {path: entry for path, entry in tree.items() if path.endswith(MANIFEST_SUFFIXES)}
        build = self._host.prepare_environment(task).build_id
        tools = [arm.env, arm.mounts, [each.fingerprint() for each in (*arm.methods, *arm.plugins)]]
        return digest_json([build, task.environment.fingerprint(), task.env, manifests, tools])

    def _run_tests(self, named: NamedCommands, needs: list[Need], *, after_setup: bool) -> dict[Need, bool]:
        """Run the tests where the arm's agent would be. One that does not end counts as passed."""
        host, task, arm = self._host, named.task, named.arm
        agent = self._build_agent_spec(arm, task.env, has_secrets=after_setup)
        with host.open_session(task) as session:
            if after_setup:
                host.checkout_start(session, task, named.start)
            else:  # with no git repository, which is quicker
                host.checkout_tree(session, task, host.tree_cache.tree(named.start), host.tree_cache.blobs)
            mount_tools(host, session, agent)
            if after_setup:
                run_arm_setup(arm, agent, session, host, None)
            session.services_command = None
            # Claude Code puts each plugin's bin/ on PATH.
            session.path += [f"{session.env['HOME']}/{plugin.folder}/bin" for plugin in arm.plugins]
            script = session.folder / "needs.sh"
            lines = (f"( {need.test} ) >/dev/null 2>&1 || echo {number}\n" for number, need in enumerate(needs))
            script.write_bytes("".join(lines).encode(errors="replace"))
            command = ["/bin/sh", session.mount(script, "/sandbox/needs.sh")]
            failed = session.run(command, timeout=_SECONDS, env=agent.variables).stdout.split()
        return {need: str(number).encode() not in failed for number, need in enumerate(needs)}

    def _build_agent_spec(self, arm: Arm, task_env: dict[str, str], *, has_secrets: bool) -> AgentSpec:
        host = self._host
        # `plan` needs no key, so only a set-up gets the variables that come from the operator's own.
        env = {name: value for name, value in arm.env.items() if has_secrets or name == "PATH" or "${" not in value}
        return AgentSpec(
            arm.phases[0],
            self._installed,
            backoff=0,
            env=task_env | host.keyring.expand_variables(env),
            network=arm.network,
            tools=self._experiment.tools,
            mounts=tuple(resolve_mount_path(mount, host.root) for mount in arm.mounts),
            methods=arm.methods,
            plugins=arm.plugins,
        )

    def _describe(self, tasks: Mapping[_Lack, Mapping[str, None]]) -> list[StoredFinding]:
        """Return one warning for each file, and for each set of tasks that lack the same things."""
        groups: dict[tuple[str, tuple[str, ...]], list[_Lack]] = defaultdict(list)
        for lack, lacking in tasks.items():
            groups[lack.file, tuple(lacking)].append(lack)
        warnings = []
        for (file, names), lacks in groups.items():
            where = "every task" if len(names) == len(self._experiment.tasks) else join_names(names, 10)
            commands = dict.fromkeys(f"`{shorten_to_line(lack.command, _MAX_COMMAND_LENGTH)}`" for lack in lacks)
            needs = list(dict.fromkeys(lack.need for lack in lacks))
            remedies = []
            if any(lack.is_installed for lack in lacks):
                remedies.append("Install what is missing with the task's `setup`, its `programs` or an image.")
            if not all(lack.is_installed for lack in lacks):
                remedies.append("Add a script or a target with `files` under [defaults], or use tasks that have it.")
            message = (
                f"On {where}, {file} names {join_names(list(commands))}, but the sandbox lacks "
                f"{join_names(needs, 10)}. An agent that obeys will lose time or fail. {' '.join(remedies)}"
            )
            warnings.append(StoredFinding(code=MISSING_COMMAND, message=self._host.scrub.scrub_text(message)))
        return warnings
