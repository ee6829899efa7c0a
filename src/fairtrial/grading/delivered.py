"""Grades retained work. A trial, a regrade and a replay all come through here."""

from typing import NamedTuple

from fairtrial.core.outcome import Grade
from fairtrial.design.calibration import Key
from fairtrial.grading.harbor_checks import require_tools
from fairtrial.grading.score import score
from fairtrial.grading.suite import Grader
from fairtrial.trees import tree as trees


class Graded(NamedTuple):
    grade: Grade
    files: dict[str, bytes]  # the suite's raw output, by its name in the attempt's folder


def grade_delivered(grader: Grader, key: Key, start: trees.Tree, delivered: str) -> Graded:
    require_tools(grader)
    run = grader.run(trees.apply(start, trees.load_changes(delivered, grader.blobs)))
    files = {f"suite.{name.replace('/', '.')[-200:]}": data for name, data in run.results.raw.items()}
    files |= {"suite.stdout.txt": run.ending.stdout, "suite.stderr.txt": run.ending.stderr}
    return Graded(score(key, run), {name: data for name, data in files.items() if data})
