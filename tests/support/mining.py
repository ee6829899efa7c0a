"""Runs `mine` on histories whose tests are shell scripts."""

import tomllib

from support.history import History

# A shell suite is many times quicker than pytest. Each tests/*.sh is one test.
SHELL = """
for t in tests/*.sh; do
  sh "$t" && r= || r='<failure/>'
  echo "<testcase classname='sh' name='${t#tests/}'>$r</testcase>"
done | { echo '<testsuite>'; cat; echo '</testsuite>'; } > "$FAIRTRIAL_RESULTS/junit.xml"
"""


def shell_project(root, names=("apple", "banana")):
    history = History(root)
    history.commit("Start", {"stock.txt": "salt\n", "tests/salt.sh": "grep -q salt stock.txt\n"})
    for name in names:
        add_to_stock(history, name)
    return history


def add_to_stock(history, name, **files):
    files |= {"stock.txt": history.read("stock.txt") + f"{name}\n", f"tests/{name}.sh": f"grep -q {name} stock.txt\n"}
    return history.commit(f"Keep {name} in stock", files)


def mine(lab, history, *options, **how):
    return lab.json("mine", history.root, "--out", "tasks", *options, **how)


def keys_of(lab, task):
    return tomllib.loads((lab.root / "tasks" / task["name"] / "task.toml").read_text())


def reasons(mined):
    return {rejection["subject"]: rejection["reason"] for rejection in mined["rejected"]}
