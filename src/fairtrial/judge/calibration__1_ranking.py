"""Whether a judge's scores of a task's references let it judge that task."""

from collections.abc import Iterator, Sequence
from itertools import product

from fairtrial.core.metrics import JUDGE, is_judged
from fairtrial.core.values import StoredFinding
from fairtrial.model.experiment import Decision, Task
from fairtrial.model.registration import JudgeCalibrationRow

_UNCALIBRATED_CODE = "judge-uncalibrated"


def find_ranking_problems(task: Task, rows: Sequence[JudgeCalibrationRow], decision: Decision) -> Iterator[str]:
    deciding = [name for name in (decision.metric, *decision.guards) if is_judged(name)]
    correct, naive = ([row for row in rows if row.kind == kind] for kind in ("correct", "naive"))
    if deciding and not (correct and naive):
        yield (
            f"{task.name}: the judge may decide only once it has ranked a correct reference above a naive one. "
            "Add references/naive/."
        )
    for metric, good, bad in product(dict.fromkeys([JUDGE, *deciding]), correct, naive):
        if good.scores[metric] <= bad.scores[metric]:
            yield (
                f"{task.name}: the judge does not rank {good.name} above {bad.name}: '{metric}' (model-judged) is "
                f"{good.scores[metric]:.3g} against {bad.scores[metric]:.3g}. Sharpen the rubric, or change the judge."
            )


def _warn_if_no_naive_reference(task: Task) -> Iterator[StoredFinding]:
    if not any(reference.kind == "naive" for reference in task.references):
        yield StoredFinding(
            code=_UNCALIBRATED_CODE,
            message=f"{task.name} has no naive reference, so nothing shows that its model-judged scores tell good "
            "work from bad.",
        )
