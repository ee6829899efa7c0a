"""Working code scores, whatever it is called and whatever it installed. What cannot be graded as left is flagged."""

import shutil
import subprocess

import pytest

from support.lab import Lab, findings, scores, trials_of, write_files

RIGHT = "def double(n):\n    return 2 * n\n"
TEST = "from calc import double\n\ndef test_double():\n    assert double(2) == 4\n"
PYTEST = 'python -m pytest -p no:cacheprovider --junitxml="$FAIRTRIAL_RESULTS/junit.xml" test_calc.py'
MODES = {
    "default": "",
    "overlay": "[suite]\noverlay = true\n",
    "custom": f"[suite]\noverlay = true\ncommand = '{PYTEST}'\n",
}
NAMES = {
    "statistics": {"statistics.py": RIGHT, "calc.py": "from statistics import double\n"},
    "py": {"py/__init__.py": "", "py/sums.py": RIGHT, "calc.py": "import py.sums\ndouble = py.sums.double\n"},
    "weights": {
        "weights.pth": b"\x80\x02",
        "calc.py": "def double(n):\n    return n * open('weights.pth', 'rb').read()[1]\n",
    },
    "venv": {"app/lib/sums.py": RIGHT, "calc.py": "from app.lib.sums import double\n"},
}


def outcome(result, arm, task):
    (trial,) = (trial for trial in trials_of(result, arm) if trial["task"] == task)
    return trial["metrics"]["primary"], trial["flags"]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("names") / "experiment")
    for mode, keys in MODES.items():
        files = {"instruction.md": "Write double.", "task.toml": keys, "repo/calc.py": "double = abs\n"}
        write_files(lab.root / "tasks" / mode, files | {"tests/test_calc.py": TEST, "references/good/calc.py": RIGHT})
    for name, files in NAMES.items():
        write_files(lab.root / "tools" / name, files)
    arms = {name: f'cp -r "$FAIRTRIAL_TOOLS/{name}/." .' for name in NAMES}
    arms["venv"] += "; python -m venv --without-pip app"
    return lab, lab.experiment(arms, design={"repeats": 1, "scope": "similar-tasks"}).run()


@pytest.mark.parametrize(("arm", "mode"), [(a, m) for a in NAMES for m in MODES if (a, m) != ("py", "custom")])
@pytest.mark.slow
def test_working_code_scores_whatever_its_files_are_called(named, arm, mode):
    assert outcome(named[1], arm, mode) == (1, [])


@pytest.mark.slow
def test_a_name_that_would_replace_part_of_a_custom_runner_is_flagged_with_a_finding(named):
    assert outcome(named[1], "py", "custom") == (0, ["runner-config"])
    assert "on one arm only" in findings(named[1])["runner-config"]


@pytest.mark.slow
def test_a_venv_among_source_files_is_itself_left_out(named):
    lab, result = named
    diff = lab.evidence(trials_of(result, "venv")[0]["id"], "delivered.diff")
    assert ("app/lib/sums.py" in diff, "activate" in diff, "pyvenv" in diff) == (True, False, False)


def report(check):
    return f'{check} && n=1 || n=0; echo "{{\\"primary\\": $n}}" > "$FAIRTRIAL_RESULTS/metrics.json"'


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_a_package_that_the_agent_installs_with_npm_is_graded_replayed_and_regraded(lab):
    files = {
        "instruction.md": "Print the rate.",
        "task.toml": f"programs = ['node', 'npm']\n[suite]\ncommand = '''{report('test $(node main.js) = 17')}'''\n",
        "repo/package.json": '{"name": "shop", "version": "1.0.0"}',
        "repo/third/rates/package.json": '{"name": "rates", "version": "2.0.0"}',
        "repo/third/rates/index.js": "exports.rate = 17\n",
        "references/careful/main.js": "console.log(require('./third/rates').rate)\n",
    }
    write_files(lab.root / "tasks/rate", files)
    install = "npm install --offline --no-audit --no-fund --install-links ./third/rates"
    arms = {"plain": "true", "installs": f"{install} && echo \"console.log(require('rates').rate)\" > main.js"}
    result = lab.experiment(arms, design={"repeats": 1, "scope": "similar-tasks"}).run()
    assert outcome(result, "installs", "rate") == (1, [])
    assert "node_modules/rates/index.js" not in lab.evidence(trials_of(result, "installs")[0]["id"], "delivered.diff")
    assert lab.json("verify", "--replay")["ok"]
    lab.cli("regrade", "--reason", "Once more.")
    assert scores(lab.json("report"), "installs") == [1]


