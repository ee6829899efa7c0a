"""An agent that calls its provider itself. Its network is open, so it runs where there is only loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from support.agents import KEY, TESTED
from support.lab import SOLVE, findings, trials_of
from support.model_server import OUTPUT, ModelServer, Say, Shell

# SIOCSIFFLAGS with IFF_UP, since `ip` may not be installed.
LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
TASK = "Write the answer to answer.txt."  # the seat's check asks something else
INSIDE = "FAIRTRIAL_TEST_ONLY_LOOPBACK"


def again_with_only_loopback(request, tmp_path):
    unshare = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    test = ["-m", "pytest", "-q", "-m", "slow", f"--basetemp={tmp_path}/in", f"{request.path}::{request.node.name}"]
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "FAIRTRIAL_CACHE") if name in os.environ}
    env |= {INSIDE: "1", "HOME": str(tmp_path)}
    done = subprocess.run([*unshare, sys.executable, "-c", LOOPBACK_UP, *test], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
def test_the_cost_of_an_agent_ended_between_its_reports_is_a_lower_bound(request, lab, tmp_path):
    version, model = TESTED["opencode"]
    if INSIDE not in os.environ:
        install_on_host(AGENTS["opencode"], (), version, os.environ, print)
        again_with_only_loopback(request, tmp_path)
        return
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "there is a way out"

    steps = [Shell(SOLVE), Shell("sleep $NAP"), Say("Done.")]
    with ModelServer(lambda seen: steps[seen.turn] if TASK in seen.text else Say("Ready.")) as server:
        env = {"ANTHROPIC_BASE_URL": f"{server.url}/v1", "ANTHROPIC_API_KEY": "${LAB_KEY}"}
        env["OPENCODE_DISABLE_DEFAULT_PLUGINS"] = "1"
        arm = {"agent": "opencode", "agent_version": version, "model": model, "network": "open"}
        arms = {name: arm | {"env": env | {"NAP": nap}} for name, nap in (("whole", "0"), ("ended", "600"))}
        lab.experiment(arms, design={"repeats": 1}, limits={"attempts": 1, "timeout": "60s"})
        result = lab.run(env={"LAB_KEY": KEY})
    (whole,), (ended,) = (trials_of(result, name) for name in arms)
    assert set(whole["flags"]) == {"agent-reported-tokens"}
    assert set(ended["flags"]) == {"agent-reported-tokens", "timeout", "cost-at-least"}
    # The second answer of the one that was ended was paid for, and never reported.
    assert [trial["metrics"]["output_tokens"] for trial in (whole, ended)] == [3 * OUTPUT, OUTPUT]
    assert sum(TASK in seen.text for seen in server.requests) == 5
    assert "cost-at-least" in findings(result)
