"""A history whose tests are shell scripts, and `init --from-repo` on it."""

import os
import tomllib

from fairtrial.core.run_control import SilentProgress
from fairtrial.mining.results import MineOptions
from fairtrial.scaffold.compare.command import create_experiment
from fairtrial.scaffold.compare.options import CompareOptions, RepoOptions
from support.comparing import programs
from support.history import History

# A shell suite is many times quicker than pytest. Each tests/*.sh is one test.
SUITE = """
for t in tests/*.sh; do
  sh "$t" && r= || r='<failure/>'
  echo "<testcase classname='sh' name='${t#tests/}'>$r</testcase>"
done | { echo '<testsuite>'; cat; echo '</testsuite>'; } > "$FAIRTRIAL_RESULTS/junit.xml"
"""


def shop(root, fruits=("apple",), *, changelog=False, **guidance):
    """Each fruit is a commit that makes a task. Each of `guidance` is then committed as NAME.md."""
    history = History(root)
    history.commit("Start", {"stock.txt": "salt\n", "tests/salt.sh": "grep -q salt stock.txt\n"})
    for fruit in fruits:
        add_fruit(history, fruit, {"CHANGELOG.md": f"Added {fruit}.\n"} if changelog else {})
    history.commit("Add guidance", {f"{name}.md": text for name, text in guidance.items()})
    return history


def add_fruit(history, fruit, files=None):
    fix = {"stock.txt": f"{history.read('stock.txt')}{fruit}\n", f"tests/{fruit}.sh": f"grep -q {fruit} stock.txt\n"}
    history.commit(f"Keep {fruit} in stock\n\nCustomers keep asking the shop for it.", fix | (files or {}))


def path_with_claude(tmp_path):
    return f"{programs(tmp_path, 'claude')}:{os.environ['PATH']}"


class Mined:
    """The experiment that `init --from-repo` makes of a shop, in the test's own process."""

    def __init__(self, history, folder, *treatments, decide_on=None, limit=6, order="difficulty", **options):
        repo = RepoOptions(history.root, MineOptions(limit, test_command=SUITE, order=order), decide_on)
        paths = tuple(history.root / name for name in treatments)
        created = create_experiment(folder, CompareOptions(paths, repo=repo, **options), SilentProgress())
        self.folder, self.notes, self.file = folder, "\n".join(created.notes), folder / "experiment.toml"
        self.keys = tomllib.loads(self.file.read_text())
        self.shared = self.keys.get("task_defaults", {}).get("checks", {})
        self.own = [tomllib.loads(file.read_text()).get("checks", {}) for file in folder.glob("tasks/*/task.toml")]
