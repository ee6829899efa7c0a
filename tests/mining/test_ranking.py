"""Which commits are tried first."""

import pytest

from fairtrial.mining import search
from fairtrial.mining.command import mine_tasks
from fairtrial.mining.history import Commit, MinedRepository
from fairtrial.mining.ranking import PatchMeasures, estimate_difficulty, measure_patch
from fairtrial.mining.results import MineOptions
from support.history import History
from support.mining import SHELL, add_to_stock, keys_of, mine, shell_project

TODAY = "2026-01-01T00:00:00+00:00"
MESSAGE = "Charge postage by weight and by zone, and refuse parcels which no carrier takes"


def measures_of(tmp_path, before, after):
    history = History(tmp_path / "shop")
    history.commit("Start", before)
    history.commit("Change", after)
    repository = MinedRepository(history.root, "")
    return measure_patch(repository.read_patch(next(repository.walk_commits())))


def test_only_logic_in_source_files_is_measured(tmp_path):
    before = {"a b.py": "x = 1\n\n\n\ny = 2\n", "notes.py": "", "CHANGES.md": ""}
    after = {
        "a b.py": "x = 3\n\n\n\ny = 2\nz = 4\n",
        "ä.py": "import os\nw = 5\n",
        "notes.py": "# a comment\n",
        "data.json": "{}\n",
        "CHANGES.md": "- Parcels weigh more\n",
        "tests/test_a.py": "def test_x():\n    assert x\ndef test_z():\n    assert z\n",
    }
    assert measures_of(tmp_path, before, after) == PatchMeasures(
        files=2, hunks=3, rewritten_hunks=1, lines=4, behaviours=2, changelog_words=2, has_inline_tests=False
    )


def test_tests_inside_a_rust_file_are_no_part_of_the_fix(tmp_path):
    code = "fn one() -> u8 {{ {} }}\n\nmod tests {{\n{}}}\n"
    after = code.format(1, "    #[test]\n    fn is_one() { assert_eq!(super::one(), 1) }\n")
    found = measures_of(tmp_path, {"src/lib.rs": code.format(0, "")}, {"src/lib.rs": after})
    assert (found.has_inline_tests, found.behaviours, found.hunks) == (True, 1, 1)


@pytest.mark.parametrize(
    "easier",
    [
        {"files": 1},
        {"hunks": 2},
        {"rewritten_hunks": 0},
        {"behaviours": 1},
        {"message": "Fix postage"},
        {"message": f"refactor: {MESSAGE}"},
        {"date": "2023-01-01T00:00:00+00:00"},
        {"lines": 900},
        {"behaviours": 80},
    ],
    ids=str,
)
def test_a_wide_recent_and_well_described_change_ranks_highest(easier):
    def difficulty(message=MESSAGE, date=TODAY, **changes):
        counts = {"files": 3, "hunks": 6, "rewritten_hunks": 3, "lines": 24, "behaviours": 4} | changes
        measures = PatchMeasures(**counts, changelog_words=0, has_inline_tests=False)
        return estimate_difficulty(Commit("0" * 40, (), date, message), measures, TODAY)

    assert difficulty(**easier) < difficulty()


def add_wide_change(history):
    files = {f"{name}.py": f"{name} = 1\n" for name in ("left", "right")}
    return history.commit("Wire both doors", files | {"tests/doors.sh": "test -f left.py && test -f right.py\n"})


def test_an_older_and_wider_commit_is_tried_first_unless_the_newest_is_asked_for(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ())
    wide, newest = add_wide_change(history), add_to_stock(history, "apple")
    (task,) = mine(lab, history, "--test-command", SHELL, "--limit", 1)["kept"]
    assert (task["commit"], keys_of(lab, task)["origin"]) == (wide, {"order": "difficulty", "rank": 1, "candidates": 2})
    (task,) = mine(lab, history, "--test-command", SHELL, "--limit", 1, "--order", "newest")["kept"]
    assert (task["commit"], keys_of(lab, task)["origin"]["order"]) == (newest, "newest")


