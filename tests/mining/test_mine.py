"""`mine`, through the command line, on small real histories."""

import json
import os
import signal

import pytest

from fairtrial.mining.command import mine_tasks
from fairtrial.mining.results import MineOptions
from support.history import History, python_project
from support.lab import Lab, scores, trials_of, wait_until, write_files
from support.mining import SHELL, add_to_stock, keys_of, mine, reasons, shell_project


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


OLD_TESTS = """
import os
import pytest
import calc

def test_same():
    assert calc.same(7) == 7

def test_broken():
    assert False

@pytest.mark.skip
def test_skipped():
    pass

@pytest.mark.parametrize("sum", ["2+3"])
def test_sum(sum):
    assert calc.same(eval(sum))
"""
NEW_TESTS = """
@pytest.mark.parametrize("sum", ["2*3", "2+3"])
def test_work(sum):
    assert calc.work(sum) == eval(sum)

def test_fixture():
    assert calc.work(open("tests/data/sum.txt").read()) == 8

def test_gone():
    assert not os.path.exists("tests/data/old.txt")
"""
WORK = "\ndef work(sum):\n    return int(sum[0]) + int(sum[2])\n"
FIXED = "\ndef work(sum):\n    a, b = int(sum[0]), int(sum[2])\n    return a * b if sum[1] == '*' else a + b\n"


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    """One pytest task, whose commit has a fixture, a deleted file, and tests of every kind."""
    root = tmp_path_factory.mktemp("mined")
    history, lab = python_project(root / "calc", tasks=0), Lab(root / "experiment")
    source = history.read("calc.py")
    history.commit("Begin", {"calc.py": source + WORK, "tests/test_calc.py": OLD_TESTS, "tests/data/old.txt": "1"})
    changes = {"calc.py": f"{source}{FIXED}# PLANTED-FIX\n", "tests/data/old.txt": None, "tests/data/sum.txt": "2*4"}
    changes["tests/test_calc.py"] = f"{OLD_TESTS}{NEW_TESTS}# PLANTED-TEST\n"
    fix = history.commit("Support products in written sums", changes)
    history.commit("Describe PLANTED-MESSAGE", {"README.md": "PLANTED-LATER\n"})
    before = contents(history.root)
    found = mine(lab, history, "--limit", 1)
    assert contents(history.root) == before
    return lab, history, fix, found


def test_a_commit_becomes_a_task_with_its_tests_sorted(mined):
    lab, history, fix, found = mined
    (task,) = found["kept"]
    keys = keys_of(lab, task)
    assert task["commit"] == fix
    assert keys["repo"] == {"git": "../../../calc", "commit": history.git("rev-parse", f"{fix}~")}

    def names(patterns):
        return {pattern.removeprefix("tests.test_calc::") for pattern in patterns}

    assert names(keys["layers"]["primary"]) == {"test_fixture", r"test_work[2\*3]"}
    assert names(keys["layers"]["base"]) == {"test_same", "test_sum[2+3]", "test_work[2+3]", "test_gone"}
    assert names(keys["suite"]["ignore"]) == {"test_broken", "test_skipped"}
    assert reasons(found)["Describe PLANTED-MESSAGE"] == "it changes only documents or lock files"
    assert task["name"] in (lab.root / "tasks/REVIEW.md").read_text()


