"""What the driver says of a running trial: its stages, its waits, and nothing of its judge."""

import itertools

import pytest

from fairtrial.runner.driver import RunOptions
from fairtrial.runner.tracker import RunTracker
from fairtrial.workflows.paths import ExperimentPaths
from fairtrial.workflows.run import run_experiment
from support.caller import with_caller
from support.model_server import ModelServer, Use
from support.scripted_judge import judged


@pytest.fixture
def run_and_watch(lab, monkeypatch):
    """A function that runs the lab, and returns each trial's row as it stood after every change."""
    rows = []
    for name in ("note_event", "note_backoff", "note_wait"):

        def note_and_look(tracker, trial, *details, note=getattr(RunTracker, name)):  # noqa: B008
            note(tracker, trial, *details)
            rows.extend(row for row in tracker.get_status()["running"] if row["id"] == trial)

        monkeypatch.setattr(RunTracker, name, note_and_look)

    def run(env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        run_experiment(ExperimentPaths.from_folder(lab.root), None, RunOptions())
        return rows

    return run


@pytest.mark.slow
def test_each_stage_is_shown_and_no_tool_call_of_the_judge(lab, run_and_watch):
    def script(seen):
        return Use("Score", {"marks": "5 of 5"}) if seen.model == "judge-model" else Use("Read", {"path": "a.py"})

    with ModelServer(script) as server:
        judge = judged(lab.quick_task()).config["judge"]
        judge |= {"command": f"ask 1; {judge['command']}", "model": "judge-model", "seats": ["one"]}
        phases = {"plan": {"command": "ask 1"}, "build": {"command": "true"}}
        arms = {"plain": "ask 1", "treated": {"phases": ["plan", "build"]}}
        keys = {"judge": judge, "phases": phases, "design": {"repeats": 1}, "limits": {"rehearsal": True}}
        rows = run_and_watch(with_caller(lab, server, arms, **keys))
    for trial in ("rehearsal.treated", "first.1.treated"):
        own = [row for row in rows if row["id"] == trial]
        assert list(dict.fromkeys(row["phase"] for row in own)) == ["set-up", "plan", "build", "grading", "judging"]
        assert {row["last_tool_call"] for row in own} == {None, "Read a.py"} and own[-1]["requests"] > 1
        assert own[0]["spend_usd"] is None and own[-1]["spend_usd"] is None and own[-1]["known_usd"] > 0


@pytest.mark.slow
def test_waits_for_a_rate_limit_a_retry_and_a_seat_are_shown(lab, run_and_watch, monkeypatch):
    # The gateway's first pause is a small part of the backoff, and would be over before anybody looked.
    monkeypatch.setattr("fairtrial.execution.run_agent._GATEWAY_WAITS_IN_A_BACKOFF", 1)
    numbers = itertools.count()
    with ModelServer(fail=lambda seen: "rate" if next(numbers) == 0 else None) as server:
        limits = {"backoff": "2s", "attempts": 2}
        env = with_caller(lab, server, {"plain": "ask 1", "treated": "ask 1; exit 75"}, limits=limits)
        lab.change(design={"repeats": 1}, seats={"one": {"jobs": 1}})
        rows = run_and_watch(env)
    waits = {(row["phase"], row["waiting"]) for row in rows if row["waiting"]}
    assert waits >= {("waiting", "after exit-75"), ("waiting", "for a seat"), ("main", "after rate-limit")}
