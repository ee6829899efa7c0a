"""Mining Python projects: what is read from their files, and real installs with uv, which need a package index."""

import json
import os
import subprocess
import sys
import threading
import tomllib
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fairtrial.mining.toolchains import find_recipes
from fairtrial.mining.toolchains.python_hooks import read_hooks
from fairtrial.mining.toolchains.python_manifests import PythonProject
from fairtrial.mining.toolchains.python_requirements import convert_poetry_range, read_locked_versions
from support.commit_change import change_of
from support.history import History
from support.lab import write_files

SHOP = '[project]\nname = "shop"\nversion = "1.2"\n'
HOOKS = """
repos:
  - repo: https://example.invalid/ruff
    rev: 0123abc  # frozen: v0.1.9
    hooks: [{id: ruff, args: [--fix, --select, "E,F"]}]
  - repo: https://example.invalid/other
    rev: v1.0
    hooks: [{id: other}]
"""


def recipes_of(tmp_path, files, test_command=None):
    return find_recipes(change_of(tmp_path, files, {"shop.py": "#", "tests/test_shop.py": "#"}), test_command)


def test_requirements_follow_includes_and_leave_out_the_project_itself(tmp_path):
    manifest = """
        [project]
        name = "My_Shop"
        dependencies = ["attrs>=23"]
        optional-dependencies = { fast = ["orjson"], docs = ["myst-parser"], lint = ["ruff"] }
        [dependency-groups]
        test = ["my-shop[fast]", { include-group = "fakes" }]
        fakes = ["freezegun", { include-group = "test" }]
        dev = ["bpython"]
    """
    files = {"pyproject.toml": manifest, "requirements-test.txt": "-r more.txt\r\n-e .\r\n", "more.txt": "six # old"}
    project = PythonProject(change_of(tmp_path, files), "")
    assert project.list_test_requirements() == ["attrs>=23", "freezegun", "orjson", "six"]
    assert project.list_tool_requirements() == ["bpython", "ruff"]


def test_poetrys_ranges_become_specifiers():
    ranges = ["^1.2.3", "^0.2", "~1.2.3", "1.4", ">=1, <2", "*", "^1 || ^2"]
    assert list(map(convert_poetry_range, ranges)) == [
        "<2,>=1.2.3",
        "<0.3,>=0.2",
        "<1.3,>=1.2.3",
        "==1.4",
        "<2,>=1",
        "",
        "",
    ]


def test_of_two_locked_versions_the_one_for_this_python_is_taken():
    packages = [
        {"name": "a", "version": "1", "python-versions": ">=3.8"},
        {"name": "a", "version": "2", "python-versions": ">=3.99"},
        {"name": "b", "version": "1", "markers": "python_version >= '3'"},
        {"name": "b", "version": "2", "markers": "python_version < '3'"},
    ]
    assert read_locked_versions({"package": packages}) == ["a==1", "b==1"]


def test_a_project_that_needs_no_package_has_no_setup(tmp_path):
    (bare,) = recipes_of(tmp_path, {})
    named, built = recipes_of(tmp_path, {"pyproject.toml": SHOP})
    assert bare.task_keys == named.task_keys == {"env": {"PYTHONPATH": "."}}
    assert "setup" in built.task_keys


def test_commits_that_differ_only_in_source_share_a_setup(tmp_path):
    files = {"pyproject.toml": SHOP + 'dependencies = ["six"]'}
    first, second = (recipes_of(tmp_path, files | {"src/shop/__init__.py": text})[0] for text in ("", "import six"))
    assert first.task_keys == second.task_keys
    assert first.task_keys["setup_files"] == []


def test_a_uv_lock_is_written_out_unless_it_holds_more_than_versions(tmp_path):
    lock = "[[package]]\nname = 'six'\nversion = '1.1'\nsource = {registry = 'https://pypi.org/simple'}\n"
    files = {"pyproject.toml": SHOP + 'dependencies = ["six>=1"]', "uv.lock": lock}
    plain = recipes_of(tmp_path, files)[0].task_keys
    assert "six==1.1" in plain["setup"]
    assert plain["setup_files"] == []
    overridden = recipes_of(tmp_path, files | {"uv.lock": lock + "[manifest]\noverrides = [{name = 'six'}]"})[0]
    assert "/uv.lock" in overridden.task_keys["setup_files"]


def test_a_test_command_keeps_the_install_of_a_project_with_no_pytest_files(tmp_path):
    change = change_of(tmp_path, {"requirements.txt": "six"}, {"shop.py": "#", "tests/run.sh": "true"})
    assert " six" in find_recipes(change, "sh tests/run.sh")[0].task_keys["setup"]


def test_addopts_that_choose_tests_are_kept_and_the_others_dropped(tmp_path):
    (recipe,) = recipes_of(
        tmp_path, {"pytest.ini": "[pytest]\naddopts = -x -m 'not slow' --cov --import-mode importlib"}
    )
    assert "addopts= -m 'not slow' --import-mode=importlib ./tests" in recipe.command


