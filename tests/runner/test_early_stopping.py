"""Looks, early stopping, guards and pilots, in whole runs."""

from collections import Counter

import pytest

from support.caller import REQUEST_USD, with_caller
from support.lab import FAIL, SOLVE, Lab, findings, scores, trials_of
from support.model_server import ModelServer

SEQUENTIAL = {"stopping": None, "repeats": 30}


def sometimes(command, otherwise, one_in):
    return f"if [ $((FAIRTRIAL_SEED % {one_in})) = 0 ]; then {command}; else {otherwise}; fi"


def report(metric, value):
    return f'echo "{{\\"{metric}\\": {value}}}" > "$FAIRTRIAL_METRICS_FILE"'


def test_a_clearly_better_arm_stops_before_half_its_trials_and_says_what_that_saved(lab):
    with ModelServer() as server:
        arms = {"plain": f"ask 1; {FAIL}", "treated": f"ask 1; {SOLVE}"}
        result = lab.run(env=with_caller(lab, server, arms, design=SEQUENTIAL))
        assert lab.run() == result  # nothing more is run, and no key is needed
    states, (comparison,) = Counter(trial["status"] for trial in result["trials"]), result["comparisons"]
    assert (comparison["verdict"], comparison["stopped_early"], result["complete"]) == ("better", "decided", True)
    assert len(server.requests) == states["graded"] < 30
    assert result["saved"] == {"trials": states["unneeded"], "usd": pytest.approx(states["unneeded"] * REQUEST_USD)}
    assert lab.json("status")["unneeded"] == 60 - states["graded"]
    assert f"Stopping early saved {states['unneeded']} of 60 trials, worth about $" in lab.full("report")
    assert "30 (z = 2.17" in (lab.record / "PREREGISTRATION.md").read_text()


def test_the_finishing_order_changes_no_verdict_and_no_look(tmp_path):
    arms = {"fast": sometimes(SOLVE, "exit 1", 5), "slow": sometimes(f"sleep 0.4; {FAIL}", f"sleep 0.1; {SOLVE}", 5)}
    one, eight = (Lab(tmp_path / str(n)).experiment(arms, design=SEQUENTIAL).run("--jobs", n) for n in (1, 8))
    assert one["comparisons"] == eight["comparisons"]
    (comparison,) = eight["comparisons"]
    assert comparison["verdict"] == "better"
    assert max(t["repeat"] for t in eight["trials"] if t["attempts"]) <= comparison["looks"][-1]["size"] + 3


def test_an_arm_that_is_settled_is_dropped_while_the_others_go_on(lab):
    arms = {"plain": FAIL, "clear": SOLVE, "close": sometimes(SOLVE, FAIL, 20)}
    result = lab.experiment(arms, design=SEQUENTIAL | {"repeats": 20}).run()
    assert [c["verdict"] for c in result["comparisons"]] == ["better", "inconclusive"]
    graded = {arm["name"]: arm["trials"] for arm in result["arms"]}
    assert graded["clear"] < graded["close"] == graded["plain"] == 20


def test_futility_is_opt_in_and_ends_inconclusive(lab):
    lab.experiment({"a": sometimes(SOLVE, FAIL, 2), "b": sometimes(SOLVE, FAIL, 2)})
    (comparison,) = lab.change(design=SEQUENTIAL | {"futility": True, "a_a": True}).run()["comparisons"]
    assert (comparison["verdict"], comparison["stopped_early"]) == ("inconclusive", "futile")


def test_timeouts_count_and_missing_trials_are_bounded_but_decide_nothing(lab):
    arms = {"plain": SOLVE, "stalls": "sleep 60", "down": "exit 75"}
    result = lab.experiment(arms, limits={"timeout": "1.5s", "attempts": 1, "jobs": 4}).run(code=3)
    assert scores(result, "stalls") == [0, 0]
    assert all("timeout" in trial["flags"] for trial in trials_of(result, "stalls"))
    stalls, down = result["comparisons"]
    assert (stalls["estimate"], stalls["bounds"]) == (-1, None)
    assert (down["verdict"], down["estimate"], down["bounds"]) == ("incomplete", None, [-1, 0])