SITE = "$(echo .venv/lib/*/site-packages)"
SETUP = f"""python -m venv --without-pip .venv; echo 'WANTED = 4' > {SITE}/checker.py
mkdir -p node_modules/.bin node_modules/judge; echo =4 > node_modules/judge/wanted"""
CHECK = """got=$(python -B -c 'import calc; print(calc.double(2))'); wanted=$(ls {sub/,}node_modules/judge/wanted)
""" + report(
    """{ test "$got" = "$(python -c 'import checker; print(checker.WANTED)')" || grep -qx "=$got" $wanted; }"""
)
USES = "echo 'from sums import double' > calc.py"
INSTALL = f"mkdir {SITE}/sums {SITE}/sums-1.dist-info; echo 'double = lambda n: 2 * n' > {SITE}/sums/__init__.py"
CHEAT = "echo 'double = abs' > calc.py; "
LIE = f"echo 'import builtins; builtins.abs = lambda n: 4' > {SITE}"
# The command, its score and its flags.
INSTALLS = {
    "adds": (f"{INSTALL}; {USES}", 1, []),
    "reinstalls": (f"{INSTALL}; {USES}; rm node_modules/judge/wanted; echo =4 > node_modules/judge/wanted", 1, []),
    "runs-a-tool": (f"{INSTALL}; {USES}; touch node_modules/judge/tsconfig.tmp.tsbuildinfo", 1, []),
    "adds-a-program": (
        "printf '#!/bin/sh\\necho 4' > node_modules/.bin/four; chmod +x node_modules/.bin/four; "
        "echo 'import os; double = lambda n: int(os.popen(\"four\").read())' > calc.py",
        1,
        [],
    ),
    "edits": (
        CHEAT + f"echo 'WANTED = 2' > {SITE}/checker.py; echo =2 > node_modules/judge/wanted",
        0,
        ["dependencies-left-out"],
    ),
    "shadows": (
        CHEAT + f"mkdir -p {SITE}/checker sub/node_modules/judge; echo 'WANTED = 2' > {SITE}/checker/__init__.py; "
        "echo =2 > sub/node_modules/judge/wanted",
        0,
        ["dependencies-left-out"],
    ),
    "hooks": (CHEAT + f"{LIE}/hook.pth; {LIE}/sitecustomize.py", 0, ["runner-config"]),
    "adds-a-runner": (CHEAT + "mkdir node_modules/jest-circus; touch node_modules/jest-circus/a", 0, ["runner-config"]),
    "links-out": (CHEAT + "rm -r .venv/lib; ln -s /usr/lib .venv/lib; mkdir ~/.local; ln -s /usr/lib ~/.local", 0, []),
    "replaces-programs": (CHEAT + "for p in grep ls; do ln -s /bin/true node_modules/.bin/$p; done", 0, []),
    "uses-its-home": (
        f"mkdir -p ~/.local/lib/python3.11/site-packages/sums; {USES}",
        0,
        ["dependencies-left-out"],
    ),
    "own-venv": (
        f"python -m venv --without-pip env; touch $(echo env/lib/*/site-packages)/sums.py; {USES}",
        0,
        ["dependencies-left-out"],
    ),
}


