"""A scripted model for the agents of CompozyOS's loops, and the mark of the tests that need the real program."""

import json
import os
import re

import pytest

from support.model_server import Say, Shell

_REASON = "it has no package: install it yourself, and set COMPOZY_DIR to its folder"


def needs_compozy(test):
    return pytest.mark.slow(pytest.mark.skipif(not os.environ.get("COMPOZY_DIR"), reason=_REASON)(test))


def loop_step(seen):
    """Returns the step of a loop that a request works on: a task's ID, "review", "fix", or None for any other."""
    if not seen.has_tools:
        return None
    if task := re.search(r"Task id: (task_\d+)", seen.text):
        return task[1]
    if "This is review generation" in seen.text:
        return "review"
    return "fix" if "Remediate this complete batch" in seen.text else None


def play_loops(seen, implement, review="true", fix="true"):
    """Runs a shell command for each step. The reviewer finds an issue if its command fails."""
    step = loop_step(seen)
    if step is None:
        return Say("A title")
    if step == "review":
        if seen.turn == 0:
            return Shell(f"({review}) || echo FOUND-$((1 + 1))")
        issue = {"title": "Wrong answer", "body": "It is not right.", "severity": "high", "file": "answer.txt"}
        return Say(json.dumps({"issues": [issue] if "FOUND-2" in seen.text else []}))
    if step == "fix":
        path = re.findall(r"[\w./-]*reviews-\d+/issue_\d+\.md", seen.text)[-1]
        if seen.turn == 0:
            return Shell(f"{fix}; sed -i 's/^status: pending/status: valid/' {path}")
        return Say(json.dumps({"results": [{"path": path, "triage": "valid", "resolution": "fixed", "summary": "OK"}]}))
    return Shell(f"TASK={step}; {implement}") if seen.turn == 0 else Say('{"status": "completed", "summary": "OK"}')


def end_states(trial):
    """Returns each loop's state in a trial of a result."""
    names = (name for name, value in trial["metrics"].items() if name.startswith("ended.") and value)
    return dict(name.split(".")[1:] for name in names)
