"""The judge's scores: by arm and dimension, and by trial and requirement."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fairtrial.analysis.result import Judged, Result, Trial
from fairtrial.report.html.score_tables import MeanWithCount, average_by_arm

_MAX_JUDGED_TRIALS_LISTED = 300
_MAX_RUBRIC_ITEMS = 60


@dataclass(frozen=True)
class RequirementsTable:
    requirements: list[str]
    left_out: int  # requirements
    rows: list[tuple[Trial, Judged]]


@dataclass(frozen=True)
class JudgeSection:
    overall: dict[str, MeanWithCount]
    dimensions: dict[str, dict[str, MeanWithCount]]
    agreement: dict[str, MeanWithCount]
    tasks: dict[str, RequirementsTable]
    judged: int
    listed: int
    unjudged: int  # graded trials
    compared: int  # marks that have a test to compare with
    disagreements: int


def build_judge_section(result: Result, shown: Sequence[Trial]) -> JudgeSection | None:
    every = _select_judged_trials(result.trials)
    if not every:
        return None
    names = list(dict.fromkeys(name for _, judged in every for name in judged.dimensions))[:_MAX_RUBRIC_ITEMS]
    listed = [(trial, judged) for trial, judged in _select_judged_trials(shown) if judged.requirements][
        :_MAX_JUDGED_TRIALS_LISTED
    ]
    place = {arm.name: n for n, arm in enumerate(result.arms)}
    tasks = defaultdict(list)
    for trial, judged in sorted(listed, key=lambda row: (row[0].task, place[row[0].arm], row[0].repeat)):
        tasks[trial.task].append((trial, judged))
    return JudgeSection(
        overall=average_by_arm((trial.arm, trial.metrics.get("judge")) for trial, _ in every),
        dimensions={
            name: average_by_arm((t.arm, judged.dimensions.get(name)) for t, judged in every) for name in names
        },
        agreement=average_by_arm((trial.arm, judged.agreement) for trial, judged in every),
        tasks={task: _build_requirements_table(rows) for task, rows in tasks.items()},
        judged=sum(bool(judged.requirements) for _, judged in every),
        listed=len(listed),
        unjudged=sum(trial.status == "graded" for trial in result.trials) - len(every),
        compared=sum(len(judged.tested.keys() & judged.requirements.keys()) for _, judged in every),
        disagreements=sum(len(judged.disagrees) for _, judged in every),
    )


def _select_judged_trials(trials: Sequence[Trial]) -> list[tuple[Trial, Judged]]:
    return [(trial, trial.judged) for trial in trials if trial.status == "graded" and trial.judged]


def _build_requirements_table(rows: list[tuple[Trial, Judged]]) -> RequirementsTable:
    names = list(dict.fromkeys(name for _, judged in rows for name in judged.requirements))
    return RequirementsTable(names[:_MAX_RUBRIC_ITEMS], len(names[_MAX_RUBRIC_ITEMS:]), rows)
