"""Harbor job folders and Inspect logs."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import fairtrial
from fairtrial.importers.files import zipfile
from fairtrial.workflows.report import render_result


def trial(reward, error=None, **fields):
    return {
        "task_name": "hello",
        "task_checksum": "1",
        "agent_info": {"name": "agent"},
        "verifier_result": {"rewards": {"reward": reward}},
        "exception_info": error and {"exception_type": error},
        **fields,
    }


def job(folder, *trials, planned=None):
    for number, found in enumerate(trials):
        (folder / f"t__{number}").mkdir(parents=True)
        (folder / f"t__{number}" / "result.json").write_text(json.dumps(found))
    (folder / "result.json").write_text(json.dumps({"n_total_trials": planned or len(trials)}))
    return folder


def sample(epoch, value, **fields):
    return {"id": 1, "epoch": epoch, "scores": {"reward": {"value": value}}, **fields}


def log(path, *samples, status="success"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps({"status": status}))
        archive.writestr("summaries.json", json.dumps(samples))
    return path


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize("says", [True, False])
def test_an_invalid_reward_is_a_fault_and_a_timeout_counts(tmp_path, says):
    limited = trial(0.0, "ApiRateLimitError", **{"reward_valid": False} if says else {})
    slow = trial(0.0, "AgentTimeoutError", **{"reward_valid": True} if says else {})
    paths = [job(tmp_path / "old", trial(0), trial(0)), job(tmp_path / "new", trial(1), limited, slow)]
    result = fairtrial.analyze(paths, metric="reward", control="old")
    found = [(t.status, t.flags) for t in result.trials if t.arm == "new"]
    assert found == [("graded", ()), ("faulted", ()), ("graded", ("timeout",))]
    assert result.comparisons[0].estimate == approx(0.5)


def test_agents_that_differ_only_in_a_skill_are_two_arms(tmp_path):
    skilled = trial(1, config={"agent": {"skills": ["tdd"]}}, task_checksum="2")
    folder = job(tmp_path / "job", trial(0), skilled, planned=3)
    result = fairtrial.analyze(folder, metric="reward", control="agent#1")
    assert [arm.name for arm in result.arms] == ["agent#1", "agent#2"]
    assert {"several-agents", "task-changed", "unfinished"} <= codes(result)
    with pytest.raises(fairtrial.FairtrialError, match="given twice"):
        fairtrial.analyze([folder, tmp_path], metric="reward", control="job")


def test_inspect_logs_in_a_folder(tmp_path):
    log(tmp_path / "a.eval", sample(1, "I"), sample(2, "P"), sample(3, "I", error="down", scores={}))
    log(tmp_path / "b.eval", sample(1, "I"), sample(1, "C"), sample(2, True), status="cancelled")
    result = fairtrial.analyze(tmp_path, metric="reward", control="a")
    assert [t.metrics.get("reward") for t in result.trials] == [0, 0.5, None, 1, 1]
    assert {"missing-values", "unfinished"} <= codes(result)
    with pytest.raises(fairtrial.FairtrialError, match="Did you mean 'reward'"):
        fairtrial.analyze(tmp_path, metric="rewards", control="a")


def test_the_score_that_inspect_gave_to_an_errored_sample_counts(tmp_path):
    log(tmp_path / "a.eval", *(sample(epoch, "C") for epoch in range(6)))
    crashed = [sample(epoch, "I", error="RuntimeError('crashed')") for epoch in range(2, 6)]
    log(tmp_path / "b.eval", sample(0, "C"), sample(1, "C"), *crashed)
    result = fairtrial.analyze(tmp_path, metric="reward", control="a")
    assert result.comparisons[0].estimate == approx(-2 / 3)
    (finding,) = (finding for finding in result.findings if finding.code == "scored-errors")
    assert "4 of b" in finding.message
    assert "crashed" in finding.message


def test_the_cost_of_an_errored_sample_counts_only_if_it_was_scored(tmp_path):
    log(tmp_path / "a.eval", *(sample(epoch, "C", total_time=9) for epoch in range(2)))
    stopped = sample(3, "I", total_time=1, error="down", scores=None)
    log(tmp_path / "b.eval", sample(1, "C", total_time=8), sample(2, "I", total_time=7, error="crashed"), stopped)
    result = fairtrial.analyze(tmp_path, metric="seconds", control="a")
    assert [trial.metrics.get("seconds") for trial in result.trials] == [9, 9, 8, 7, None]


def test_a_reward_that_harbor_keeps_despite_a_providers_error_is_pointed_out(tmp_path):
    kept = trial(0.0, "ApiRateLimitError", reward_valid=True)
    paths = [job(tmp_path / "old", trial(1), trial(0.0, "AgentTimeoutError")), job(tmp_path / "new", trial(1), kept)]
    result = fairtrial.analyze(paths, metric="reward", control="old")
    (finding,) = (finding for finding in result.findings if finding.code == "scored-errors")
    assert "(1 of new)" in finding.message


KEYS = st.sampled_from(
    [*trial(0), *sample(0, 0), "rewards", "reward", "value", "config", "step_results", "model_usage", "total_time"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=150)
@given(st.dictionaries(KEYS, VALUES, max_size=2), VALUES)
def test_a_strange_result_gives_a_result_or_a_message(tmp_path_factory, fields, value):
    folder = tmp_path_factory.mktemp("strange")
    jobs = [job(folder / "a", trial(0), trial(1)), job(folder / "b", trial(value), trial(1) | fields)]
    logs = [log(folder / "a.eval", sample(1, 0)), log(folder / "b.eval", sample(1, value), sample(2, 1) | fields)]
    for paths in (jobs, logs):
        with suppress(fairtrial.FairtrialError):
            assert render_result(fairtrial.analyze(paths, metric="reward", control="a"), "json")


@pytest.mark.parametrize("layout", ["{task}/{arm}", "{arm}/{task}", "{task}/{arm}/2026-01-0{day}__10-00-00"])
def test_a_job_for_each_task_and_arm(tmp_path, layout):
    for day, task in enumerate(("parse", "render", "store"), 1):
        for reward, arm in enumerate(("without", "with")):
            job(tmp_path / layout.format(task=task, arm=arm, day=day), trial(reward, task_name=task))
    for paths in (tmp_path, sorted(tmp_path.glob("*")), sorted(tmp_path.glob("*/*"))):
        result = fairtrial.analyze(paths)
        assert [(c.arm, c.estimate, c.blocks) for c in result.comparisons] == [("with", 1, 3)]
        assert result.decision.control == "without"


def test_jobs_of_one_name_are_not_pooled_if_they_share_a_task(tmp_path):
    for model in ("big", "small"):
        for arm in ("with", "without"):
            job(tmp_path / model / arm, trial(1))
    result = fairtrial.analyze(tmp_path, control="big/without")
    assert [arm.name for arm in result.arms] == ["big/without", "big/with", "small/with", "small/without"]


def test_an_arm_whose_jobs_ran_different_agents_is_pointed_out(tmp_path):
    for task in ("parse", "render"):
        job(tmp_path / task / "without", trial(0, task_name=task))
        job(tmp_path / task / "with", trial(1, task_name=task, agent_info={"name": f"{task}-agent"}))
    (message,) = [f.message for f in fairtrial.analyze(tmp_path).findings if f.code == "several-agents"]
    assert "The arm with joins jobs that ran 'parse-agent'" in message
