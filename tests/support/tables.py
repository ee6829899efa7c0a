"""Tables of made-up scores, for tests of the analysis."""

from fairtrial.analysis.result import Rule, Scale, Trial
from fairtrial.analysis.table import Table
from fairtrial.stats.decision import plan_looks


def table(scores, *, name="t", question="?", flags=(), **rule):
    """`scores` is arm -> one list of scores for each task. None is a pending trial; the first arm is the control."""
    trials = tuple(
        Trial(
            id=f"{task}.{repeat}.{arm}",
            arm=arm,
            task=f"task{task}",
            repeat=repeat,
            status="pending" if score is None else "graded",
            attempts=1,
            metrics={} if score is None else {"primary": score},
            passed={} if score is None or "scales" in rule else {"primary": (round(score * 10), 10)},
            flags=flags,
        )
        for arm, tasks in scores.items()
        for task, values in enumerate(tasks)
        for repeat, score in enumerate(values, 1)
    )
    defaults = {
        "metric": "primary",
        "margin": 0.1,
        "alpha": 0.05,
        "scope": "these-tasks",
        "stopping": "fixed",
        "seed": 1,
        "scales": {"primary": Scale()},
        "looks": plan_looks(1, rule.get("alpha", 0.05) / (len(scores) - 1), sequential=False),
    }
    return Table(
        name=name,
        question=question,
        rule=Rule(control=next(iter(scores)), **defaults | rule),
        arms=tuple(scores),
        trials=trials,
    )
