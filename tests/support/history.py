"""Builds small git histories, to be mined."""

import os
import subprocess
from pathlib import Path

from support.lab import write_files


class History:
    def __init__(self, root: Path):
        self.root, self._day = root, 0
        root.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        """Each call is an hour later than the last, from the start of 2024."""
        self._day += 1
        date = f"{1704067200 + 3600 * self._day} +0000"
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": "Ada", f"GIT_{role}_EMAIL": "ada@example.invalid", f"GIT_{role}_DATE": date}
        done = subprocess.run(["git", *arguments], cwd=self.root, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message, files):
        """Returns the commit's hash. None in place of a file's content deletes it."""
        write_files(self.root, {name: content for name, content in files.items() if content is not None})
        for name in (name for name, content in files.items() if content is None):
            (self.root / name).unlink()
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def read(self, name):
        return (self.root / name).read_text()

    def add_function(self, name, factor, changelog=False):
        """A commit that makes a task in a `python_project`."""
        source = f"\n\ndef {name}(number):\n    return number * {factor}\n"
        test = f"\n\ndef test_{name}():\n    assert calc.{name}(7) == {7 * factor}\n"
        files = {"calc.py": self.read("calc.py") + source, "tests/test_calc.py": self.read("tests/test_calc.py") + test}
        return self.commit(
            f"Add {name} to calc\n\nCallers need calc.{name}(number), which gives {factor} times the number.",
            files | ({"CHANGELOG.md": f"Added {name}.\n"} if changelog else {}),
        )


def python_project(root, tasks=2):
    """A pytest project that needs no package installed, with up to five commits that make tasks."""
    history = History(root)
    files = {
        "README.md": "A calculator.\n",
        "calc.py": "def same(number):\n    return number\n",
        "tests/test_calc.py": "import calc\n\n\ndef test_same():\n    assert calc.same(7) == 7\n",
    }
    history.commit("Start the calculator", files)
    for factor, name in enumerate(("double", "triple", "quadruple", "quintuple", "sextuple")[:tasks], start=2):
        history.add_function(name, factor)
    return history
