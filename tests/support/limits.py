"""Scripted agents that solve a task and then press on a limit."""

import json

from support.caps import capped
from support.lab import SOLVE

SUITE = (
    "test -e work.sh && . ./work.sh; "
    'grep -qx right answer.txt && n=1 || n=0; echo "{\\"primary\\": $n}" >"$FAIRTRIAL_RESULTS/metrics.json"'
)


def write(megabytes, path):
    return f"head -c {megabytes * 1024 * 1024} /dev/zero >{path}"


def python(code):
    return f"python -c 'import json, os, tempfile, threading, time\n{code}'"


def in_suite(command):
    return f"cat >work.sh <<'END'\n{command}\nEND"


def outcomes(lab, arms, task, sandbox="bubblewrap", jobs=4, **caps):
    """Each arm solves the task and then does its own thing. Gives its score and flags."""
    lab.quick_task(suite={"command": SUITE}, **task)
    commands = {name: f"{SOLVE}; {command}" for name, command in arms.items()}
    lab.experiment(commands, sandbox=sandbox, design={"repeats": 1})
    lab.result = json.loads(capped(lab, "run", "--jobs", jobs, "--format", "json", **caps).stdout)
    return {trial["arm"]: (trial["metrics"]["primary"], *trial["flags"]) for trial in lab.result["trials"]}


def faults(lab):
    return [(end["trial"], end["outcome"]["fault"]["kind"]) for end in lab.ledger("end") if "fault" in end["outcome"]]


def said(lab, arm, name="*stderr.txt"):
    return "".join(path.read_text() for path in lab.record.glob(f"trials/*.{arm}/attempt-1/{name}"))
