"""The `plan` command: reads an experiment and any earlier trials, and forecasts its power and cost as a Plan."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fairtrial.analysis.from_record import analyse_if_finished, read_pilot_trials
from fairtrial.analysis.result import Finding, Scale, Trial
from fairtrial.analysis.task_kinds import classify_tasks
from fairtrial.config import differences
from fairtrial.config.differences import InstructionFilesByArm, SettingsByArm
from fairtrial.config.reachability import SEE_PLAN, DesignShape, reachable_verdicts
from fairtrial.config.validation import check_deciding_layers, design_warnings
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import SecretScanMode, find_secrets
from fairtrial.model.experiment import Experiment
from fairtrial.model.outcome import ENDED_EARLY_FLAG
from fairtrial.planning import advice, dollars, forecast
from fairtrial.planning.judging import JudgeEstimate, estimate_judging, measure_cost_per_request
from fairtrial.planning.main_effects import MainEffectPower, forecast_main_effects
from fairtrial.planning.missing_commands import look_for_commands
from fairtrial.planning.priors import PilotData, Prior, estimate_prior, mean_cost_per_arm
from fairtrial.planning.questions import QuestionSize, describe_pass_fail_assumption, recommend_question, size_questions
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
    no_gain: float
    no_loss: float
    inconclusive: float
    expected: CostEstimate
    chosen: float | None  # with selection and a gain, the chance that the variant which has it is chosen
    confirmed: float | None  # and that it then gets the verdict that is hoped for


@dataclass(frozen=True)
class SectionScenario:
    """The chance of each verdict on a section with one true effect, and the expected cost of the whole ablation."""

    effect: float
    helps: float
    hurts: float
    not_found: float
    expected: CostEstimate


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What differs between the arms of an experiment, what its design can find, and what it would cost."""

    experiment: Experiment
    scales: dict[str, Scale]
    same: dict[str, str]  # the settings that every arm shares
    design: DesignShape
    # The rest is the JSON.
    differences: SettingsByArm
    instruction_files: InstructionFilesByArm
    reachable: list[str]
    detectable_effect: float | None
    power: list[PowerScenario]
    section_power: list[SectionScenario]
    main_effects: list[MainEffectPower]
    questions: list[QuestionSize]
    cap: CostEstimate
    guessed_usd: tuple[float, float] | None
    judge: JudgeEstimate | None
    rates: list[RatePrecision]
    budget: list[advice.BudgetOption] | None
    budget_trials: int | None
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
            "section_power": [asdict(scenario) for scenario in self.section_power],
            "main_effects": [asdict(effect) for effect in self.main_effects],
            "questions": [asdict(question) for question in self.questions],
            "cap": asdict(self.cap),
            "guessed_usd": None if self.guessed_usd is None else list(self.guessed_usd),
            "judge": None if self.judge is None else asdict(self.judge),
            "rates": [asdict(rate) for rate in self.rates],
            "budget": None if self.budget is None else [asdict(option) for option in self.budget],
            "budget_trials": self.budget_trials,
            "assumptions": self.assumptions,
            "advice": self.advice,
            "findings": [asdict(finding) for finding in self.findings],
        }


@dataclass(frozen=True)
class _TrialCosts:
    """What one trial of each arm takes, the control first. None is unknown."""

    seconds: list[float] | None
    usd: list[float] | None
    guess: dollars.PriceGuess | None
    likely_usd: list[float] | None  # measured where it can be, and otherwise guessed
    jobs: int

    @classmethod
    def estimate(cls, experiment: Experiment, earlier: PilotData) -> "_TrialCosts":
        seconds, usd = (mean_cost_per_arm(experiment, metric, earlier) for metric in ("seconds", "cost_usd"))
        guess = dollars.guess_trial_prices(experiment)
        if usd is None:
            return cls(seconds, None, guess, guess.middle if guess else None, experiment.limits.jobs)
        likely = dollars.scale_to_other_models(experiment, earlier, usd, guess)
        return cls(seconds, usd, None, likely, experiment.limits.jobs)

    def of_run(self, design: DesignShape, stages: float, control_stages: float) -> CostEstimate:
        """Return the cost of a run in which a comparison and the control go on for this many stages."""

        def total(each: Sequence[float]) -> float:
            return dollars.add_up_trials(design, each, stages, control_stages)

        hours = None if self.seconds is None else total(self.seconds) / (3600 * self.jobs)
        return CostEstimate(round(total([1] * design.arms)), hours, None if self.usd is None else total(self.usd))

    def likely_usd_at_cap(self, design: DesignShape) -> float | None:
        """Return the likely dollars of a run that no look stops."""
        each = self.likely_usd
        return None if each is None else dollars.add_up_trials(design, each, design.stages, design.stages)