def test_of_many_changed_files_only_the_changed_tests_and_those_beside_them_run(tmp_path):
    def tests(changed):
        body = "".join(f"def test_{n:02}():\n    assert {n == changed}, '{'.' * 999}'\n" for n in range(30))
        return {f"tests/test_{name}.py": body for name in "abc"}

    (recipe,) = find_recipes(change_of(tmp_path, tests(None), tests(10)), None)
    assert [f"test_{n:02}" in recipe.command for n in (0, 9, 10, 11, 29)] == [False, True, True, True, False]


WORKFLOW = "jobs:\n  a:\n    steps:\n      - run: |\n          flake8 . --exit-zero\n          poetry run flake8 shop\n"


@pytest.mark.parametrize(
    ("files", "kind", "command"),
    [
        ({"Makefile": "SRC = a b\nfix:\n\t@uv run ruff check --fix $(SRC)\n"}, "lint", "ruff check --no-fix a b"),
        ({"Justfile": "tidy:\n  black .\n  isort -l 99\n"}, "format", "black --check . && isort --check-only -l 99 ."),
        ({"tox.ini": "[testenv:types]\ncommands = python -m mypy {posargs:shop}\n"}, "types", "mypy shop"),
        ({"pyproject.toml": "[tool.tox.env.types]\ncommands = [['mypy', 'a b']]"}, "types", "mypy 'a b'"),
        ({"pyproject.toml": "[tool.mypy]\nfiles = ['shop']"}, "types", "mypy"),
        ({"tox.ini": "[testenv]\ndeps =\n  mypy\ncommands = mypy -p shop\n"}, "types", "mypy -p shop"),
        ({".github/workflows/ci.yml": WORKFLOW}, "lint", "flake8 shop"),
        ({".pre-commit-config.yaml": HOOKS}, "lint", "ruff check --no-fix --force-exclude --select E,F ."),
    ],
)  # fmt: skip
def test_the_projects_own_commands_come_first_and_only_check(tmp_path, files, kind, command):
    assert recipes_of(tmp_path, files)[0].project_commands[0] == (kind, command)


def test_hooks_give_their_pinned_tools_and_say_which_cannot_run(tmp_path):
    hooks = read_hooks(change_of(tmp_path, {".pre-commit-config.yaml": HOOKS}))
    assert hooks.requirements == ["ruff==0.1.9"]
    names = [hook["name"] for hook in json.loads(hooks.offline_config)["repos"][0]["hooks"]]
    assert names == ["ruff", "other (not available offline)"]


@pytest.mark.parametrize(
    "text",
    [
        "[",
        "project = 1\ntool = []\npackage = [1]\ndependency-groups = {test = 1}",
        "[project]\nname = 'a'\nversion = '$(x)'\ndependencies = [1, {}, 'six; x']\n"
        "scripts = {a = 1, \"b'\" = \"c\\u0000\"}",
        "[tool.poetry]\nname = 'a'\ndependencies = {python = '^', a = 1, b = [{version = '~', extras = [1]}]}\n"
        "group = {a = 1}",
        "[[package]]\nname = 'a'\nversion = '1'\nmarkers = '('\nsource = {editable = '../..'}",
        "repos: [1, {hooks: [1, {id: ruff, args: 1}, {id: mypy, args: [[]]}]}]\njobs: {a: 1, b: {steps: [1]}}",
        "[pytest]\naddopts = '\n[testenv]\ndeps = -r tox.ini\ncommands = mypy '",
    ],
)  # fmt: skip
def test_malformed_files_still_give_a_valid_script(tmp_path, text):
    names = ["pyproject.toml", "setup.cfg", "tox.ini", ".pre-commit-config.yaml", ".github/workflows/a.yml"]
    for lock in ("uv.lock", "poetry.lock", "requirements-dev.txt"):
        recipe = recipes_of(tmp_path, dict.fromkeys([*names, lock], text) | {"requirements.txt": "six"})[0]
        assert subprocess.run(["sh", "-n", "-c", recipe.task_keys["setup"]]).returncode == 0


def mine_shop(lab, tmp_path, files, *options):
    """Mines a project whose one fix imports six and its own metadata. Returns task.toml."""
    history = History(tmp_path / "shop")
    source = "import importlib.metadata\n\nimport six\n\nversion = importlib.metadata.version('shop')\n\n\n"
    source += "def main():\n    print('shop', version, 'on six', six.__version__)\n"
    ignored = "__pycache__\n*.egg-info\n.tox\n"
    history.commit("Start", {"src/shop/__init__.py": source, ".gitignore": ignored} | files)
    test = "import shop\n\n\ndef test_two():\n    assert shop.two == 2\n"
    fix = {"src/shop/__init__.py": source + "\n\ntwo = 2\n", "tests/test_a.py": test}
    history.commit("Offer the second number as shop.two", fix)
    (task,) = lab.json("mine", history.root, "--out", "tasks", "--limit", 1, "--keep-unfair", *options)["kept"]
    keys = tomllib.loads((lab.root / "tasks" / task["name"] / "task.toml").read_text())
    assert keys["layers"] == {"primary": ["tests.test_a::test_two"]}
    return keys


