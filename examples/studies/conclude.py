"""Prints the table in docs/methods.md: what fairtrial concludes from three studies' published figures."""

from pathlib import Path
from typing import Any

import fairtrial

SNAKE = {"factors": ["toolkit", "orchestrator"]}
ROWS: list[tuple[str, str, dict[str, Any]]] = [
    ("Planning", "planning-study", {"metric": "primary", "control": "spec-cycle"}),
    ("Ceiling, two single-bug tasks", "ceiling-study", {"metric": "success", "control": "alone"}),
    ("Ceiling, the tie-break task", "ceiling-study-tiebreak", {"metric": "tie_correct", "control": "naive"}),
    ("Ceiling, tool calls", "ceiling-study-tool-use", {"metric": "tool_uses", "control": "naive", "cost": True}),
    ("Snake, the judge's total", "snake-study", {"metric": "total", "range": (5, 25), **SNAKE}),
    ("Snake, spec compliance", "snake-study", {"metric": "spec_compliance", "range": (1, 5), **SNAKE}),
]


def published(result: fairtrial.Result) -> str:
    if result.effects:
        return "; ".join(
            ", ".join(f"{level} {mean:.1f}" for level, mean in sorted(effect.means.items()))
            for effect in result.effects
        )
    metric, arms = result.decision.metric, sorted(result.arms, key=lambda arm: arm.name != result.decision.control)
    parts = []
    for arm in arms:
        total = sum(trial.metrics[metric] or 0 for trial in result.trials if trial.arm == arm.name)
        passed, of = arm.passed.get(metric, (total, arm.trials))
        is_cost = result.decision.scales[metric].range is None
        parts.append(f"{arm.name} {total / arm.trials:.1f} a trial" if is_cost else f"{arm.name} {passed:g}/{of:g}")
    return ", ".join(parts)


def concluded(result: fairtrial.Result) -> str:
    if result.effects:
        return "; ".join(f"{effect.factor}: {effect.conclusion} (p = {effect.p:.2f})" for effect in result.effects)
    (found,) = result.comparisons
    assert found.estimate is not None
    assert found.interval
    factor, form, unit = (1, ".2f", "times") if found.scale == "ratio" else (100, "+.1f", "points")
    estimate, low, high = (format(value * factor, form) for value in (found.estimate, *found.interval))
    ceiling = ", at a ceiling" * any(finding.code == "ceiling" for finding in result.findings)
    return f"{found.verdict}{ceiling}: {estimate} {unit} ({low} to {high})"


print("| Study | Published figures | fairtrial concludes |\n|---|---|---|")
for name, file, options in ROWS:
    result = fairtrial.analyze(Path(__file__).with_name(f"{file}.csv"), **options)
    print(f"| {name} | {published(result)} | {concluded(result)} |")