def _list_gains(design: DesignShape, prior: Prior, detectable: float | None) -> list[float]:
    """Return the true effects to forecast: some gains and, for a one-sided question or at a ceiling, some losses."""
    unit, largest = design.margin_as_gain, prior.largest_effect(design)
    times = (1,) if design.asks == "no-loss" else (1, 2, 4)
    gains = {0.0, detectable or 0.0, *(min(unit * each, largest) for each in times)}
    if not design.sections and (design.asks == "no-loss" or unit > largest):
        gains |= {0.0 - min(unit * each, prior.max_loss) for each in (1, 2)}
    elif design.asks == "gain" and not design.sections:  # to show that a loss reads as no-gain
        gains.add(0.0 - min(unit, prior.max_loss))
    return sorted(gains)


def _build_power_scenario(
    design: DesignShape, priors: Sequence[Prior], costs: _TrialCosts, gain: float
) -> PowerScenario:
    found = forecast.forecast_verdicts(design, priors, gain)
    verdicts = ("better", "worse", "equivalent", "no-gain", "no-loss")
    chosen = confirmed = None
    if design.selection_trials and gain > 0:
        chosen = round(forecast.chance_of_choosing(design, priors[0], gain), 3)
        confirmed = round(forecast.chance_of_verdict(design, priors, gain, design.hoped_verdict), 3)
    return PowerScenario(
        effect=priors[0].to_reported_effect(gain),
        **{verdict.replace("-", "_"): round(found.shares.get(verdict, 0.0), 3) for verdict in verdicts},
        inconclusive=round(max(1 - sum(found.shares.values()), 0.0), 3),
        expected=costs.of_run(design, found.stages, found.control_stages),
        chosen=chosen,
        confirmed=confirmed,
    )


def _build_section_scenario(
    design: DesignShape, priors: Sequence[Prior], costs: _TrialCosts, gain: float
) -> SectionScenario:
    found = forecast.forecast_verdicts(design, priors, gain)
    helps, hurts = found.shares["helps"], found.shares["hurts"]
    expected = costs.of_run(design, found.stages, found.control_stages)
    chances = round(helps, 3), round(hurts, 3), round(max(1 - helps - hurts, 0.0), 3)
    return SectionScenario(priors[0].to_reported_effect(gain), *chances, expected)


