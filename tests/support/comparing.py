"""Runs `init --compare` in the test's own process, and reads what it wrote."""

import json
import tomllib
from pathlib import Path

from fairtrial.core.run_control import SilentProgress
from fairtrial.scaffold.compare.command import create_experiment
from fairtrial.scaffold.compare.options import CompareOptions
from support.lab import Lab, write_files


def skill(name="ferry", description="Use for questions about the ferry.", body="The ferry's port is 48213.\n"):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}"


def evals_json(count=5):
    cases = [
        {"id": n, "prompt": f"Which port has ferry {n}?", "expectations": ["The reply gives '48213'"]}
        for n in range(1, count + 1)
    ]
    return json.dumps({"skill_name": "ferry", "evals": cases})


TRIGGERS = json.dumps(
    [
        {"query": "When does the next ferry leave?", "should_trigger": True},
        {"query": "What is 17 times 3?", "should_trigger": False},
    ]
)


def programs(folder, *names):
    """Put stand-ins in a folder for PATH, since choosing an agent does not start it."""
    write_files(folder / "bin", dict.fromkeys(names, "#!/bin/sh\n"))
    return str(folder / "bin")


def shell_in(folder, tmp_path):
    lab = Lab(tmp_path / "unused")
    lab.root = folder
    return lab


def read_files(folder):
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in found}


class Made:
    """The experiment that `init FOLDER --compare TREATMENT` makes. A list repeats the flag."""

    def __init__(self, treatment, folder="exp", **options):
        treatments = [treatment] if isinstance(treatment, str | Path) else treatment
        options = CompareOptions(tuple(map(Path, treatments)), **{"agent": "claude-code"} | options)
        created = create_experiment(Path(folder), options, SilentProgress())
        self.folder, self.notes, self.next_step = created.folder, "\n".join(created.notes), created.next_step
        self.sections = created.sections
        self.keys = tomllib.loads((self.folder / "experiment.toml").read_text())
        self.tasks = sorted(path.name for path in self.folder.glob("tasks/*"))

    def files(self, name="treatment"):
        return read_files(self.folder / name)
