"""Order, concurrency, the rehearsal and retries."""

from collections import Counter
from itertools import accumulate

from fairtrial.config.load import load_experiment
from fairtrial.model.schedule import plan_trials
from fairtrial.trees.blobs import BlobStore
from support.lab import FAIL, SOLVE, scores, trials_of, wait_until


def test_trials_run_in_the_seeded_balanced_order_across_a_pause(lab, tmp_path):
    lab.experiment({name: f"echo $FAIRTRIAL_SEED # {name}" for name in "abc"}, design={"repeats": 3})
    paused = lab.run("--trials", 4, "--jobs", 1, code=3)
    assert Counter(trial["status"] for trial in paused["trials"]) == {"graded": 4, "pending": 5}
    assert {comparison["verdict"] for comparison in paused["comparisons"]} == {"incomplete"}
    assert lab.run("--jobs", 1)["complete"]

    order = [start["trial"] for start in lab.ledger("start")]
    for position in range(3):
        assert {trial[-1] for trial in order[position::3]} == set("abc")
    assert len({lab.evidence(trial, "1-main.stdout.txt") for trial in order}) == 9

    def planned(seed):
        lab.change(design={"seed": seed})
        return [slot.id for slot in plan_trials(load_experiment(lab.root, lab.record, BlobStore(tmp_path / "blobs")))]

    assert planned(1) == order
    assert any(planned(seed) != order for seed in range(2, 8))


def test_jobs_is_the_number_of_trials_at_once(lab, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    wait = f"until test -e {gate}/go; do sleep 0.05; done"
    lab.experiment({"a": f"{wait}; {FAIL}", "b": f"{wait}; {SOLVE}"}, defaults={"mounts": [str(gate)]})
    with lab.start("run", "--jobs", 3) as driver:
        try:
            wait_until(lambda: len(lab.ledger("start")) >= 3)
            (gate / "go").touch()
            driver.communicate(timeout=90)
        finally:
            driver.kill()
    assert driver.returncode == 0
    assert max(accumulate(-1 if "outcome" in entry else 1 for entry in lab.ledger() if "trial" in entry)) == 3


def test_the_rehearsal_stops_broken_arms_and_is_not_data(lab):
    arms = {
        "low": FAIL,
        "grumpy": f"{SOLVE}; exit 1",
        "unready": {"setup": "echo no installer; exit 1", "command": SOLVE},
        "barren": {"phases": ["plan"]},
        "absent": "no-such-agent",
    }
    lab.experiment(arms, phases={"plan": {"command": SOLVE, "produces": ["plan.md"]}}, limits={"rehearsal": True})
    said = lab.cli("run", code=1).stderr
    assert "unready: setup exited 1: no installer" in said
    assert "barren: phase plan did not produce plan.md" in said
    assert "absent: phase main exited 127 having changed nothing" in said
    assert len(lab.ledger("rehearsal")[0]["problems"]) == 3
    assert {start.get("purpose") for start in lab.ledger("start")} == {"rehearsal"}

    lab.change(arms={"unready": None, "barren": None, "absent": {"command": "touch fixed"}})
    assert lab.json("amend", "--reason", "Fix the arms.")["after_data"] is False
    result = lab.run()
    assert [arm["trials"] for arm in result["arms"]] == [2, 2, 2]
    assert len(result["trials"]) == 6
    rehearsed = Counter(start["trial"] for start in lab.ledger("start"))
    assert (rehearsed["rehearsal.low"], rehearsed["rehearsal.absent"]) == (1, 2)


def test_an_outage_is_retried_and_never_scored(lab, tmp_path):
    (state := tmp_path / "state").mkdir()
    arms = {
        "fails": f"{FAIL}; exit 1",
        "blips": f"mkdir {state}/$FAIRTRIAL_SEED && {{ touch stale; exit 75; }}; test ! -e stale && {SOLVE}",
        "down": f"{FAIL}; test -e {state}/up || exit 75; {SOLVE}",
    }
    # With no sandbox, a stand-in can remember that it has failed before.
    lab.experiment(arms, sandbox="none", limits={"attempts": 2})

    def outcomes(result):
        return {
            arm: {(t["status"], t["attempts"], t["metrics"].get("primary")) for t in trials_of(result, arm)}
            for arm in arms
        }

    settled = {"fails": {("graded", 1, 0)}, "blips": {("graded", 2, 1)}}
    assert outcomes(lab.run(code=3)) == settled | {"down": {("faulted", 2, None)}}
    (state / "up").touch()
    result = lab.run()
    assert outcomes(result) == settled | {"down": {("graded", 3, 1)}}
    assert scores(result, "down") == [1, 1]