def run_in_trial(lab, *commands):
    """Returns what the commands print in a trial. They must all pass, and leave the tree and the packages alone."""
    script = " && ".join([*commands, 'test -z "$(git status --short)"', "echo all passed"])
    (trial,) = lab.experiment({"only": f"({script}) 2>&1"}, design={"repeats": 1}).run()["trials"]
    printed = "".join(path.read_text() for path in (lab.record / "trials").rglob("*stdout*"))
    assert "all passed" in printed, printed
    assert not {"runner-config", "dependencies-left-out"} & {*trial["flags"]}
    return printed


@pytest.mark.slow
def test_with_no_lock_file_a_trial_has_the_versions_of_the_commits_date_and_its_tools(lab, tmp_path):
    manifest = SHOP + 'dependencies = ["six"]\nscripts = {shop = "shop:main"}\n'
    tox = "[testenv:lint]\ncommands = ruff check {posargs}\n[testenv:bad]\ncommands = false\n"
    files = {"pyproject.toml": manifest, ".pre-commit-config.yaml": HOOKS, "tox.ini": tox}
    assert "lint" in mine_shop(lab, tmp_path, files, "--checks")["checks"]
    commands = ["uv sync", "uv run shop", "ruff --version", "python -m pip install -e .", "shop"]
    printed = run_in_trial(lab, *commands, "tox -e lint -- src", "! tox -e bad", "pre-commit run --all-files")
    assert printed.count("shop 1.2 on six 1.16.0") == 2  # 1.17 came out after the commit
    assert "ruff 0.1.9" in printed
    assert "lint> ruff check src" in printed


@pytest.mark.slow
def test_poetry_lock_decides_the_versions(lab, tmp_path):
    manifest = "[tool.poetry]\nname = 'shop'\nversion = '1.2'\ndescription = ''\nauthors = []\n"
    manifest += "dependencies = {six = '^1.10'}\nscripts = {shop = 'shop:main'}\n"
    mine_shop(
        lab, tmp_path, {"pyproject.toml": manifest, "poetry.lock": "[[package]]\nname = 'six'\nversion = '1.15.0'"}
    )
    assert "on six 1.15.0" in run_in_trial(lab, "poetry install", "poetry run shop", "poetry --version")


@pytest.mark.slow
def test_uv_lock_decides_the_versions(lab, tmp_path):
    manifest = SHOP + 'requires-python = ">=3.11"\ndependencies = ["six"]\nscripts = {shop = "shop:main"}\n'
    write_files(tmp_path / "locking", {"pyproject.toml": manifest + "[tool.uv]\npackage = true\n"})
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "uv", "uv"], check=True)
    lock = [
        tmp_path / "uv/bin/uv",
        "lock",
        "--no-cache",
        "--python",
        sys.executable,
        "--upgrade-package",
        "six==1.14.0",
    ]
    subprocess.run(lock, cwd=tmp_path / "locking", check=True)
    mine_shop(lab, tmp_path, {path.name: path.read_text() for path in (tmp_path / "locking").iterdir()})
    assert "on six 1.14.0" in run_in_trial(lab, "uv sync --locked", "pip install -e .", "uv run --locked shop")


@pytest.mark.slow
def test_a_setup_py_is_installed_by_its_build_backend(lab, tmp_path):
    script = "import setuptools\nsetuptools.setup(name='shop', version='1', extras_require={'test': ['six']})\n"
    assert "setup_files" not in mine_shop(lab, tmp_path, {"setup.py": script})


@pytest.mark.slow
def test_an_index_with_no_upload_times_gives_todays_versions_and_a_note(tmp_path):
    (folder := tmp_path / "index/shop-parts").mkdir(parents=True)
    with zipfile.ZipFile(folder / "shop_parts-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shop_parts-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shop-parts\nVersion: 1\n")
        wheel.writestr("shop_parts-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("shop_parts-1.dist-info/RECORD", "")
    setup = recipes_of(tmp_path, {"requirements.txt": "shop-parts"})[0].task_keys["setup"]
    (work := tmp_path / "work").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = os.environ | {
            "HOME": str(work),
            "TMPDIR": str(work),
            "UV_INDEX": f"http://127.0.0.1:{server.server_port}",
        }
        env["PATH"] = f"{os.path.dirname(sys.executable)}:{os.defpath}"
        done = subprocess.run(setup, shell=True, cwd=work, env=env, capture_output=True, text=True)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    assert "no upload times" in (work / ".venv/setup-notes.txt").read_text()
    assert list(work.glob(".venv/lib/*/site-packages/shop_parts-1.dist-info"))
