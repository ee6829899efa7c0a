"""Mines one task from a history, grades trees on it, and runs commands in a real trial of it."""

import shutil
import tomllib

import pytest

from support.lab import write_files


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


class MinedTask:
    def __init__(self, lab, history, *options):
        self.lab, self.history = lab, history
        (task,) = lab.json("mine", history.root, "--out", "tasks", "--limit", 1, "--jobs", 1, *options)["kept"]
        self.folder = lab.root / "tasks" / task["name"]
        self.keys = tomllib.loads((self.folder / "task.toml").read_text())

    def grade(self, commit, files):
        """The passes and the total in each layer, for a commit's tree with these files added."""
        self.history.git("switch", "-q", "--detach", commit)
        write_files(self.history.root, files)
        layers = self.lab.json("grade", self.folder, self.history.root)["layers"]
        self.history.git("reset", "-q", "--hard")
        self.history.git("clean", "-qfdx")
        return layers

    def run_in_trial(self, script):
        """What a script prints where an agent would work. It must succeed."""
        self.lab.experiment({"only": "true"})
        return self.lab.cli("shell", "--", "sh", "-ec", script).stdout