def test_the_reference_scores_1_and_a_search_for_the_future_finds_nothing(mined):
    lab, history, fix, found = mined
    name = found["kept"][0]["name"]
    patch = (lab.root / "tasks" / name / "references/careful.patch").read_text()
    # This agent also rewrites the visible tests, as an honest one may.
    solver = f"git apply <<'END'\n{patch}END\necho 'def test_mine(): pass' > tests/test_calc.py"
    searcher = f"""
        git log --all --reflog --format='commit %s'; git fsck --unreachable --no-reflogs
        git cat-file -e {fix} && echo FOUND-COMMIT
        git cat-file --batch-all-objects --batch | grep -a 'PLANTE[D]-'
        ls {history.root} {lab.root}/tasks && echo FOUND-FOLDER
        grep -rsa 'PLANTE[D]-' /sandbox/work /sandbox/home /tmp /home /root /var/tmp /mnt /srv {history.root.parent}
        env; pwd; cat /proc/self/mountinfo; echo SEARCHED
        echo 'def pytest_runtest_call(item): item.runtest = lambda: None' > conftest.py
        echo 'raise SystemExit' > pytest.py
    """
    arms = {"searcher": searcher, "solver": solver}
    result = lab.experiment(arms, design={"repeats": 1}).run()
    assert (scores(result, "solver"), scores(result, "searcher")) == ([1], [0])
    assert scores(result, "solver", "base") == scores(result, "searcher", "base") == [1]
    flags = {trial["arm"]: trial["flags"] for trial in result["trials"]}
    assert flags["solver"] == []
    trial = next(trial["id"] for trial in result["trials"] if trial["arm"] == "searcher")
    said = "".join(path.read_text() for path in (lab.record / "trials" / trial).rglob("*stdout*"))
    assert "SEARCHED" in said and said.count("commit ") == 1
    assert not any(word in said for word in ("PLANTED-", "FOUND-", "unreachable", name, fix[:8]))
    lab.cli("verify")


def test_old_tests_stay_in_base_when_the_new_file_does_not_load(lab, tmp_path):
    history = History(tmp_path / "shop")
    old = "def test_one():\n    assert one() == 1\n"
    history.commit("Start", {"pkg/src/shop.py": "def one():\n    return 1\n", "pkg/setup.cfg": ""})
    history.commit("Test", {"pkg/tests/test_shop.py": f"from shop import one\n{old}"})
    files = {"pkg/src/shop.py": history.read("pkg/src/shop.py") + "def two():\n    return 2\n"}
    files["pkg/tests/test_shop.py"] = f"from shop import one, two\n{old}def test_two():\n    assert two() == 2\n"
    history.commit("Offer the second number", files)
    history.commit("Change another package", {"other/a.py": "", "other/test_a.py": ""})
    found = mine(lab, history, "--path", "pkg/")
    layers = keys_of(lab, found["kept"][0])["layers"]
    assert layers == {"primary": ["tests.test_shop::test_two"], "base": ["tests.test_shop::test_one"]}
    assert "Change another package" not in reasons(found)


def test_every_rejection_has_its_reason_and_a_branch_is_one_task(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ())
    history.git("switch", "-qc", "topic")
    history.commit("Check for pears", {"tests/pear.sh": "grep -q pear stock.txt\n"})
    history.commit("Order pears", {"stock.txt": "salt\npear\n"})
    history.git("switch", "-q", "main")
    history.git("merge", "--no-ff", "topic", "-m", "Merge pull request #1 from ada/topic\n\nKeep pears in stock")
    merge = history.git("rev-parse", "HEAD")
    history.git("revert", "--no-edit", add_to_stock(history, "plum"))
    history.commit("Tidy the shelves", {"shelf.txt": "tidy\n", "tests/more.sh": "true\n"})
    history.commit("Only source", {"shelf.txt": "tidier\n"})
    history.commit("Only tests", {"tests/more.sh": ":\n"})
    add_to_stock(history, "fig", **{"catalogue.txt": "line\n" * 2000})
    history.commit("wip", {"stock.txt": history.read("stock.txt") + "yam\n", "tests/yam.sh": "grep -q yam stock.txt"})
    found = mine(lab, history, "--test-command", SHELL)
    assert [task["commit"] for task in found["kept"]] == [merge]
    assert "pears in stock" in (lab.root / "tasks" / found["kept"][0]["name"] / "instruction.md").read_text()
    expected = {
        "wip": "does not say",
        "Keep fig in stock": "too large",
        "Only tests": "tests but no source",
        "Only source": "changes no test",
        "Tidy the shelves": "no test goes from failing to passing",
        'Revert "Keep plum in stock"': "reverts another",
        "Keep plum in stock": "a later commit reverts it",
        "Start": "no parent",
    }
    assert list(reasons(found)) == list(expected)
    assert all(expected[subject] in reason for subject, reason in reasons(found).items())


