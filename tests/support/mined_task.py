"""Mines one task from a history, grades trees on it, and runs commands in a real trial of it."""

import shutil
import tomllib

import pytest
import tomlkit

from support.lab import Lab, write_files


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
        """What a script prints in a trial on the task's tree and dependencies. It must succeed."""
        return run_in_trial(Lab(self.lab.root.with_name("trial")), self.folder, script)


def run_in_trial(lab, folder, script):
    mined = tomllib.loads((folder / "task.toml").read_text())
    # Without the suite, which a run would calibrate again.
    keys = {name: mined[name] for name in ("programs", "setup", "setup_files", "env") if name in mined}
    keys["repo"] = mined["repo"] | {"git": str((folder / mined["repo"]["git"]).resolve())}
    keys["checks"] = {"ends": {"reply": "ended"}}
    lab.write({"tasks/first/task.toml": tomlkit.dumps(keys), "tasks/first/instruction.md": "Run the commands.\n"})
    arms = {"idle": "true", "busy": f"set -e\n{script}\necho ended"}
    lab.experiment(arms, design={"repeats": 1}, limits={"timeout": "8m"}).run()
    printed = lab.evidence("first.1.busy", "1-main.stdout.txt")
    assert printed.endswith("ended\n"), printed + lab.evidence("first.1.busy", "1-main.stderr.txt")
    return printed.removesuffix("ended\n")
