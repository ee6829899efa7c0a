"""Builds small experiments, and drives the real command line on them."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import tomlkit

FAIRTRIAL = [sys.executable, "-m", "fairtrial"]
SOLVE = "echo right > answer.txt"
FAIL = "echo wrong > answer.txt"
# A suite in one shell line is many times quicker than one that starts pytest.
_QUICK_SUITE = 'grep -qx right answer.txt && n=1 || n=0; echo "{\\"primary\\": $n}" > "$FAIRTRIAL_RESULTS/metrics.json"'


def merged(base, changes):
    """`changes` over `base`, table by table. None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            result[key] = merged(result[key] if isinstance(result.get(key), dict) else {}, value)
        elif value is None:
            result.pop(key, None)
        else:
            result[key] = value
    return result


def write_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(data)
        if data.startswith(b"#!"):
            path.chmod(0o755)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Lab:
    def __init__(self, root: Path):
        self.root, self.record = root, root / "record"
        self.config = {}
        root.mkdir(parents=True)

    def copy_to(self, root):
        """A copy with its record, which a test may change."""
        lab = Lab(root)
        shutil.copytree(self.root, root, dirs_exist_ok=True)
        lab.config = self.config
        return lab

    def write(self, files):
        write_files(self.root, files)
        return self

    def quick_task(self, name="first", **keys):
        """A task that scores 1 when answer.txt says "right"."""
        files = {
            "instruction.md": "Write the answer to answer.txt.\n",
            "task.toml": tomlkit.dumps(merged({"suite": {"command": _QUICK_SUITE}}, keys)),
            "repo/README.md": "A small project.\n",
            "references/careful/answer.txt": "right\n",
            "references/naive/answer.txt": "wrong\n",
        }
        write_files(self.root / "tasks" / name, files)
        return self

    def experiment(self, arms=None, **keys):
        """Writes experiment.toml. An arm may be just its command, and the first arm is the control."""
        arms = {"plain": FAIL, "treated": SOLVE} if arms is None else arms
        self.config = {
            "name": "lab",
            "question": "Does it help?",
            "simulated": True,
            "design": {"repeats": 2, "seed": 1, "stopping": "fixed"},
            "limits": {"rehearsal": False, "backoff": "0s", "timeout": "2m", "jobs": 2},
        }
        if arms:
            self.config["design"]["control"] = next(iter(arms))
            self.config["arms"] = {
                name: arm if isinstance(arm, dict) else {"command": arm} for name, arm in arms.items()
            }
        if not (self.root / "tasks").exists():
            self.quick_task()
        return self.change(**keys)

    def change(self, **keys):
        self.config = merged(self.config, keys)
        (self.root / "experiment.toml").write_text(tomlkit.dumps(self.config))
        return self

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [*FAIRTRIAL, *map(str, arguments)],
            cwd=self.root,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def cli(self, *arguments, code=0, env=None):
        with self.start(*arguments, env=env) as process:
            try:
                stdout, stderr = process.communicate(timeout=600)
            finally:
                process.kill()
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "Traceback (most recent call last):\n  File" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def full(self, *arguments, **options):
        """The full text of the result that a command prints."""
        return self.cli(*arguments, "--full", **options).stdout

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--format", "json", **options).stdout)

    def run(self, *arguments, **options):
        return self.json("run", *arguments, **options)

    def ledger(self, kind=None):
        path = self.record / "ledger.jsonl"
        lines = map(json.loads, path.read_bytes().split(b"\n")[:-1]) if path.exists() else ()
        return [line["data"] for line in lines if kind in (None, line["kind"])]

    def evidence(self, trial, name, attempt=1):
        path = self.record / "trials" / trial / f"attempt-{attempt}" / name
        return path.read_text() if path.exists() else ""


def trials_of(result, arm):
    return [trial for trial in result["trials"] if trial["arm"] == arm]


def scores(result, arm, metric="primary"):
    return [trial["metrics"].get(metric) for trial in trials_of(result, arm)]


def findings(result):
    return {finding["code"]: finding["message"] for finding in result["findings"]}
