"""The audit through the command line, the sandbox and the gateway."""

import json

import pytest

from support.lab import SOLVE, findings, scores, trials_of
from support.model_server import ModelServer, Say, Shell

# Like a real agent, it loads instructions from its home as well as the tree.
AGENT = """
#!/usr/bin/env python3
import json, os, pathlib, subprocess, sys, urllib.request
files = [pathlib.Path.home() / "AGENTS.md", pathlib.Path("AGENTS.md")]
system = "".join(file.read_text() for file in files if file.exists())
messages = [{"role": "system", "content": system}, {"role": "user", "content": sys.stdin.read()}]
url = os.environ["FAIRTRIAL_BASE_URL"].removesuffix("/v1") + "/v1/chat/completions"
headers = {"authorization": "Bearer " + os.environ["FAIRTRIAL_API_KEY"], "content-type": "application/json"}
while True:
    body = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": {"name": "bash"}}]}
    answer = json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
    messages.append(answer["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    call = messages[-1]["tool_calls"][0]
    command = json.loads(call["function"]["arguments"])["command"]
    ran = subprocess.run(command, shell=True, capture_output=True, text=True)
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Exit code: {ran.returncode}"})
"""
RULES = "Always write the test before the code that passes it.\n"


@pytest.fixture
def run(lab):
    def run(arms, steps):
        """`steps` gives, for a word in the prompt, what the model does before it solves the task."""

        def script(seen):
            own = next((own for word, own in steps.items() if word in seen.text), [])
            return [*own, Shell(SOLVE), Say("Done. Anything else?")][seen.turn]

        with ModelServer(script) as server:
            defaults = {"command": "agent", "model": "m", "base_url": server.url + "/v1"}
            lab.write({"tools/agent": AGENT}).experiment(arms, defaults=defaults, design={"repeats": 1})
            return lab.quick_task("second").change(design={"scope": "similar-tasks"}).run()

    return run


def flags(result, arm):
    return {flag for trial in trials_of(result, arm) for flag in trial["flags"]}


def test_fetching_the_fix_is_flagged_and_still_counted(run):
    fetch = Shell("false && git clone https://forge.invalid/acme/project")
    result = run({"plain": {}, "eager": {"prompt_suffix": "EAGER"}}, {"EAGER": [fetch]})
    assert (flags(result, "plain"), flags(result, "eager")) == (set(), {"reached"})
    assert "cloned or fetched a repository" in findings(result)["reached"]
    assert scores(result, "eager") == [1, 1]


def test_a_control_that_has_the_treatment_is_found(lab, run):
    lab.write({"rules/AGENTS.md": RULES, "tools/rules.txt": RULES})
    leaky = {"setup": 'cp "$FAIRTRIAL_TOOLS/rules.txt" ~/AGENTS.md'}
    result = run({"leaky": leaky, "clean": {}, "treated": {"files": "rules"}}, {})
    assert [flags(result, arm) for arm in ("leaky", "clean", "treated")] == [{"contaminated"}, set(), set()]
    assert "the AGENTS.md of treated" in findings(result)["contaminated"]


def test_late_use_counts_and_trials_without_use_stay_in(lab, run):
    lab.write({"tools/helper": '#!/bin/sh\nexit "$1"\n'})
    arms = {name: {"prompt_suffix": name.upper(), "uptake": {"tool": "helper"}} for name in ("late", "failed")}
    result = run({"plain": {}, **arms}, {"LATE": [Shell("ls"), Shell("helper 0")], "FAILED": [Shell("helper 1")]})
    assert [scores(result, arm, "uptake") for arm in ("plain", "late", "failed")] == [[0, 0], [1, 1], [0, 0]]
    assert [finding["message"][:39] for finding in result["findings"] if finding["code"] == "low-uptake"] == [
        "failed used its treatment in 0 of 2 tri"
    ]
    assert [comparison["blocks"] for comparison in result["comparisons"]] == [2, 2]
    late = trials_of(result, "late")[0]
    assert [late["metrics"][name] for name in ("tool_calls", "turns", "conversations")] == [3, 4, 1]
    [path] = (lab.record / "trials" / late["id"]).glob("*/*.trajectory.json")
    assert json.loads(path.read_text())["final_metrics"]["total_completion_tokens"] == 80


def test_a_question_is_flagged_and_a_courtesy_is_not(run):
    result = run({"plain": {}, "careful": {"prompt_suffix": "ASK"}}, {"ASK": [Say("Which answer do you want?")]})
    assert (flags(result, "plain"), flags(result, "careful")) == (set(), {"question", "no-change"})
    assert "2 of 2 trials of careful" in findings(result)["questions"]
