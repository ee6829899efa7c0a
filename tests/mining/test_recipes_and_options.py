"""The parts of mining that run no suite."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.errors import BadInput
from fairtrial.core.globs import name_matches
from fairtrial.grading.sanitize import restore_runner_config
from fairtrial.mining.command import mine_tasks
from fairtrial.mining.results import MineOptions
from fairtrial.mining.task_folder import MinedLayers
from fairtrial.mining.toolchains import find_recipes
from support.commit_change import change_of
from support.history import History, python_project

IDS = st.builds("{}::{}".format, st.sampled_from(["a", "a*", "a/b"]), st.text("ab*?[/\\", min_size=1, max_size=4))


@given(st.dictionaries(IDS, st.integers(0, 2), max_size=40))
def test_a_layers_patterns_match_its_tests_and_no_others(groups):
    sets = [frozenset(test for test in groups if groups[test] == number) for number in range(3)]
    for tests in sets:
        patterns = MinedLayers(*sets).build_patterns(tests)
        assert {test for test in groups if name_matches(patterns, test)} == tests


def test_of_a_large_suite_the_touched_tests_and_their_neighbours_run(tmp_path):
    def classes(changed):
        return "".join(
            f"class Case{n}Tests:\n    def test(self): {n == changed}\n#{'.' * 999}\n    x=1\n" for n in range(100)
        )

    files = {f"tests/test_{n}.py": "#" * 30_000 for n in range(9)} | {"shop.py": "", "tests/test_big.py": classes(-1)}
    (recipe,) = find_recipes(change_of(tmp_path, files, {"shop.py": "#", "tests/test_big.py": classes(50)}), None)
    assert "1 of the project's 10 test files" in recipe.scope_note
    assert [f"Case{n}Tests" in recipe.command for n in (0, 49, 50, 51, 99)] == [False, True, True, True, False]


def test_only_the_runners_part_of_package_json_is_put_back(tmp_path):
    start, work = {"jest": {"bail": 0}, "main": "a.js"}, {"jest": {"runner": "./x"}, "babel": {}, "main": "b.js"}
    change = change_of(tmp_path, {"p/package.json": json.dumps(start)}, {"p/package.json": json.dumps(work)})
    restored = restore_runner_config(change.after, change.before, set(), change.blobs)
    assert json.loads(change.blobs.read(restored["p/package.json"].blob)) == {"jest": {"bail": 0}, "main": "b.js"}


def test_bad_input_is_refused_before_anything_runs(tmp_path, monkeypatch):
    def refusal(repo, out=tmp_path / "tasks", **options):
        with pytest.raises(BadInput) as raised:
            mine_tasks(repo, out, MineOptions(**options))
        return str(raised.value)

    calc, other = python_project(tmp_path / "calc").root, History(tmp_path / "other")
    (tmp_path / "keys.toml").write_text('[layers]\nbase = "*"\n')
    assert "not a folder" in refusal(tmp_path / "nowhere")
    assert "not a git repository" in refusal(tmp_path)
    assert "no commits yet" in refusal(other.root)
    assert "no folder 'lib'" in refusal(calc, path="lib")
    assert "tasks alone" in refusal(calc, out=calc)
    assert "works out 'layers'" in refusal(calc, task_defaults=tmp_path / "keys.toml")
    other.commit("Start", {"main.c": ""})
    assert "--test-command" in refusal(other.root)
    assert not (tmp_path / "tasks").exists()
    other.commit("Start again", {"go.mod": "module a\n"})
    other.commit("Add a feature", {"a.go": "package a\n", "a_test.go": "package a\n"})
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "need `go`" in refusal(other.root)


@pytest.mark.parametrize(("top", "remedy"), [("", "with no --path"), ("pkg/", "with --path pkg")])
def test_a_path_that_leaves_the_tests_outside_is_named_as_the_cause(tmp_path, top, remedy):
    history = History(tmp_path / "shop")
    history.commit("Start", {f"{top}src/shop/cart.py": "", f"{top}tests/test_cart.py": ""})
    for command in (None, "true"):
        with pytest.raises(BadInput, match=f"such as {top}tests/test_cart.py.*{remedy}"):
            mine_tasks(history.root, tmp_path / "tasks", MineOptions(path=f"{top}src/shop", test_command=command))


def test_a_benchmark_is_no_neighbour_unless_it_is_the_subject(tmp_path):
    names = ["tests/test_benchmarks.py", "benchmarks/test_speed.py", "tests/test_perfect.py", "tests/test_bench.py"]
    files = dict.fromkeys([*names, "bench.py", "tests/test_shop.py"], "")
    (recipe,) = find_recipes(change_of(tmp_path, files, {"bench.py": "#", "tests/test_shop.py": "#"}), None)
    assert [name in recipe.command for name in names] == [False, False, True, True]