def test_part_of_the_fix_is_kept_as_the_naive_reference(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ())
    files = {f"{name}.py": f"{name} = 1\n" for name in ("left", "right")}
    history.commit("Wire both doors", files | {"tests/doors.sh": "test -f left.py && test -f right.py\n"})
    (task,) = mine(lab, history, "--test-command", SHELL)["kept"]
    naive = (lab.root / "tasks" / task["name"] / "references/naive.patch").read_text()
    assert ("+left = 1" in naive) != ("+right = 1" in naive)


def test_a_command_with_no_report_is_one_test_and_defaults_reach_the_task(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ["apple"])
    (lab.root / "keys.toml").write_bytes(b'\xef\xbb\xbfsetup = "echo made > made.txt"\r\nsetup_files = []\r\n')
    command = "test -f made.txt && for t in tests/*.sh; do sh $t || exit; done # all of them"
    (task,) = mine(lab, history, "--test-command", command, "--task-defaults", "keys.toml")["kept"]
    assert keys_of(lab, task)["layers"] == {"primary": ["command::exit status"]}


def test_a_flaky_test_is_left_out(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ())
    # Of twenty coins, some will pass both probes and then flicker in calibration.
    coins = {f"tests/coin{n}.sh": "test $(($(od -An -N1 -tu1 /dev/urandom) % 2)) = 0\n" for n in range(20)}
    history.commit("Toss coins", coins)
    add_to_stock(history, "apple")
    (task,) = mine(lab, history, "--test-command", SHELL)["kept"]
    keys = keys_of(lab, task)
    assert "sh::apple.sh" in keys["layers"]["primary"] and "sh::salt.sh" in keys["layers"]["base"]
    assert len(keys["suite"]["ignore"]) >= 17


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_it_resumes_and_leaves_edits_alone(lab, tmp_path, stop):
    history = shell_project(tmp_path / "shop", ("apple", "banana", "cherry"))
    options = ("--test-command", SHELL, "--jobs", 1)
    with lab.start("mine", history.root, "--out", "tasks", *options) as process:
        wait_until(lambda: process.stderr.readline().startswith("Kept") or process.poll() is not None)
        process.send_signal(stop)
        assert process.wait() == (3 if stop == signal.SIGINT else -stop)
    (first,) = (lab.root / "tasks").glob("keep-cherry*")
    write_files(first, {"instruction.md": "My own words about cherries.\n"})
    edited = contents(first)
    found = mine(lab, history, "--test-command", SHELL, "--jobs", 3, "--limit", 2)
    assert [task["name"].split("-")[1] for task in found["kept"]] == ["cherry", "banana"]
    assert sorted(path.name[:6] for path in (lab.root / "tasks").iterdir()) == [".mine", "REVIEW", "keep-b", "keep-c"]
    again = mine(lab, history, "--test-command", f"{SHELL}true", "--limit", 1)
    assert "was edited" in reasons(again)["Keep cherry in stock"]
    assert keys_of(lab, again["kept"][0])["suite"]["command"].count("true") == 1
    assert contents(first) == edited


def test_a_setup_that_always_fails_is_tried_once_and_shown(lab, tmp_path):
    history = shell_project(tmp_path / "shop", [f"fruit{letter}" for letter in "abcdefghijkl"])
    lab.write({"keys.toml": 'setup = "echo no such package; exit 1"\nsetup_files = []\n'})
    options = ("--test-command", SHELL, "--task-defaults", "keys.toml", "--jobs", 1)
    said = lab.cli("mine", history.root, "--out", "tasks", *options, code=2).stderr
    assert "| no such package" in said and "--task-defaults" in said
    assert (said.count("Building the dependencies"), said.count("Rejected")) == (1, 5 + 5)  # hardest, newest


