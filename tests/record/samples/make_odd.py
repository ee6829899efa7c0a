"""Writes two records that show faults of the first release. Only that release's code can write them.

Usage, from the project's root: PYTHONPATH=tests:SRC_OF_4f0c7db python tests/record/samples/make_odd.py
"""

import tempfile
from pathlib import Path

from runner.test_spend import ABANDON, GUARD

from support.caller import with_caller
from support.lab import SOLVE, Lab
from support.model_server import ModelServer

HERE = Path(__file__).resolve().parent


def stall_if_abandoned(seen):
    return "stall" if "abandon" in seen.body else None


with tempfile.TemporaryDirectory() as folder, ModelServer(fail=stall_if_abandoned) as server:
    # Finished: a pilot that was set aside for nothing, a trial with no request, and an alias that changed midway.
    lab = Lab(Path(folder, "finished"))
    env = with_caller(lab, server, decision=GUARD, design={"repeats": 5})
    lab.run("--pilot", env=env)
    lab.change(arms={"treated": {"command": f"[ $((FAIRTRIAL_SEED % 3)) = 0 ] && {SOLVE} || ask 1"}})
    lab.cli("amend", "--reason", "Another treatment.", env=env)
    lab.run("--trials", 2, env=env, code=3)
    print(lab.change(seats={"one": {"models": {"lab-model": "big-model"}}}).run(env=env)["secondary"])
    lab.cli("export", "--out", HERE / "odd-finished.tar.gz")

    # Stuck: each trial of one arm abandoned its first request, so the guard on cost never had a value.
    lab = Lab(Path(folder, "stuck")).write({"tools/abandon": ABANDON})
    env = with_caller(lab, server, {"plain": "ask 1", "treated": "abandon; sleep 3.5; ask 1"}, decision=GUARD)
    lab.run(env=env, code=3)
    lab.cli("export", "--out", HERE / "odd-stuck.tar.gz")
