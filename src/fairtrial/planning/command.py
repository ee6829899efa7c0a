"""The `plan` command: reads an experiment and any earlier trials, and forecasts its power and cost as a Plan."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from fairtrial.analysis.from_record import analyse_if_finished, read_pilot_trials
from fairtrial.analysis.result import Finding, Scale, Trial
from fairtrial.analysis.task_kinds import classify_tasks
from fairtrial.config import differences
from fairtrial.config.differences import InstructionFilesByArm, SettingsByArm
from fairtrial.config.reachability import DesignShape, reachable_verdicts
from fairtrial.config.validation import check_deciding_layers, design_warnings
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import SecretScanMode, find_secrets
from fairtrial.model.experiment import Experiment
from fairtrial.model.outcome import ENDED_EARLY_FLAG
from fairtrial.planning import advice, forecast
from fairtrial.planning.forecast import PilotData, estimate_prior, mean_cost_per_arm
from fairtrial.planning.judging import JudgeEstimate, estimate_judging, measure_cost_per_request
from fairtrial.planning.rates import RatePrecision, advise_on_rates, advise_on_readings, list_rate_precisions
from fairtrial.record.folder import Record, open_frozen_record
from fairtrial.record.history import History
from fairtrial.trees.blobs import BlobStore
from fairtrial.workflows.freeze import input_warnings
from fairtrial.workflows.project import ExperimentPaths, StrPath, open_project


@dataclass(frozen=True)
class CostEstimate:
    """The trials, hours and dollars that a run would take. None is unknown."""

    trials: int
    hours: float | None
    usd: float | None


@dataclass(frozen=True)
class PowerScenario:
    """The chance of each verdict, and the expected cost, at one true effect."""

    effect: float
    better: float
    worse: float
    equivalent: float
    inconclusive: float
    expected: CostEstimate


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What differs between the arms of an experiment, what its design can find, and what it would cost."""

    experiment: Experiment
    scales: dict[str, Scale]
    same: dict[str, str]  # the settings that every arm shares
    # The rest is the JSON.
    differences: SettingsByArm
    instruction_files: InstructionFilesByArm
    reachable: list[str]
    detectable_effect: float | None
    power: list[PowerScenario]
    cap: CostEstimate
    judge: JudgeEstimate | None
    rates: list[RatePrecision]
    budget: list[advice.BudgetOption] | None
    assumptions: list[str]
    advice: list[str]
    findings: list[Finding]

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `plan --format json` prints."""
        return {
            "schema": 1,
            "name": self.experiment.name,
            "simulated": self.experiment.simulated,
            "metric": self.experiment.decision.metric,
            "scale": "difference" if self.scales[self.experiment.decision.metric].range else "ratio",
            "differences": self.differences,
            "instruction_files": self.instruction_files,
            "reachable": self.reachable,
            "detectable_effect": self.detectable_effect,
            "power": [asdict(scenario) for scenario in self.power],
            "cap": asdict(self.cap),
            "judge": None if self.judge is None else asdict(self.judge),
            "rates": [asdict(rate) for rate in self.rates],
            "budget": None if self.budget is None else [asdict(option) for option in self.budget],
            "assumptions": self.assumptions,
            "advice": self.advice,
            "findings": [asdict(finding) for finding in self.findings],
        }


def _build_plan(experiment: Experiment, blobs: BlobStore, earlier: PilotData, trials: int | None) -> Plan:
    check_deciding_layers(experiment)
    loaded = differences.list_instruction_files(experiment, blobs)
    differing, shared = differences.compare_arm_settings(experiment, blobs)
    warnings = [*design_warnings(experiment), *input_warnings(experiment, blobs)]
    design, jobs = DesignShape.from_experiment(experiment), experiment.limits.jobs
    priors = [estimate_prior(experiment, deciding.metric, earlier) for deciding in design.metrics]
    main, margin = priors[0], design.metrics[0].margin
    seconds, usd = (mean_cost_per_arm(experiment, metric, earlier) for metric in ("seconds", "cost_usd"))

    def cost(stages: float, control_stages: float) -> CostEstimate:
        blocks = design.tasks * design.repeats / design.stages
        control, others = blocks * control_stages, blocks * stages * (design.arms - 1)

        def total(each: list[float] | None, unit: float) -> float | None:
            return None if each is None else (control * each[0] + others * fmean(each[1:] or [0])) / unit

        return CostEstimate(round(control + others), total(seconds, 3600 * jobs), total(usd, 1))

    def scenario(gain: float) -> PowerScenario:
        found = forecast.forecast_verdicts(design, priors, gain)
        shares = found.shares | {"inconclusive": max(1 - sum(found.shares.values()), 0.0)}
        rounded = {verdict: round(share, 3) for verdict, share in shares.items()}
        expected = cost(found.stages, found.control_stages)
        return PowerScenario(effect=main.to_reported_effect(gain), expected=expected, **rounded)

    budget = None if trials is None else advice.list_budget_options(experiment, earlier, trials)
    detectable, gains, assumptions, changes = None, set[float](), list[str](), list[str]()
    if design.arms > 1:
        detectable = forecast.smallest_detectable_gain(design, priors)
        unit = math.log1p(margin) if design.metrics[0].ratio else margin
        gains = {0.0, detectable or 0.0, *(min(unit * times, main.max_gain) for times in (1, 2, 4))}
        assumptions += advice.describe_power_assumptions(design, priors, earlier)
        assumptions += advice.describe_check_assumptions(experiment, main)
        changes += advice.recommend_budget(budget or (), design, main, trials) if trials else ()
        changes += advice.suggest_design_changes(design, priors, classify_tasks(experiment.tasks))
    metrics = {design.metrics[0].metric, *(option.metric for option in budget or ())}
    return Plan(
        experiment=experiment,
        scales={metric: estimate_prior(experiment, metric, PilotData()).scale for metric in metrics},
        differences={name: {arm: _mask_secrets(name, v) for arm, v in row.items()} for name, row in differing.items()},
        same={name: _mask_secrets(name, value) for name, value in shared.items()},
        instruction_files=loaded,
        reachable=sorted(reachable_verdicts(design)),
        detectable_effect=None if detectable is None else main.to_reported_effect(detectable),
        power=[scenario(gain) for gain in sorted(gains)],
        cap=cost(design.stages, design.stages),
        judge=estimate_judging(experiment, earlier.usd_per_judge_request),
        rates=list(list_rate_precisions(experiment, design)),
        budget=budget,
        assumptions=[
            *assumptions,
            *advice.describe_cost_assumptions(seconds is not None, usd is not None, jobs, earlier),
        ],
        advice=[*changes, *advise_on_readings(experiment, design), *advise_on_rates(experiment, design, trials)],
        findings=[Finding(code=warning.code, message=warning.message) for warning in warnings],
    )


def make_plan(
    folder: StrPath, record: StrPath | None, earlier: StrPath | None, trials: int | None, usd: float | None = None
) -> Plan:
    """Plan an experiment, learning from `earlier` or else its pilot. `trials` is a budget to advise on."""
    with open_project(ExperimentPaths.from_folder(folder, record)) as project:
        experiment = project.experiment
        pilot = _read_pilot_data(experiment, earlier) if earlier else _read_own_pilot(experiment, project.paths.record)
        return _build_plan(experiment, project.blobs, pilot, trials)


def _mask_secrets(name: str, value: str) -> str:
    # A plan comes before the freeze that would refuse a secret, and is often pasted for others to read.
    line = f"{name.removeprefix('env.')}={value}".encode(errors="replace")
    for suspect in find_secrets(line, SecretScanMode.SETTINGS):
        value = value.replace(suspect.value, "[secret]")
    return value


def _read_own_pilot(experiment: Experiment, folder: Path) -> PilotData:
    """Return the graded trials of the experiment's own pilot, less any that an edit has since made stale."""
    if not (folder / "ledger.jsonl").exists() or not (record := Record(folder)).is_frozen:
        return PilotData()
    frozen = record.history.registration.experiment

    def control(each: Experiment) -> object:
        return each.arm(each.design.control).treatment_fingerprint(), each.tools, each.simulated

    tasks = {task.fingerprint() for task in experiment.tasks} if control(frozen) == control(experiment) else set()
    same = {task.name for task in frozen.tasks if task.fingerprint() in tasks}
    trials = (trial for trial in read_pilot_trials(record.history) if trial.status == "graded" and trial.task in same)
    return _build_pilot_data(experiment, "the pilot", frozen.design.control, record.history, trials)


