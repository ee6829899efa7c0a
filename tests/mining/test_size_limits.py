"""Mining, at and just past each limit's real value."""

import pytest

from fairtrial.mining.history import Commit, MinedRepository, reject_unsuitable_commit
from fairtrial.mining.results import CommitRejectedError
from fairtrial.mining.toolchains import find_recipes
from support.commit_change import change_of
from support.history import History

pytestmark = pytest.mark.usefixtures("caps")
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("lines", "most"),
    [
        (lambda count: {f"{number}.py": 1 for number in range(count)}, 20),
        (lambda count: {"a.py": count}, 1000),
        (lambda count: {"a.py": 1} | {f"{number}.md": 1 for number in range(count - 2)}, 200),
    ],
    ids=["sources", "lines", "files"],
)
def test_a_commit_past_a_size_limit_is_rejected(lines, most):
    commit, test = Commit("0" * 40, (), "", "Fix it"), {"tests/test_a.py": 1}
    reject_unsuitable_commit(commit, lines(most) | test, "")
    with pytest.raises(CommitRejectedError, match="too large"):
        reject_unsuitable_commit(commit, lines(most + 1) | test, "")


@slow
@pytest.mark.parametrize(("commits", "changes"), [(10, 1), (11, 11)])
def test_a_merged_branch_is_one_change_up_to_ten_commits(tmp_path, commits, changes):
    history = History(tmp_path / "repo")
    start = history.commit("Start", {"a": "a"})
    history.git("switch", "--create", "topic")
    for number in range(commits):
        history.commit(f"Step {number}", {"a": str(number)})
    history.git("switch", "main")
    history.git("merge", "--no-ff", "--no-edit", "topic")
    assert sum(commit.hash != start for commit in MinedRepository(history.root, "").walk_commits()) == changes


JEST = {"package.json": '{"devDependencies": {"jest": "29"}}', "shop.js": ""}
SUITES = {
    "pytest-files": ({"shop.py": ""}, "tests/test_{}.py", 7, 1, 6),
    "pytest-bytes": ({"shop.py": ""}, "tests/test_{}.py", 6, 10_000, 5),
    "jest-files": (JEST, "tests/{}.test.js", 4, 1, 3),
    "jest-bytes": (JEST, "tests/{}.test.js", 3, 20_000, 2),
    "go": ({"go.mod": "module shop\n", "shop.go": ""}, "p{}/a_test.go", 4, 1, 3),
}


@pytest.mark.parametrize("name", SUITES)
def test_a_mined_suite_stops_at_its_limit_on_files_or_bytes(tmp_path, name):
    project, path, count, size, run = SUITES[name]
    files = project | {path.format(number): " " * size for number in range(count)}
    recipe, *_ = find_recipes(change_of(tmp_path, files, {path.format(0): "\n" * size}), None)
    assert f"{run} of the project's {count} " in recipe.scope_note


@pytest.mark.parametrize(("size", "narrowed"), [(80_000, False), (80_001, True)])
def test_only_part_of_a_test_file_past_the_size_limit_is_run(tmp_path, size, narrowed):
    files = {"shop.py": "", "tests/test_big.py": ""}
    (recipe,) = find_recipes(
        change_of(tmp_path, files, {"tests/test_big.py": "def test_a(): pass\n".ljust(size, "#")}), None
    )
    assert ("it runs a part" in recipe.scope_note) == narrowed