def test_older_history_is_read_once_a_window_is_used_up(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_WINDOW_CANDIDATES", 2)
    history = shell_project(tmp_path / "shop", ["apple"])
    wide = add_wide_change(history)
    for name in ("shelf", "till"):
        history.commit(f"Tidy the {name} nicely", {f"{name}.txt": "tidy\n", f"tests/{name}.sh": "true\n"})
    found = mine_tasks(history.root, tmp_path / "tasks", MineOptions(limit=1, test_command=SHELL))
    assert [task.commit for task in found.kept] == [wide]
    assert [each.subject for each in found.rejected] == ["Tidy the till nicely", "Tidy the shelf nicely"]


def test_the_newest_commits_are_tried_when_the_hardest_cannot_be_run(lab, tmp_path):
    history = shell_project(tmp_path / "shop", ())
    for number in range(6):
        history.commit(f"Paint door number {number}", {f"d{number}.py": "x = 1\n", f"tests/d{number}.sh": "false\n"})
    history.commit("Move house", {"modern": ""})
    newest = add_to_stock(history, "apple")
    lab.write({"keys.toml": 'setup = "test -f modern"\nsetup_files = ["modern"]\n'})
    found = mine(lab, history, "--test-command", SHELL, "--task-defaults", "keys.toml", "--limit", 1)
    assert [task["commit"] for task in found["kept"]] == [newest]
    assert sum("set-up fails" in each["reason"] for each in found["rejected"]) == 5


@pytest.mark.parametrize(("subject", "line"), [("Order both doors again", "x = 1\n"), (MESSAGE, "x = 2\n")])
def test_a_copy_of_a_later_commit_makes_no_second_task(tmp_path, subject, line):
    history = shell_project(tmp_path / "shop", ())
    older = history.commit(subject, {"a.py": line, "tests/a.sh": "test -f a.py\n"})
    history.commit("Start again", {"a.py": None, "tests/a.sh": None})
    history.commit(MESSAGE, {"a.py": "x = 1\n", "tests/a.sh": "test -f a.py\n"})
    found = mine_tasks(history.root, tmp_path / "tasks", MineOptions(test_command=SHELL))
    assert len(found.kept) == 1
    assert "makes the same change" in next(each.reason for each in found.rejected if each.commit == older)


def test_a_commit_with_a_short_message_waits_until_no_better_one_is_left(tmp_path):
    history = shell_project(tmp_path / "shop", ["apple"])
    code = "".join(f"door{number} = {number}\n" for number in range(9))
    terse = history.commit("Number the doors", {"doors.py": code, "tests/doors.sh": "test -f doors.py\n"})
    one, two = (mine_tasks(history.root, tmp_path / "tasks", MineOptions(limit, "", SHELL)) for limit in (1, 2))
    assert "apple" in one.kept[0].name and "may be unfair" in one.rejected[0].reason
    assert (two.kept[0].commit, [flag.code for flag in two.kept[0].review]) == (terse, ["terse-instruction"])


@pytest.mark.parametrize(("branch", "changes"), [("5.x", ["Stock pears"]), ("5-pears", ["the merge"])])
def test_the_merge_of_a_release_branch_is_not_one_change(tmp_path, branch, changes):
    history = shell_project(tmp_path / "shop", ())
    history.git("switch", "-qc", branch)
    history.commit("Stock pears", {"pears.txt": ""})
    history.git("switch", "-q", "main")
    history.git("merge", "--no-ff", "--no-edit", branch)
    *commits, _ = MinedRepository(history.root, "").walk_commits()
    assert ["the merge" if commit.parents[1:] else commit.subject for commit in commits] == changes


@pytest.mark.parametrize("commits_on_main", [1, 11])
def test_what_a_long_branch_took_from_main_is_tried_once(tmp_path, commits_on_main):
    history = shell_project(tmp_path / "shop", ())
    history.git("branch", "topic")
    on_main = [history.commit(f"Main {number}", {"main.txt": str(number)}) for number in range(commits_on_main)]
    history.git("switch", "-q", "topic")
    on_topic = [history.commit(f"Topic {number}", {"topic.txt": str(number)}) for number in range(11)]
    history.git("merge", "--no-ff", "main", "-m", "Catch up with the others")
    history.git("switch", "-q", "main")
    history.git("merge", "--no-ff", "--no-edit", "topic")
    *commits, _ = MinedRepository(history.root, "").walk_commits()
    assert [commit.hash for commit in commits] == [*reversed(on_topic), *reversed(on_main)]
