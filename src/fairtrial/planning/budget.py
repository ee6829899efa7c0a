"""Ways to spend a given number of trials, and what each could answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fairtrial.config.reachability import DecidingMetric, DesignShape
from fairtrial.model.experiment import Experiment
from fairtrial.model.scales import is_ratio
from fairtrial.planning.forecast import smallest_detectable_gain, smallest_equivalence_margin
from fairtrial.planning.priors import PilotData, estimate_prior

AS_DESIGNED = "as designed"


@dataclass(frozen=True)
class BudgetOption:
    change: str
    metric: str
    scope: str
    arms: int
    tasks: int
    repeats: int
    trials: int
    detectable_effect: float | None
    equivalence_margin: float | None


def list_budget_options(experiment: Experiment, earlier: PilotData, trials: int) -> list[BudgetOption]:
    found = []
    for change, wanted in _list_design_variants(experiment, trials):
        if layout := _fit_to_budget(wanted, trials):
            beliefs = [estimate_prior(experiment, aim.metric, earlier) for aim in layout.aims]
            gain, margin = smallest_detectable_gain(layout, beliefs), smallest_equivalence_margin(layout, beliefs)
            found.append(
                BudgetOption(
                    change=change,
                    metric=layout.aims[0].metric,
                    scope="these-tasks" if layout.form == "within" else "similar-tasks",
                    arms=layout.arms,
                    tasks=layout.tasks,
                    repeats=layout.repeats,
                    trials=layout.trials,
                    detectable_effect=None if gain is None else beliefs[0].to_reported_effect(gain),
                    equivalence_margin=margin,
                )
            )
    return found


def _list_design_variants(experiment: Experiment, trials: int) -> Iterator[tuple[str, DesignShape]]:
    layout = DesignShape.from_experiment(experiment)
    main = layout.aims[0]
    yield AS_DESIGNED, layout
    if layout.sequential:
        yield "fixed stopping", replace(layout, sequential=False, futility=False)
    if layout.arms > 2:
        yield "two arms", replace(layout, arms=2)
    if len(layout.aims) > 1:
        yield "no guards", replace(layout, aims=(main,))
    if layout.form == "across":
        yield "only these tasks", replace(layout, form="within")
    if layout.form == "within" or layout.tasks < trials // layout.arms:
        yield "tasks like these, once each", replace(layout, form="across", tasks=trials // layout.arms)
    if not main.ratio:
        metered = all(any(phase.seats for phase in arm.phases) for arm in experiment.arms)
        cost = "cost_usd" if metered else "seconds"
        yield (
            f"decide on {cost} alone",
            replace(layout, aims=(DecidingMetric(cost, is_ratio(cost, experiment.metrics), 0.1),)),
        )


def _fit_to_budget(layout: DesignShape, trials: int) -> DesignShape | None:
    """As many of the tasks as fit, and then as many repeats."""
    blocks = trials // layout.arms
    tasks = min(layout.tasks, blocks // (2 if layout.form == "within" else 1))
    return replace(layout, tasks=tasks, repeats=blocks // tasks) if tasks else None