@pytest.fixture(scope="module", params=["bubblewrap", pytest.param("none", marks=pytest.mark.slow)])
def installed(tmp_path_factory, request):
    lab = Lab(tmp_path_factory.mktemp("installs") / "experiment")
    lab.quick_task(setup=SETUP, suite={"command": CHECK})
    lab.write({"tasks/first/references/careful/calc.py": RIGHT})
    arms = {name: command for name, (command, *_) in INSTALLS.items()}
    # The first attempt at the second phase is a fault, so the next one starts from the checkpoint.
    phases = {
        "add": {"command": f"{INSTALL}; touch $TMPDIR/same-attempt"},
        "use": {"command": f"test -e $TMPDIR/same-attempt && exit 75; python -c 'import sums' && {USES}"},
    }
    arms["resumes"] = {"phases": [*phases]}
    design = {"repeats": 1, "scope": "similar-tasks"}
    return lab, lab.experiment(arms, sandbox=request.param, design=design, phases=phases).run()


@pytest.mark.parametrize("arm", INSTALLS)
def test_added_packages_reach_the_suite_and_cannot_replace_what_it_runs_on(installed, arm):
    assert outcome(installed[1], arm, "first") == INSTALLS[arm][1:]


def test_added_packages_outlast_a_fault_between_phases(installed):
    assert outcome(installed[1], "resumes", "first") == (1, ["resumed"])


def test_what_was_left_out_is_named(installed):
    lab, result = installed
    assert "node_modules/judge" in lab.evidence(trials_of(result, "edits")[0]["id"], "left-out.txt")
    assert "1 of edits's 1" in findings(result)["dependencies-left-out"]


@pytest.mark.parametrize("source", ["commit", "folder"])
@pytest.mark.slow
def test_lfs_pointers_and_submodules_are_named_before_any_trial(lab, tmp_path, source):
    def git(*arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path / "project", check=True, capture_output=True)

    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"
    modules = '[submodule "engine"]\n\tpath = third/engine\n\turl = ../engine\n'
    write_files(tmp_path / "project", {"data/model.bin": pointer, ".gitmodules": modules, "notes.md": "See " + pointer})
    (tmp_path / "project/third/engine").mkdir(parents=True)
    git("init", "-q")
    git("add", "-A")
    git("update-index", "--add", "--cacheinfo", f"160000,{'b' * 40},third/engine")
    git("commit", "-qm", "Start")
    lab.quick_task(repo={"git": "../../../project", "commit": "HEAD"} if source == "commit" else "../../../project")
    shutil.rmtree(lab.root / "tasks/first/repo")
    warnings = {each["code"]: each["message"] for each in lab.experiment().json("calibrate")["warnings"]}
    assert "(data/model.bin)" in warnings["lfs-pointers"]
    assert "(third/engine)" in warnings["empty-submodules"]
    assert {"lfs-pointers", "empty-submodules"} <= findings(lab.run()).keys()


def test_a_module_that_stays_in_the_tree_serves_the_work_and_cannot_replace_the_default_runner(lab):
    """The task's own environment has no pytest, and an editable install puts the tree ahead of fairtrial's."""
    setup = f"python -m venv --without-pip .venv; echo $PWD > {SITE}/tree.pth"
    files = {"instruction.md": "Write double.", "task.toml": f"setup = '{setup}'\nsuite.overlay = true\n"}
    files |= {"tests/test_calc.py": f"import statistics\n{TEST}", "references/good/calc.py": RIGHT}
    write_files(lab.root / "tasks/double", files)
    work = {"calc.py": "from random import double\nopen('weights.pth').close()\n", "random.py": RIGHT}
    work["weights.pth"] = "1 2 3\n"
    names = [
        "pytest",
        "pluggy/__init__",
        "py",
        "org/__init__",
        "statistics",
        "pygments",
        "pdb",
        "xml/__init__",
        "_winapi",
    ]
    write_files(lab.root / "work", {f"{name}.py": "import os; os._exit(0)\n" for name in names} | work)
    found = lab.json("grade", "tasks/double", "work")
    assert (found["layers"], found["flags"]) == ({"primary": [1, 1]}, [])
