"""What a limit, or a failure of the engine, does to a trial."""

import os
import shutil

import pytest

from support.containers import BASE_IMAGE, need_limits
from support.lab import SOLVE, findings, scores, trials_of, write_files

pytestmark = pytest.mark.slow
HOG = "head -c 200000000 /dev/zero | tail -n 1 >/dev/null"


def test_passing_the_limit_on_memory_is_a_flag_in_a_phase_and_in_the_suite(lab, engine):
    need_limits(engine)
    score = 'grep -qx right answer.txt && n=1 || n=0; echo "{\\"primary\\": $n}" >"$FAIRTRIAL_RESULTS/metrics.json"'
    lab.quick_task(image=BASE_IMAGE, memory="32MB", suite={"command": f"test -e heavy && {{ {HOG}; exit; }}; {score}"})
    arms = {"light": SOLVE, "phase": f"{HOG}; {SOLVE}", "suite": f"touch heavy; {SOLVE}"}
    result = lab.experiment(arms, sandbox=engine.name, design={"repeats": 1}).run()
    found = {arm: (scores(result, arm), "out-of-memory" in trials_of(result, arm)[0]["flags"]) for arm in arms}
    assert found == {"light": ([1], False), "phase": ([1], True), "suite": ([0], True)}
    assert "1 of phase" in findings(result)["out-of-memory"]
    assert lab.json("verify")["ok"]


@pytest.mark.parametrize("mount", ["/sandbox/prompt.txt", "/sandbox/results"], ids=["phase", "suite"])
def test_an_engine_that_fails_gives_a_fault_and_no_score(lab, engine, tmp_path, mount):
    failing = f"""
        #!/bin/sh
        case "$*" in *target={mount}*) echo 'Error: out of locks' >&2; exit 125;; esac
        exec {shutil.which(engine.name)} "$@"
    """
    write_files(tmp_path, {f"bin/{engine.name}": failing})
    lab.quick_task(image=BASE_IMAGE).experiment(sandbox=engine.name, design={"repeats": 1}, limits={"attempts": 1})
    lab.cli("freeze")
    lab.cli("run", code=3, env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})
    status = lab.json("status")
    assert (status["graded"], list(status["faults"])) == (0, ["sandbox"])
