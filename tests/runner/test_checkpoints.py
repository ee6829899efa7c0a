"""What a new attempt takes over from an earlier one."""

import errno
import itertools

import fairtrial
from fairtrial.trial import attempt
from support.lab import FAIL, SOLVE, scores


def test_a_phase_that_ended_the_trial_is_not_followed_by_the_next_after_a_fault(lab, monkeypatch):
    phases = {"plan": {"command": "exit 1"}, "build": {"command": SOLVE}}
    lab.experiment({"plain": FAIL, "treated": {"phases": ["plan", "build"]}}, phases=phases, limits={"jobs": 1})
    deliver, calls = attempt._RunningAttempt._store_delivered_tree, itertools.count()

    def failing_every_other_time(*arguments):
        if next(calls) % 2 == 0:
            raise OSError(errno.EIO, "the disk hiccuped")
        return deliver(*arguments)

    monkeypatch.setattr(attempt._RunningAttempt, "_store_delivered_tree", failing_every_other_time)
    result = fairtrial.run(lab.root).to_dict()
    assert [trial["attempts"] for trial in result["trials"]] == [2] * 4
    assert scores(result, "treated") == [0, 0]


def test_slow_work_with_no_model_is_kept_before_it_is_graded(lab):
    lab.experiment({"plain": FAIL, "treated": f"sleep 2.1; {SOLVE}"}).run()
    kept = {entry["trial"] for entry in lab.ledger("checkpoint") if "delivered" in entry["outcome"]}
    assert kept >= {"first.1.treated", "first.2.treated"}
