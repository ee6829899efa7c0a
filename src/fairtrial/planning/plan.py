"""Puts a plan together."""

import math
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from fairtrial.analysis.result import Finding, Scale
from fairtrial.config.differences import InstructionFilesByArm, SettingsByArm
from fairtrial.config.reachability import DesignShape, reachable_verdicts
from fairtrial.config.warnings import design_warnings
from fairtrial.model.experiment import Experiment
from fairtrial.planning import advice
from fairtrial.planning.advice import BudgetOption, list_budget_options
from fairtrial.planning.forecast import (
    PilotData,
    estimate_prior,
    forecast_verdicts,
    mean_cost_per_arm,
    smallest_detectable_gain,
)


@dataclass(frozen=True)
class CostEstimate:
    trials: int
    hours: float | None
    usd: float | None


@dataclass(frozen=True)
class PowerScenario:
    """What to expect if the true effect is this one."""

    effect: float
    better: float
    worse: float
    equivalent: float
    inconclusive: float
    expected: CostEstimate


@dataclass(frozen=True, kw_only=True)
class Plan:
    experiment: Experiment
    scales: dict[str, Scale]
    same: dict[str, str]
    # The rest is the JSON.
    differences: SettingsByArm
    instruction_files: InstructionFilesByArm
    reachable: list[str]
    detectable_effect: float | None
    power: list[PowerScenario]
    cap: CostEstimate
    budget: list[BudgetOption] | None
    assumptions: list[str]
    advice: list[str]
    findings: list[Finding]

    def to_dict(self) -> dict[str, Any]:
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
            "budget": None if self.budget is None else [asdict(option) for option in self.budget],
            "assumptions": self.assumptions,
            "advice": self.advice,
            "findings": [asdict(finding) for finding in self.findings],
        }


def build_plan(
    experiment: Experiment,
    settings: tuple[SettingsByArm, dict[str, str]],
    loaded: InstructionFilesByArm,
    earlier: PilotData,
    trials: int | None,
) -> Plan:
    design, jobs = DesignShape.from_experiment(experiment), experiment.limits.jobs
    priors = [estimate_prior(experiment, deciding.metric, earlier) for deciding in design.aims]
    main, margin = priors[0], design.aims[0].margin
    seconds, usd = (mean_cost_per_arm(experiment, metric, earlier) for metric in ("seconds", "cost_usd"))

    def estimate(stages: float, control_stages: float) -> CostEstimate:
        blocks = design.tasks * design.repeats / design.stages
        control, others = blocks * control_stages, blocks * stages * (design.arms - 1)

        def total(each: list[float] | None, unit: float) -> float | None:
            return None if each is None else (control * each[0] + others * fmean(each[1:])) / unit

        return CostEstimate(round(control + others), total(seconds, 3600 * jobs), total(usd, 1))

    def scenario(gain: float) -> PowerScenario:
        found = forecast_verdicts(design, priors, gain)
        shares = found.shares | {"inconclusive": max(1 - sum(found.shares.values()), 0.0)}
        rounded = {verdict: round(share, 3) for verdict, share in shares.items()}
        return PowerScenario(
            effect=main.to_reported_effect(gain), expected=estimate(found.stages, found.control_stages), **rounded
        )

    detectable = smallest_detectable_gain(design, priors)
    unit = math.log1p(margin) if design.aims[0].ratio else margin
    gains = {0.0, detectable or 0.0, *(min(unit * times, main.max_gain) for times in (1, 2, 4))}
    budget = None if trials is None else list_budget_options(experiment, earlier, trials)
    metrics = {design.aims[0].metric, *(option.metric for option in budget or ())}
    return Plan(
        experiment=experiment,
        scales={metric: estimate_prior(experiment, metric, PilotData()).scale for metric in metrics},
        differences=settings[0],
        same=settings[1],
        instruction_files=loaded,
        reachable=sorted(reachable_verdicts(design)),
        detectable_effect=None if detectable is None else main.to_reported_effect(detectable),
        power=[scenario(gain) for gain in sorted(gains)],
        cap=estimate(design.stages, design.stages),
        budget=budget,
        assumptions=[
            *advice.describe_power_assumptions(design, priors, earlier),
            *advice.describe_cost_assumptions(seconds is not None, usd is not None, jobs, earlier),
        ],
        advice=[
            *(advice.recommend_budget_option(budget or (), design, main, trials) if trials else ()),
            *advice.suggest_design_changes(design, priors),
        ],
        findings=[Finding(code=warning.code, message=warning.message) for warning in design_warnings(experiment)],
    )
