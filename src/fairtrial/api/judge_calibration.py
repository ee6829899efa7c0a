"""Has the judge score each task's references, through the same path as a trial."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from fairtrial.agents.installation import Installed
from fairtrial.core.events import Checkpoint, Metered
from fairtrial.core.faults import Faulted, FaultKind
from fairtrial.core.hashing import digest_json
from fairtrial.design.blinding import blind_for
from fairtrial.design.calibration import JudgeCalibration, JudgedRow, TaskCalibration
from fairtrial.design.model import Experiment, Judge, Reference, Task
from fairtrial.environments.bench import Host
from fairtrial.grading.judge.ranking import UNCALIBRATED, ranking_problems, ranking_warnings
from fairtrial.grading.judge.view import view_of
from fairtrial.trees import tree as trees
from fairtrial.trial.agent_spec import AgentSpec
from fairtrial.trial.evidence import Evidence
from fairtrial.trial.judging import Judging
from fairtrial.trial.readiness import install_agents, take_secrets


def without_judge(calibration: TaskCalibration) -> TaskCalibration:
    """Return a task's calibration less any part that an earlier judge added."""
    warnings = tuple(warning for warning in calibration.warnings if warning.code != UNCALIBRATED)
    return calibration.but(judge=None, warnings=warnings)


def with_judge(
    host: Host,
    experiment: Experiment,
    suites: Mapping[str, TaskCalibration],
    earlier: Mapping[str, TaskCalibration],
    agents: Mapping[str, Installed],
) -> dict[str, TaskCalibration]:
    """Add the judge's part to each task's calibration. Scores that still hold are not bought again."""
    assert experiment.judge
    found = {}
    for task in experiment.tasks:
        suite = without_judge(suites[task.name])
        scored = earlier[task.name].judge if task.name in earlier else None
        try:
            if scored is None or scored.basis != calibration_basis(experiment, task):
                scored = _score(host, experiment, experiment.judge, task, agents)
            problems = tuple(ranking_problems(task, scored.rows, experiment.decision))
        except Faulted as error:
            error.fault = error.fault.but(detail=host.scrub.text(error.fault.detail))
            if error.fault.kind is not FaultKind.NO_JUDGEMENT:
                raise Faulted(**dict(error.fault)) from None
            scored, problems = None, (f"{task.name}: {error.fault.detail}. Change the judge or its model.",)
        found[task.name] = suite.but(
            judge=scored, problems=(*suite.problems, *problems), warnings=(*suite.warnings, *ranking_warnings(task))
        )
    return found


def calibration_basis(experiment: Experiment, task: Task) -> str:
    assert experiment.judge
    references = [reference.plain() for reference in task.references]
    tools = experiment.tools if experiment.judge.phase.command else None
    return digest_json([experiment.judge.basis(), tools, task.name, task.instruction, task.repo, references])


def _score(
    host: Host, experiment: Experiment, judge: Judge, task: Task, agents: Mapping[str, Installed]
) -> JudgeCalibration:
    host.say(f"Calibrating the judge on {task.name}.")
    requests: list[Metered] = []
    blobs = host.stock.blobs
    alone = experiment.but(arms=())
    take_secrets(experiment, host, required=False)
    take_secrets(alone, host)
    installed = install_agents(alone, agents, host, host.say)
    unseated = AgentSpec(judge.phase, installed, experiment.limits.backoff, tools=experiment.tools)
    blind = blind_for(experiment, task, blobs)

    def emit(event: Metered | Checkpoint) -> bool:
        if isinstance(event, Metered):
            requests.append(event)
        return True

    def row(reference: Reference, seats: tuple[str, ...]) -> JudgedRow:
        repo = trees.load(task.repo, blobs)
        view = view_of(task, repo, trees.apply(repo, trees.load_changes(reference.changes, blobs)), blind, blobs)
        spec = replace(unseated, seat_name=seats[0], seat=experiment.seats[seats[0]]) if seats else unseated
        try:
            found = Judging(host, judge, spec, task, Evidence(blobs, host.scrub), emit).judgement(view)
        except Faulted as error:
            if error.fault.seat and seats[1:]:
                return row(reference, seats[1:])
            raise
        # The reasons are not kept: they describe the references, which an export may withhold.
        return JudgedRow(name=reference.name, kind=reference.kind, scores=found.metrics(), agreement=found.agreement)

    jobs = min([experiment.limits.jobs, *filter(None, (experiment.seats[seat].jobs for seat in judge.phase.seats))])
    with ThreadPoolExecutor(jobs) as pool:
        rows = tuple(pool.map(partial(row, seats=judge.phase.seats), task.references))
    return JudgeCalibration(basis=calibration_basis(experiment, task), rows=rows, requests=tuple(requests))
