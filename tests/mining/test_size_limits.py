"""Mining, the judge's view, code measures and the terminal, at and just past each limit's real value."""

import json
import sys
from collections import deque

import pytest
from judge.test_answers import shown
from mining.test_recipes_and_options import change_of

import fairtrial
from fairtrial.core.limits import MB
from fairtrial.grading.code_measures import measure_changed_code
from fairtrial.judge.view import Blinding, build_judge_view
from fairtrial.leakcheck import parser_pool
from fairtrial.mining.history import Commit, MinedRepository, reject_unsuitable_commit
from fairtrial.mining.results import CommitRejectedError
from fairtrial.mining.toolchains import find_recipes
from fairtrial.model.experiment import Task
from fairtrial.terminal import Terminal
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from support.history import History

pytestmark = pytest.mark.usefixtures("caps")
slow = pytest.mark.slow


def tree_of(files, blobs):
    return {path: tree.TreeEntry("file", blobs.put(text.encode())) for path, text in files.items()}


@pytest.mark.parametrize(
    ("lines", "most"),
    [
        (lambda count: {f"{number}.py": 1 for number in range(count)}, 20),
        (lambda count: {"a.py": count}, 1000),
        (lambda count: {"a.py": 1} | {f"{number}.md": 1 for number in range(count - 2)}, 200),
    ],
    ids=["sources", "lines", "files"],
)
def test_a_commit_to_mine(lines, most):
    commit, test = Commit("0" * 40, (), "", "Fix it"), {"tests/test_a.py": 1}
    reject_unsuitable_commit(commit, lines(most) | test, "")
    with pytest.raises(CommitRejectedError, match="too large"):
        reject_unsuitable_commit(commit, lines(most + 1) | test, "")


@slow
@pytest.mark.parametrize(("commits", "changes"), [(10, 1), (11, 11)])
def test_a_merged_branch(tmp_path, commits, changes):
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
    "pytest-files": ({"shop.py": ""}, "tests/test_{}.py", 21, 1, 20),
    "pytest-bytes": ({"shop.py": ""}, "tests/test_{}.py", 11, 10_000, 10),
    "jest-files": (JEST, "tests/{}.test.js", 4, 1, 3),
    "jest-bytes": (JEST, "tests/{}.test.js", 3, 20_000, 2),
    "go": ({"go.mod": "module shop\n", "shop.go": ""}, "p{}/a_test.go", 4, 1, 3),
}


@pytest.mark.parametrize("name", SUITES)
def test_a_mined_suite(tmp_path, name):
    project, path, count, size, run = SUITES[name]
    files = project | {path.format(number): " " * size for number in range(count)}
    recipe, *_ = find_recipes(change_of(tmp_path, files, {path.format(0): "\n" * size}), None)
    assert f"{run} of the project's {count} " in recipe.scope_note


def test_what_a_judge_is_shown(tmp_path):
    def text(size):
        return (("x" * 999 + "\n") * 301)[:size]

    assert [shown(tmp_path, {"a": text(size)}).cut for size in (300_000, 300_001)] == [False, True]
    assert [shown(tmp_path, {"a": "x" * size}).cut for size in (1000, 1001)] == [False, True]
    blobs = BlobStore(tmp_path)
    repo = tree_of({"past": text(40_001), "within": text(40_000)}, blobs)
    task = Task(name="t", folder="t", instruction=blobs.put(b"Do it."), repo=tree.store_tree(repo, blobs))
    assert list(build_judge_view(task, repo, repo, Blinding(), blobs).files) == ["within"]


@slow
@pytest.mark.parametrize(
    ("sizes", "lines"),
    [([10**6], 1), ([10**6 + 1], None), ([10**6] * 16, 16), ([10**6] * 16 + [1], None)],
    ids=["file", "past-file", "all", "past-all"],
)
def test_source_to_measure(tmp_path, sizes, lines):
    blobs = BlobStore(tmp_path)
    found = measure_changed_code({}, tree_of({f"{n}.sh": "#" * size for n, size in enumerate(sizes)}, blobs), (), blobs)
    assert (found["code.files"], found["code.lines"]) == (len(sizes), lines)


@slow
def test_source_that_takes_over_a_minute_to_parse(tmp_path, monkeypatch):
    stall = "import ast, time\nparse = ast.parse\nast.parse = lambda text: time.sleep(62) or parse(text)\n"
    (tmp_path / "sitecustomize.py").write_text(stall)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(parser_pool, "_idle_parsers", deque())
    blobs = BlobStore(tmp_path)
    found = measure_changed_code({}, tree_of({"a.py": "def f(): pass\n"}, blobs), (), blobs)
    assert {name for name, value in found.items() if value is not None} == {"code.files", "code.lines"}


@slow
def test_a_terminals_recording(tmp_path):
    program = f"print('\\r' * {MB}, 'the end')"  # JSON spells each in two bytes
    with Terminal([sys.executable, "-c", program], columns=20, rows=10) as terminal:
        assert terminal.wait(timeout=60) == 0 and "the end" in terminal.screen.text
        terminal.save(tmp_path / "a.cast")
    saved = (tmp_path / "a.cast").read_text()
    assert 2 * MB - 200_000 < len(saved) <= 2 * MB and "the end" not in saved
    assert all(map(json.loads, saved.splitlines()))


@slow
def test_the_row_of_a_header_and_the_pairs_of_columns(tmp_path):
    pairs = "".join(f",p{number}_passed,p{number}_total" for number in range(21))
    rows = f"arm,score{pairs}\na,0{',1,2' * 21}\nb,1{',1,2' * 21}\n"
    (path := tmp_path / "t.csv").write_text("A title\n" * 49 + rows)
    metrics = fairtrial.analyze(path, metric="score", control="a").trials[0].metrics
    assert metrics.keys() == {"score", *(f"p{number}" for number in range(20))}
    path.write_text("A title\n" * 50 + rows)
    with pytest.raises(fairtrial.FairtrialError, match="column"):
        fairtrial.analyze(path, metric="score", control="a")


@pytest.mark.parametrize(("size", "narrowed"), [(80_000, False), (80_001, True)])
def test_a_large_file_of_a_mined_suite(tmp_path, size, narrowed):
    files = {"shop.py": "", "tests/test_big.py": ""}
    (recipe,) = find_recipes(
        change_of(tmp_path, files, {"tests/test_big.py": "def test_a(): pass\n".ljust(size, "#")}), None
    )
    assert ("it runs a part" in recipe.scope_note) == narrowed
