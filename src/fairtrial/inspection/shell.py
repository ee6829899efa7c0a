"""Implements `fairtrial shell`, which runs a shell or a command where an arm's agent would work.

The shell has the arm's tree, treatment, dependencies, services, variables and network, and the prompt is in
$FAIRTRIAL_PROMPT_FILE. If the arm's set-up fails, it opens with a warning. The task's limits apply, but there is no
timeout. The hidden suite, the references and the record cannot be read, except with `sandbox = "none"`. In a container,
the shell needs a Unix socket in a mount.

A recorded trial needs the experiment's folder, and not an export. Its changes are uncommitted, so `git status` lists
them, and the agent's own commits are not restored.
"""

import os
from collections.abc import Sequence

from fairtrial.config.schema import referenced_variables
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.run_control import Progress
from fairtrial.core.text import shorten_to_line
from fairtrial.execution.launcher import Launcher, connect_to_gateway
from fairtrial.execution.spec import AgentSpec, mount_tools
from fairtrial.gateway.interface import GatewayConfig
from fairtrial.host.host import Host
from fairtrial.inspection import draft
from fairtrial.inspection.lookup import choose_arm, choose_task, describe_choice, find_trial
from fairtrial.model.experiment import Arm, Experiment
from fairtrial.model.outcome import TrialOutcome
from fairtrial.record.folder import Record
from fairtrial.record.plausibility import untrusted_record
from fairtrial.runner.retries import SpecBuilder
from fairtrial.sandbox.attached import has_terminal, run_attached
from fairtrial.sandbox.session import SandboxSession
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trees import tree
from fairtrial.trial.arm_setup import run_arm_setup
from fairtrial.trial.phase import TrialWorkspace
from fairtrial.trial.spec import TrialSpec
from fairtrial.workflows.project import ExperimentPaths, Project, open_project
from fairtrial.workflows.report import open_record

_NOTICE = "No change is kept, and the hidden tests are not in this tree."
_PROMPT = "[sandbox] $PWD $ "
# A start-up file of bash may set its own prompt, and the user must be able to tell where they are.
_PROMPT_VARIABLES = {"PS1": _PROMPT, "PROMPT_COMMAND": f"PS1='{_PROMPT}'; unset PROMPT_COMMAND"}


def run_shell(
    paths: ExperimentPaths,
    command: Sequence[str],
    progress: Progress,
    *,
    task: str | None = None,
    arm: str | None = None,
    trial: str | None = None,
) -> int:
    """Run `command`, or else a shell, on our own standard streams. Return its exit code, or minus a fatal signal."""
    if trial is not None and (task is not None or arm is not None):
        raise BadInput("--trial names its own task and arm. Leave out --task and --arm.")
    with open_project(paths, progress) as project:
        spec, work = (_draft_spec(project, task, arm), None) if trial is None else _load_trial(project, trial)
        host = project.host
        if not host.sandbox.isolated:
            progress.say('Warning: with sandbox = "none" nothing is hidden, and your own files can be changed.')
        for name in referenced_variables(spec.arm.env):
            host.keyring.read_variable(name, f"env of the arm {spec.arm.name}")
        phases = spec.arm.phases
        agent = spec.agent_spec(next((phase for phase in phases if phase.agent), phases[0]), host)
        with host.open_session(spec.task) as session:
            workspace = TrialWorkspace(spec, session, project.blobs, host)
            mount_tools(host, session, agent)
            _set_up_arm(spec.arm, agent, session, host, may_fail=not command and has_terminal())
            if work:
                _restore_work(workspace, work)
            prompt = spec.arm.render_prompt(agent.phase, project.blobs.read(spec.task.instruction).decode())
            return _run_as_agent(command, prompt, agent, session, host)


def _draft_spec(project: Project, task_name: str | None, arm_name: str | None) -> TrialSpec:
    experiment, recorded = project.experiment, Record(project.paths.record)
    task, arm = choose_task(experiment, task_name), choose_arm(experiment, arm_name)
    project.progress.say(f"In the sandbox of {describe_choice(experiment, task, arm)}. {_NOTICE}")
    needed = draft.narrow_experiment(experiment, task, arm, judged=False)
    frozen = recorded.history.registration if recorded.is_frozen else None
    record = draft.open_draft_record(project, draft.draft_registration(project, needed, frozen))
    return SpecBuilder(record).build(draft.plan_draft_trial(experiment, task, arm), {})


