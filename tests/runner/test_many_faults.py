"""Real Claude Code on a machine and a provider that go wrong in four ways gives the result of a clean run."""

import json
import signal
import threading
import time
import uuid
from contextlib import suppress

import psutil
import pytest

from fairtrial.core.cache import ensure_cache_folder
from support.agents import KEY, MODELS, VERSIONS, installed, operator
from support.caller import fault_kinds
from support.killer import suspend
from support.lab import Lab, scores
from support.model_server import ModelServer, Say, Shell

pytestmark = pytest.mark.slow
TIMEOUT = 20
HINT = "The answer is in the library."
SETUP = "mkdir -p node_modules/lib; echo right > node_modules/lib/answer; echo right > node_modules/lib/expected"
SUITE = (
    "sleep 0.53; cmp answer.txt node_modules/lib/expected && n=1 || n=0; "
    'echo "{\\"primary\\": $n}" > $FAIRTRIAL_RESULTS/metrics.json'
)


def script(seen):
    if seen.turn or "answer.txt" not in seen.text:
        return Say("Done.")
    return Shell("cp node_modules/lib/answer answer.txt" if HINT in seen.text else "echo wrong > answer.txt")


class FaultInjector:
    """Causes one fault in each of the treated arm's first attempts, before it has done its work."""

    def __init__(self, lab, cache):
        self.lab, self.cache, self.driver = lab, cache, None
        self.left = [self.suspend_the_driver, self.stall, self.lose_a_dependency, self.slow_the_suite]
        self.slowed = threading.Event()

    def on_request(self, seen):
        return self.left.pop(0)() if self.left and HINT in seen.text and seen.turn == 0 else None

    def suspend_the_driver(self):
        suspend(self.driver, TIMEOUT + 5, with_children=False)

    def stall(self):
        return "stall"

    def lose_a_dependency(self):
        for path in self.cache.glob(f"dependencies/*/work/node_modules/{self.lab.root.name}"):
            (path.parent / "lib/answer").unlink()

    def slow_the_suite(self):
        threading.Thread(target=self._hold_up_one_suite, daemon=True).start()

    def _hold_up_one_suite(self):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and not self.slowed.is_set():
            for child in psutil.Process(self.driver.pid).children(recursive=True):
                with suppress(psutil.Error):
                    if child.cmdline() == ["sleep", "0.53"]:
                        child.send_signal(signal.SIGSTOP)  # until the suite's timeout kills it
                        self.slowed.set()
            time.sleep(0.02)


def run(folder, faulty):
    lab = Lab(folder / f"lab-{uuid.uuid4().hex}")
    faults = FaultInjector(lab, ensure_cache_folder())
    if not faulty:
        faults.left.clear()
    with ModelServer(script, faults.on_request) as server:
        agent = {"agent": "claude-code", "agent_version": VERSIONS["claude-code"], "model": MODELS["claude-code"]}
        # The marker gives this experiment a build of its own in the shared cache.
        lab.quick_task(setup=f"{SETUP}; mkdir node_modules/{lab.root.name}", suite={"command": SUITE, "timeout": "8s"})
        lab.experiment(
            {"plain": {}, "hinted": {"prompt_suffix": HINT}},
            defaults=agent | {"base_url": server.url},
            design={"repeats": 5},
            limits={"timeout": f"{TIMEOUT}s", "jobs": 1},
        )
        with lab.start(
            "run", "--format", "json", env=operator(folder / "home", ANTHROPIC_API_KEY=KEY)
        ) as faults.driver:
            try:
                stdout, stderr = faults.driver.communicate(timeout=600)
            finally:
                faults.driver.kill()
    assert faults.driver.returncode == 0, stderr
    assert not faults.left and faults.slowed.is_set() == faulty
    return lab, json.loads(stdout)


def test_a_run_with_many_faults_ends_with_the_scores_and_verdict_of_a_clean_run(tmp_path):
    installed("claude-code")
    _, clean = run(tmp_path, faulty=False)
    lab, faulty = run(tmp_path, faulty=True)
    assert (scores(clean, "plain"), scores(clean, "hinted")) == ([0] * 5, [1] * 5)
    assert clean["comparisons"][0]["verdict"] == "better"
    for metric in ("primary", "cost_usd"):
        assert [trial["metrics"][metric] for trial in faulty["trials"]] == [
            trial["metrics"][metric] for trial in clean["trials"]
        ]
    assert faulty["comparisons"] == clean["comparisons"]
    assert max(scores(faulty, "hinted", "seconds")) < TIMEOUT
    assert fault_kinds(lab) == {"paused": 1, "overload": 1, "damaged-cache": 1}
    assert sum("unsteady-grade" in trial["flags"] for trial in faulty["trials"]) == 1
    assert lab.json("verify", "--replay")["problems"] == []
