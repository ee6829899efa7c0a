"""`plan`, and `init --from`."""

from pathlib import Path

from fairtrial.analysis.from_record import analyse_if_finished, read_pilot_trials
from fairtrial.analysis.result import Finding
from fairtrial.config import differences
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import SecretScanMode, find_secrets
from fairtrial.model.experiment import Experiment
from fairtrial.planning.forecast import PilotData
from fairtrial.planning.plan import Plan, build_plan
from fairtrial.record.folder import Record, read_record
from fairtrial.workflows.freeze import input_warnings
from fairtrial.workflows.project import ExperimentPaths, StrPath, open_project


def make_plan(folder: StrPath, record: StrPath | None, earlier: StrPath | None, trials: int | None) -> Plan:
    with open_project(ExperimentPaths.from_folder(folder, record)) as project:
        experiment = project.experiment
        loaded = differences.list_instruction_files(experiment, project.blobs)
        differing, shared = differences.compare_arm_settings(experiment, project.blobs)
        foreseen = [Finding(**finding.to_json()) for finding in input_warnings(experiment, project.blobs)]
    known = (
        _read_own_pilot(experiment, project.paths.record)
        if earlier is None
        else _read_earlier_experiment(experiment, earlier)
    )
    # A plan comes before the freeze that would refuse a secret, and is often pasted for others to read.
    settings = (
        {
            name: {arm: _mask_secrets(name, value) for arm, value in values.items()}
            for name, values in differing.items()
        },
        {name: _mask_secrets(name, value) for name, value in shared.items()},
    )
    plan = build_plan(experiment, settings, loaded, known, trials)
    plan.findings.extend(foreseen)
    return plan


def _mask_secrets(name: str, value: str) -> str:
    for suspect in find_secrets(
        f"{name.removeprefix('env.')}={value}".encode(errors="replace"), SecretScanMode.SETTINGS
    ):
        value = value.replace(suspect.value, "[secret]")
    return value


def _read_own_pilot(experiment: Experiment, folder: Path) -> PilotData:
    """Less any part of it that an edit has since made stale."""
    if not (folder / "ledger.jsonl").exists() or not (record := Record(folder)).is_frozen:
        return PilotData()
    frozen = record.history.registration.experiment

    def control(of: Experiment) -> object:
        return of.arm(of.design.control).treatment_fingerprint(), of.tools, of.simulated

    tasks = {task.fingerprint() for task in experiment.tasks} if control(frozen) == control(experiment) else set()
    same = {task.name for task in frozen.tasks if task.fingerprint() in tasks}
    trials = (trial for trial in read_pilot_trials(record.history) if trial.status == "graded" and trial.task in same)
    return PilotData("the pilot", frozen.design.control, tuple(trials))


def _read_earlier_experiment(experiment: Experiment, folder: StrPath) -> PilotData:
    paths = ExperimentPaths.from_folder(folder)
    history = read_record(paths.root if (paths.root / "ledger.jsonl").exists() else paths.record).history
    frozen, finished = history.registration.experiment, analyse_if_finished(history)
    if frozen.simulated and not experiment.simulated:
        raise BadInput(f"{folder} is simulated, so it says nothing of a real agent. Leave out --from.")
    trials = (
        *(finished[0].graded if finished else ()),
        *(t for t in read_pilot_trials(history) if t.status == "graded"),
    )
    if not trials:
        raise BadInput(f"{folder} is unfinished, so its scores stay hidden. Finish it, or leave out --from.")
    control = experiment.design.control
    control = control if any(trial.arm == control for trial in trials) else frozen.design.control
    return PilotData("the earlier run" if finished else "the earlier pilot", control, trials)