def _load_trial(project: Project, name: str) -> tuple[TrialSpec, TrialOutcome]:
    """Return the spec that a recorded trial ran with, and its graded attempt or else the last that finished a phase."""
    if project.paths.root.is_file() or project.paths.record.is_file():
        raise BadInput("--trial needs an experiment's folder with its record. Read an export with: fairtrial show")
    experiment = project.experiment
    with untrusted_record(), open_record(project.paths) as record:
        trial, history = find_trial(record.history, name), record.history
        worked = [each for each in history.counted_attempts(name) if each.outcome and each.outcome.phases]
        attempt = history.graded_attempt(name) or next(reversed(worked), None)
        if attempt is None or attempt.outcome is None:
            raise BadInput(f"{name} met a fault before it finished a phase. Use --task and --arm to see its start.")
        spec = SpecBuilder(record).build(trial, {})
    _refuse_wider_access(spec.arm, experiment)
    # Building runs commands with the network, and a record may be a stranger's.
    project.host.may_build = spec.task.environment in [task.environment for task in experiment.tasks]
    what = "delivered" if attempt.outcome.delivered else "had done before its fault"
    project.progress.say(f"In a copy of what {name} {what}. {_NOTICE}")
    return spec, attempt.outcome


def _refuse_wider_access(recorded: Arm, experiment: Experiment) -> None:
    """Raise BadInput if a record's arm takes more from this machine than experiment.toml, which the user can read."""

    def list_access(arm: Arm) -> set[str]:
        installations = (method.installation for method in arm.methods if method.installation)
        hosts = () if arm.network == "model" else ("the open network",) if arm.network == "open" else arm.network
        return {*arm.mounts, *referenced_variables(arm.env), *installations, *hosts}

    if extra := list_access(recorded).difference(*map(list_access, experiment.arms)):
        raise BadInput(
            f"The recorded arm {recorded.name} is given {shorten_to_line(', '.join(sorted(extra)))} from this machine, "
            "and no arm in experiment.toml is. Put that back there to allow it."
        )


def _set_up_arm(arm: Arm, agent: AgentSpec, session: SandboxSession, host: Host, *, may_fail: bool) -> None:
    """Run the arm's set-up. A person at a terminal gets the shell even if it fails, to find out why."""
    try:
        run_arm_setup(arm, agent, session, host, None)
    except FaultError as error:
        if error.fault.kind not in (FaultKind.SETUP, FaultKind.REPORTED):
            raise
        problem = f"The arm's set-up failed, as it would in a trial: {host.scrub.scrub_text(error.fault.detail)}"
        if not may_fail:
            raise CheckFailed(problem) from None
        host.say(f"Warning: {problem}")
        session.is_used_by_arm = True  # the shell then opens even if the services do not start


def _restore_work(workspace: TrialWorkspace, work: TrialOutcome) -> None:
    files, blobs = workspace.start, workspace.blobs
    change_sets = [work.delivered] if work.delivered else [work.prepared, *(phase.changes for phase in work.phases)]
    for changes in filter(None, change_sets):
        files = tree.apply_changes(files, tree.load_changes(changes, blobs))
    workspace.snapshot()  # so that what the set-up has just written is replaced too
    workspace.restore(files, tree.load_tree(work.packages, blobs) if work.packages else {})


def _run_as_agent(command: Sequence[str], prompt: str, agent: AgentSpec, session: SandboxSession, host: Host) -> int:
    """Run a command with the agent's home, variables and network, but with no way to its model."""
    config = GatewayConfig(
        base_url=None, get_key=lambda _: None, allowed_hosts=agent.allowed_hosts, environ=host.environ
    )
    with connect_to_gateway(config, host, agent.has_open_network) as connection:
        launcher = Launcher(host, session, agent, session.folder / "shell", connection, False, Transcript())
        env = launcher.prepare_without_starting(prompt)
        if has_terminal():
            env |= {"TERM": os.environ.get("TERM", "dumb")} | ({} if command else _PROMPT_VARIABLES)
        argv = command or [session.env["SHELL"]]
        ended = run_attached(session, argv, env, network=agent.has_open_network, gateway=connection.socket)
    if ended.start_problem and not session.is_used_by_arm:
        raise CheckFailed(f"Nothing was run, since {host.scrub.scrub_text(ended.start_problem)}")
    for message in filter(None, (ended.start_problem and f"Warning: {ended.start_problem}", ended.notice)):
        host.say(host.scrub.scrub_text(message))
    return ended.exit_code
