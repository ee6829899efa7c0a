"""Calibrates the judge: has it score each task's references as it would a trial, and checks how it ranks them.

It must score every correct reference above every naive one on `judge`, and on each dimension that decides. In the JSON
of `calibrate`, `model_judged` has each reference's `name`, `kind`, `scores` and `agreement`.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from fairtrial.agents.installed import InstalledAgent
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.hashing import digest_json
from fairtrial.core.metrics import JUDGE, is_judged
from fairtrial.core.values import StoredFinding
from fairtrial.grading.grader import load_reference_work
from fairtrial.host.host import Host
from fairtrial.judge.outside_trials import StandaloneJudge, count_judge_jobs
from fairtrial.judge.view import build_judge_view, make_blinding
from fairtrial.model.experiment import Decision, Experiment, Judge, Reference, Task
from fairtrial.model.registration import JudgeCalibration, JudgeCalibrationRow, TaskCalibration
from fairtrial.trees import tree

_UNCALIBRATED_CODE = "judge-uncalibrated"


def remove_judge_calibration(calibration: TaskCalibration) -> TaskCalibration:
    """Return a task's calibration less any part that an earlier judge added."""
    warnings = tuple(warning for warning in calibration.warnings if warning.code != _UNCALIBRATED_CODE)
    return calibration.replace(judge=None, judged_checks=None, warnings=warnings)


def add_judge_calibration(
    host: Host,
    experiment: Experiment,
    suites: Mapping[str, TaskCalibration],
    earlier: Mapping[str, TaskCalibration],
    agents: Mapping[str, InstalledAgent],
) -> dict[str, TaskCalibration]:
    """Add the judge's scores of the references to each task's calibration, reusing those in `earlier` that hold."""
    assert experiment.judge
    found = {}
    for task in experiment.tasks:
        suite = suites[task.name]
        scored = earlier[task.name].judge if task.name in earlier else None
        try:
            if scored is None or scored.basis != judge_calibration_fingerprint(experiment, task):
                scored = _score_references(host, experiment, experiment.judge, task, agents)
            problems = tuple(find_ranking_problems(task, scored.rows, experiment.decision))
        except FaultError as error:
            error.fault = error.fault.replace(detail=host.scrub.scrub_text(error.fault.detail))
            if error.fault.kind is not FaultKind.NO_JUDGEMENT:
                raise FaultError(**dict(error.fault)) from None
            scored, problems = None, (f"{task.name}: {error.fault.detail}. Change the judge or its model.",)
        warnings = suite.warnings
        if not any(reference.kind == "naive" for reference in task.references):
            why = "so nothing shows that its model-judged scores tell good work from bad"
            warnings += (StoredFinding(code=_UNCALIBRATED_CODE, message=f"{task.name} has no naive reference, {why}."),)
        found[task.name] = suite.replace(judge=scored, problems=(*suite.problems, *problems), warnings=warnings)
    return found


def judge_calibration_fingerprint(experiment: Experiment, task: Task) -> str:
    """Hash all that the judge's scores of a task's references depend on, to tell when they must be asked for again."""
    assert experiment.judge
    references = [reference.to_json() for reference in task.references]
    tools = experiment.tools if experiment.judge.phase.command else None
    judge = experiment.judge.scoring_fingerprint()
    return digest_json([judge, tools, task.name, task.instruction, task.repo, references])


def _score_references(
    host: Host, experiment: Experiment, judge: Judge, task: Task, agents: Mapping[str, InstalledAgent]
) -> JudgeCalibration:
    host.say(f"Calibrating the judge on {task.name}.")
    blobs, asker = host.tree_cache.blobs, StandaloneJudge(host, experiment, task, agents)
    blinding = make_blinding(experiment, task, blobs)

    def score(reference: Reference) -> JudgeCalibrationRow:
        work = load_reference_work(reference, tree.load_tree(task.repo, blobs), blobs)
        activity = work.activity if judge.sees_reply else None
        view = build_judge_view(task, work.before, work.after, blinding, blobs, activity)
        found = asker.ask(lambda runner: runner.score_work(view))
        # The reasons are not kept: they describe the references, which an export may withhold.
        scores = found.metrics()
        return JudgeCalibrationRow(name=reference.name, kind=reference.kind, scores=scores, agreement=found.agreement)

    with ThreadPoolExecutor(count_judge_jobs(experiment)) as pool:
        rows = tuple(pool.map(score, task.references))
    basis = judge_calibration_fingerprint(experiment, task)
    return JudgeCalibration(basis=basis, rows=rows, requests=tuple(asker.requests))


def find_ranking_problems(task: Task, rows: Sequence[JudgeCalibrationRow], decision: Decision) -> Iterator[str]:
    """Yield a problem wherever the judge has not scored a correct reference above a naive one, and must."""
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