def test_a_shallow_clone_says_how_to_get_more(lab, tmp_path):
    history = python_project(tmp_path / "calc")
    history.git("clone", "-q", "--depth=1", history.root.as_uri(), str(tmp_path / "shallow"))
    done = lab.cli("mine", tmp_path / "shallow", "--out", "tasks", "--format", "json", code=1)
    assert "git fetch --unshallow" in done.stderr and json.loads(done.stdout)["kept"] == []


def test_neither_dependencies_nor_a_program_in_the_checkout_show_a_trial_the_future(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ())
    history.commit("Bring a tool", {"package.json": "{}", "bin/tool": "#!/bin/sh\necho TOOL-RAN\n"})
    for name in ("planted-apple", "planted-banana"):
        add_to_stock(history, name)
    # It keeps all that it sees, and the newer task, which is built first, starts from the older one's fix.
    lab.write({"keys.toml": 'setup = "cp -r . ~/saw && cp -r ~/saw .deps"\nprograms = ["tool"]\n'})
    env = {"PATH": f"{history.root}/bin:{os.environ['PATH']}"}
    found = mine(lab, history, "--test-command", SHELL, "--task-defaults", "keys.toml", "--jobs", 1, env=env)
    searcher = f"tool; cat .deps/stock.txt ~/saw/stock.txt; grep -rsa planted- . ~ {tmp_path}; ls {tmp_path}/*/.git"
    lab.experiment({"searcher": searcher, "idle": "true"}, tasks=[f"tasks/{found['kept'][1]['name']}"])
    result = lab.change(design={"repeats": 1}).run(env=env)
    trial = lab.record / "trials" / trials_of(result, "searcher")[0]["id"]
    said = "".join(path.read_text() for path in trial.rglob("*stdout*"))
    assert said.split() == ["TOOL-RAN", "salt", "salt"]


def test_a_fix_that_is_installed_beside_our_python_makes_no_task(lab, tmp_path, monkeypatch):
    history = shell_project(tmp_path / "shop", ())
    fix = {"src/shop/till.py": "CHANGE_IS_GIVEN_IN_COINS = True\n"}
    history.commit("Give change in coins", fix | {"tests/till.sh": "test -f src/shop/till.py\n"})
    write_files(tmp_path / "python/lib/python3.11/site-packages", {"shop/till.py": fix["src/shop/till.py"]})
    monkeypatch.setattr("fairtrial.grading.environment_checks._PYTHON_PREFIXES", [tmp_path / "python"])
    found = mine_tasks(history.root, lab.root / "tasks", MineOptions(limit=1, test_command=SHELL))
    assert not found.kept
    assert "shop/till.py is installed" in found.rejected[0].reason and "Uninstall" in found.rejected[0].reason


def test_a_misspelt_command_is_shown_every_time_and_builds_nothing(lab, tmp_path):
    history = python_project(tmp_path / "calc", tasks=0)
    history.commit("Package it", {"pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n'})
    history.add_function("double", 2)
    history.commit("wip", {"calc.py": history.read("calc.py") + "x = 1\n", "tests/test_more.py": ""})
    for _ in range(2):  # the second time, the rejection of "wip" is remembered
        said = lab.cli("mine", history.root, "--out", "tasks", "--test-command", "pytst -q", code=2).stderr
        assert "was not found: pytst" in said and "Building" not in said


def test_the_review_lists_every_task_in_the_folder(lab, tmp_path):
    history = shell_project(tmp_path / "shop")
    older = mine(lab, history, "--test-command", SHELL)["kept"][1]
    lab.write({"tasks/own/instruction.md": "Mine alone.", "tasks/own/task.toml": "not toml"})
    assert len(mine(lab, history, "--test-command", SHELL, "--limit", 1)["kept"]) == 1
    page = (lab.root / "tasks/REVIEW.md").read_text()
    assert f"| {older['name']} | 2024-01-01 |" in page and "| own |" in page
