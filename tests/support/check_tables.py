"""Registered tables of made-up check outcomes, for tests of the analysis."""

from collections import Counter
from functools import cache

from fairtrial.analysis.from_record import build_rule
from fairtrial.analysis.result import Trial, TrialCheck
from fairtrial.analysis.table import RunFacts, Table
from fairtrial.model import experiment as model
from fairtrial.model.outcome import TrialOutcome
from fairtrial.model.registration import Registration, ScoringKey, TaskCalibration
from fairtrial.stats.decision import plan_looks

NOTHING = "0" * 64


def check(name, kind="reply", value="x", layers=("primary",), **keys):
    return model.Check(name=name, kind=kind, value=value, layers=layers, **keys)


def register(arms, checks, repeats, scope="these-tasks", stopping="fixed", skills=None, **decision):
    """`checks` is task -> its checks, and `skills` is arm -> the names of its skills. The first arm is the control."""
    phases = (model.Phase(name="main", prompt="{instruction}", timeout=1, command="true"),)
    experiment = model.Experiment(
        name="t",
        question="?",
        sandbox="auto",
        arms=[model.Arm(name=a, phases=phases, skills=dict.fromkeys((skills or {}).get(a, ()), NOTHING)) for a in arms],
        tasks=[model.Task(name=t, folder=t, instruction=NOTHING, repo=NOTHING, checks=c) for t, c in checks.items()],
        design=model.Design(control=arms[0], repeats=repeats, stopping=stopping, scope=scope, seed=1),
        decision=model.Decision(**{"metric": "primary", "margin": 0.1, "alpha": 0.05} | decision),
        limits=model.RunLimits(attempts=1, backoff=0, rehearsal=False, jobs=1),
        inputs={},
    )
    keys = {task: ScoringKey(checks={layer: () for c in own for layer in c.layers}) for task, own in checks.items()}
    return Registration(
        experiment=experiment,
        calibrations={task: TaskCalibration(key=key) for task, key in keys.items()},
        starts={task: dict.fromkeys(arms, NOTHING) for task in checks},
        versions={},
        looks=plan_looks(experiment.stage_count, 0.05 / experiment.contrast_count, sequential=stopping != "fixed"),
    )


@cache
def _outcome(name, passed):
    return TrialCheck(name=name, passed=passed)


def fill(registration, passes, extras=lambda arm, task, repeat: {}):
    """`passes(arm, task, repeat, check)` gives an outcome, or None if the trial is pending. `extras` gives fields."""
    experiment, trials = registration.experiment, []
    for task in experiment.tasks:
        for repeat in range(1, experiment.design.repeats + 1):
            for arm in (arm.name for arm in experiment.arms):
                place = {"id": f"{task.name}.{repeat}.{arm}", "arm": arm, "task": task.name, "repeat": repeat}
                found = {c.name: passes(arm, task.name, repeat, c.name) for c in task.checks}
                if None in found.values():
                    trials.append(Trial(**place, status="pending", attempts=0))
                    continue
                totals = Counter(layer for c in task.checks for layer in c.layers)
                counts = Counter(layer for c in task.checks for layer in c.layers if found[c.name])
                fields = extras(arm, task.name, repeat)
                fields["metrics"] = {layer: counts[layer] / totals[layer] for layer in totals} | fields.get(
                    "metrics", {}
                )
                passed = {layer: (counts[layer], totals[layer]) for layer in totals}
                checks = tuple(_outcome(name, bool(value)) for name, value in found.items())
                trials.append(Trial(**place, status="graded", attempts=1, passed=passed, checks=checks, **fields))
    return Table(
        name="t",
        question="?",
        rule=build_rule(registration),
        arms=tuple(arm.name for arm in experiment.arms),
        trials=tuple(trials),
        waits_for_trials=True,
        registration=registration,
        read_run=lambda: RunFacts(outcomes={t.id: TrialOutcome() for t in trials}, faults={t.id: [] for t in trials}),
    )