def _read_pilot_data(experiment: Experiment, folder: StrPath) -> PilotData:
    paths = ExperimentPaths.from_folder(folder)
    history = open_frozen_record(paths.root if (paths.root / "ledger.jsonl").exists() else paths.record).history
    frozen, finished = history.registration.experiment, analyse_if_finished(history)
    if frozen.simulated and not experiment.simulated:
        raise BadInput(f"{folder} is simulated, so it says nothing of a real agent. Leave out --from.")
    trials = tuple(trial for trial in read_pilot_trials(history) if trial.status == "graded")
    if finished:
        trials = (*finished[0].graded, *trials)
    if not trials:
        raise BadInput(f"{folder} is unfinished, so its scores stay hidden. Finish it, or leave out --from.")
    control = experiment.design.control
    control = control if any(trial.arm == control for trial in trials) else frozen.design.control
    source = "the earlier run" if finished else "the earlier pilot"
    return _build_pilot_data(experiment, source, control, history, trials)


def _build_pilot_data(
    experiment: Experiment, source: str, control: str, history: History, trials: Iterable[Trial]
) -> PilotData:
    """Return what earlier trials can teach. The costs of those that ended early hold only if the new ones may."""
    usable = tuple(trials)
    if not any(experiment.may_end_early(task) for task in experiment.tasks):
        usable = tuple(_drop_costs(trial) if ENDED_EARLY_FLAG in trial.flags else trial for trial in usable)
    return PilotData(source, control, usable, measure_cost_per_request(experiment, history, usable))


def _drop_costs(trial: Trial) -> Trial:
    return replace(trial, metrics={name: value for name, value in trial.metrics.items() if name in trial.passed})