@pytest.mark.parametrize(
    ("cheap", "loss", "verdict", "guard"),
    [(SOLVE, 0.35, "better", "held"), (FAIL, 0.35, "worse", "broken"), (SOLVE, 0.05, "inconclusive", "undecided")],
)
def test_cheaper_is_better_only_while_its_guard_holds(lab, cheap, loss, verdict, guard):
    arms = {
        "dear": f"{SOLVE}; {report('bytes', '$((1000 + FAIRTRIAL_SEED % 50))')}",
        "cheap": f"{cheap}; {report('bytes', '$((600 + FAIRTRIAL_SEED % 30))')}",
    }
    decision = {"metric": "bytes", "guards": {"primary": loss}}
    lab.experiment(arms, decision=decision, metrics={"bytes": {"better": "lower"}}, design={"repeats": 12})
    result = lab.run()
    (comparison,) = result["comparisons"]
    assert (comparison["scale"], comparison["estimate"]) == ("ratio", pytest.approx(0.6, abs=0.02))
    assert (comparison["verdict"], comparison["guards"]) == (verdict, {"primary": guard})
    assert comparison["confidence"] == pytest.approx(0.975)
    assert ("cheap loses less than 35 points on primary." in result["shows"]) == (guard == "held")


def test_a_metric_with_a_range_is_given_in_its_own_units_and_silence_scores_the_worst(lab):
    arms = {"plain": report("latency", 100), "silent": "true", "quick": report("latency", 50)}
    lab.experiment(arms, decision={"metric": "latency"}, metrics={"latency": {"better": "lower", "range": [0, 500]}})
    result = lab.run()
    assert [c["estimate"] for c in result["comparisons"]] == [pytest.approx(400), pytest.approx(-50)]
    assert "In 2 trials" in findings(result)["out-of-range"]


def test_an_unknown_ratio_stops_the_run_and_gives_no_verdict(lab):
    arms = {"plain": report("size", 5), "silent": "true"}
    lab.experiment(arms, decision={"metric": "size"}, metrics={"size": {"better": "lower"}}, design=SEQUENTIAL)
    result = lab.run(code=3)
    assert result["comparisons"][0]["verdict"] == "incomplete"
    assert "unknown-metric" in findings(result)
    assert lab.json("status")["graded"] <= 12


@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        ({"metric": "primray"}, "Did you mean 'primary'?"),
        ({"metric": "cost_usd"}, "no arm has a model"),
        ({"guards": {"tool_calls": 0.1}}, "it has no model"),
        ({"guards": {"base": 5}}, "a share, not a percentage"),
    ],
)
def test_a_decision_that_could_never_be_made_is_refused(lab, decision, expected):
    assert expected in lab.experiment(decision=decision).cli("freeze", code=2).stderr


def test_a_pilot_finds_the_ceiling_and_stays_out_of_the_result(lab):
    lab.quick_task("easy").quick_task("hard").write({"tasks/hard/repo/hard": ""})
    lab.experiment({"plain": f"test -f hard || {SOLVE}", "treated": SOLVE})
    pilot = lab.run("--pilot")
    assert [(t["task"], t["trials"], t["saturated"]) for t in pilot["tasks"]] == [
        ("easy", 4, "ceiling"),
        ("hard", 4, "floor"),
    ]
    assert {start["trial"].rpartition(".")[2] for start in lab.ledger("start")} == {"plain"}
    assert lab.json("status")["graded"] == 0
    lab.change(tasks=["tasks/easy"]).cli("amend", "--reason", "after the pilot")
    result = lab.run()
    assert ([arm["trials"] for arm in result["arms"]], result["amendments"][0]["after_data"]) == ([2, 2], False)
    assert "could not have told the arms apart" in findings(result)["ceiling"]
    assert any("at the ceiling" in sentence for sentence in result["does_not_show"])


def test_a_result_says_what_was_never_tested_and_what_changed_together(lab):
    phases = {
        "plan": {"model": "strong", "command": "true"},
        "other": {"model": "strong", "prompt": "So: {instruction}"},
        "build": {},
    }
    arms = {"a": {"phases": ["plan", "build"]}, "b": {"phases": ["other", "build"], "env": {"X": "1"}}}
    result = lab.experiment(
        arms, phases=phases, defaults={"command": sometimes(SOLVE, FAIL, 2), "model": "cheap"}
    ).run()
    said = "\n".join(result["does_not_show"])
    assert "the model strong (in other and plan)" in said
    assert "Which part of b matters" in said
    assert "holds only on this task" in said
    assert result["shows"][0].startswith("A difference of any size in primary")
    assert "fairtrial init follow-up --from" in result["follow_up"]["advice"]