def _build_plan(
    experiment: Experiment, blobs: BlobStore, earlier: PilotData, trials: int | None, usd: float | None
) -> Plan:
    check_deciding_layers(experiment)
    loaded = differences.list_instruction_files(experiment, blobs)
    differing, shared = differences.compare_arm_settings(experiment, blobs)
    warnings = [*design_warnings(experiment), *input_warnings(experiment, blobs)]
    design, costs = DesignShape.from_experiment(experiment), _TrialCosts.estimate(experiment, earlier)
    priors = [estimate_prior(experiment, deciding.metric, earlier) for deciding in design.metrics]
    main, judge = priors[0], estimate_judging(experiment, earlier.usd_per_judge_request)
    detectable, gains, assumptions, changes = None, list[float](), list[str](), list[str]()
    if usd is not None:
        price = dollars.price_per_trial(design, costs.likely_usd_at_cap(design), judge)
        affordable = dollars.count_affordable_trials(usd, price)
        changes.append(dollars.describe_budget(usd, affordable, price, is_guess=costs.guess is not None))
        trials = affordable if trials is None else min(trials, affordable)
    budget = None if trials is None else advice.list_budget_options(experiment, earlier, trials)
    questions = size_questions(design, priors, costs.likely_usd_at_cap)
    if design.arms > 1:
        detectable = forecast.smallest_detectable_gain(design, priors)
        gains = _list_gains(design, main, detectable)
        assumptions += advice.describe_power_assumptions(design, priors, earlier)
        assumptions += advice.describe_lucky_pilot(design, priors)
        assumptions += advice.describe_check_assumptions(experiment, main)
        assumptions += describe_pass_fail_assumption(questions, design)
        changes += recommend_question(questions, design, priors, trials) if trials != 0 else ()
        changes += advice.recommend_budget(budget or (), design, main, trials) if trials else ()
        changes += advice.suggest_design_changes(design, priors, classify_tasks(experiment.tasks))
    known = costs.seconds is not None, costs.usd is not None
    assumptions += advice.describe_cost_assumptions(*known, costs.guess, costs.jobs, earlier)
    metrics = {design.metrics[0].metric, *(option.metric for option in budget or ())}
    return Plan(
        experiment=experiment,
        scales={metric: estimate_prior(experiment, metric, PilotData()).scale for metric in metrics},
        design=design,
        differences={name: {arm: _mask_secrets(name, v) for arm, v in row.items()} for name, row in differing.items()},
        same={name: _mask_secrets(name, value) for name, value in shared.items()},
        instruction_files=loaded,
        reachable=sorted(reachable_verdicts(design)),
        detectable_effect=None if detectable is None else main.to_reported_effect(detectable),
        power=[_build_power_scenario(design, priors, costs, gain) for gain in gains if not design.sections],
        section_power=[_build_section_scenario(design, priors, costs, gain) for gain in gains if design.sections],
        main_effects=list(forecast_main_effects(experiment, design, priors)),
        questions=questions,
        cap=costs.of_run(design, design.stages, design.stages),
        guessed_usd=costs.guess.range_at_cap(design) if costs.guess else None,
        judge=judge,
        rates=list(list_rate_precisions(experiment, design)),
        budget=budget,
        budget_trials=trials,
        assumptions=assumptions,
        advice=[*changes, *advise_on_readings(experiment, design), *advise_on_rates(experiment, design, trials)],
        findings=[Finding(code=each.code, message=each.message.removesuffix(SEE_PLAN)) for each in warnings],
    )


def make_plan(
    folder: StrPath, record: StrPath | None, earlier: StrPath | None, trials: int | None, usd: float | None = None
) -> Plan:
    """Plan an experiment, learning from `earlier` or else its pilot. `trials` and `usd` are budgets to advise on."""
    with open_project(ExperimentPaths.from_folder(folder, record)) as project:
        experiment = project.experiment
        pilot = _read_pilot_data(experiment, earlier) if earlier else _read_own_pilot(experiment, project.paths.record)
        plan = _build_plan(experiment, project.blobs, pilot, trials, usd)
        findings, assumptions = look_for_commands(project)
        return replace(plan, findings=[*plan.findings, *findings], assumptions=[*plan.assumptions, *assumptions])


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
    if (decision := history.registration.experiment.decision).pass_fail and not experiment.decision.pass_fail:
        usable = tuple(_restore_partial_scores(trial, (decision.metric, *decision.guards)) for trial in usable)
    if not any(experiment.may_end_early(task) for task in experiment.tasks):
        usable = tuple(_drop_costs(trial) if ENDED_EARLY_FLAG in trial.flags else trial for trial in usable)
    return PilotData(source, control, usable, measure_cost_per_request(experiment, history, usable))


def _restore_partial_scores(trial: Trial, metrics: Iterable[str]) -> Trial:
    """Return a trial with the shares of its layers, which `pass_fail` had made 0 or 1."""
    counts = {metric: trial.passed[metric] for metric in metrics if metric in trial.passed}
    return replace(trial, metrics=trial.metrics | {name: done / of for name, (done, of) in counts.items() if of})


def _drop_costs(trial: Trial) -> Trial:
    return replace(trial, metrics={name: value for name, value in trial.metrics.items() if name in trial.passed})
