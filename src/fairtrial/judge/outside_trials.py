"""Asks the judge when no trial is running, as calibration and a regrade do, and keeps the requests for the ledger."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from fairtrial.agents.installed import InstalledAgent
from fairtrial.core.faults import FaultError
from fairtrial.execution.run_agent import Evidence
from fairtrial.execution.spec import AgentSpec
from fairtrial.host.host import Host
from fairtrial.host.readiness import install_agents, load_secrets
from fairtrial.judge.ask import JudgeRunner
from fairtrial.model.events import Event, RequestEvent
from fairtrial.model.experiment import Experiment, Task
from fairtrial.model.outcome import MeteredRequest

T = TypeVar("T")


class StandaloneJudge:
    """An experiment's judge, with its credentials loaded and its agent installed, for use on one task."""

    def __init__(self, host: Host, experiment: Experiment, task: Task, agents: Mapping[str, InstalledAgent]) -> None:
        assert experiment.judge
        self._host, self._judge, self._seats, self._task = host, experiment.judge, experiment.seats, task
        judge_only = experiment.replace(arms=())
        load_secrets(experiment, host, required=False)
        load_secrets(judge_only, host)
        installed = install_agents(judge_only, agents, host)
        self._spec = AgentSpec(self._judge.phase, installed, experiment.limits.backoff, tools=experiment.tools)
        self.requests: list[MeteredRequest] = []
        self.evidence = Evidence(host.tree_cache.blobs, host.scrub)

    def ask(self, question: Callable[[JudgeRunner], T]) -> T:
        """Call `question` with a runner on the judge's first seat, and on its next whenever a seat is at fault."""
        *earlier, last = self._judge.phase.seats or (None,)
        for seat in earlier:
            try:
                return question(self._make_runner(seat))
            except FaultError as error:
                if not error.fault.seat:
                    raise
        return question(self._make_runner(last))

    def _make_runner(self, seat: str | None) -> JudgeRunner:
        spec = replace(self._spec, seat_name=seat, seat=self._seats[seat]) if seat else self._spec
        return JudgeRunner(self._host, self._judge, spec, self._task, self.evidence, self._keep_request)

    def _keep_request(self, event: Event) -> bool:
        if isinstance(event, RequestEvent):
            self.requests.append(event.usage)
        return True


def count_judge_jobs(experiment: Experiment) -> int:
    """Return how many questions the judge may be asked at once."""
    seats = experiment.judge.phase.seats if experiment.judge else ()
    return min([experiment.limits.jobs, *filter(None, (experiment.seats[seat].jobs for seat in seats))])
