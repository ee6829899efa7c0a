"""What an agent leaves behind is what the suite sees."""

import pytest

from support.lab import Lab, scores, trials_of

CHECKS = {
    "primary": "grep -qx right answer.txt",
    "empty": "test -f empty && ! test -s empty && test -d hollow",
    "binary": r"printf '\0\377\r\n' | cmp -s - data.bin",
    "executable": "test -x README.md",
    "non_ascii": "grep -q ü 'é 日本.txt'",
    "links": 'test "$(readlink link)" = answer.txt && test "$(readlink dangling)" = ../nowhere',
    "deletion": "! test -e old.txt",
    "no_caches": "! ls -d __pycache__ .venv env lib/node_modules target .git 2>/dev/null | grep -q .",
    "nested": "test -f lib/code.txt && ! test -e lib/.git",
    "protected": "grep -qx original checks/visible.txt && ! test -e checks/added.txt",
}
SUITE = "if test -e hang; then HANG='sleep 600'; fi\n{ echo '{'\n"
SUITE += "".join(f"{{ {check}; }} && n=1 || n=0; echo '\"{name}\":' $n,\n" for name, check in CHECKS.items())
SUITE += 'echo \'"last": 0}\'; } > "$FAIRTRIAL_RESULTS/metrics.json"\n$HANG\n'
SOLVE = "echo right > answer.txt"
COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.invalid commit -qm work"
ARMS = {
    "idle": "true",
    "odd": rf"""{SOLVE}; touch empty; mkdir hollow; printf '\0\377\r\n' > data.bin; chmod +x README.md
        echo ü > 'é 日本.txt'; ln -s answer.txt link; ln -s ../nowhere dangling; rm old.txt""",
    "caches": """mkdir -p __pycache__ .venv env lib/node_modules target
        touch __pycache__/a.pyc .venv/a env/pyvenv.cfg lib/node_modules/a target/CACHEDIR.TAG lib/code.txt""",
    "commits": f"{SOLVE} && git checkout -qb other && {COMMIT}",
    "deletes-git": f"{SOLVE} && rm -rf .git",
    "ignores": f"{SOLVE} && echo '*' > .gitignore",
    "nests": f"{SOLVE} && git init -q lib && cd lib && touch code.txt && {COMMIT}",
    "edits": "echo changed > checks/visible.txt",
    "swaps": "rm -r checks && ln -s /tmp checks",
    "adds": "touch checks/added.txt",
    "hangs": f"{SOLVE} && touch hang",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("work") / "experiment")
    lab.quick_task(suite={"command": 'sh "$FAIRTRIAL_TESTS/run.sh"', "protect": ["checks/**"], "timeout": "4s"})
    files = {"tests/run.sh": SUITE, "repo/old.txt": "old\n", "repo/checks/visible.txt": "original\n"}
    return lab.write({f"tasks/first/{name}": text for name, text in files.items()}).experiment(ARMS).run()


def flags(result, arm):
    return {flag for trial in trials_of(result, arm) for flag in trial["flags"]}


@pytest.mark.parametrize("metric", ["empty", "binary", "executable", "non_ascii", "links", "deletion"])
def test_every_kind_of_change_survives_into_grading(result, metric):
    assert (scores(result, "odd", metric), scores(result, "idle", metric)) == ([1, 1], [0, 0])


def test_caches_and_dependency_folders_stay_out(result):
    assert scores(result, "caches", "no_caches") == scores(result, "caches", "nested") == [1, 1]


@pytest.mark.parametrize("arm", ["commits", "deletes-git", "ignores", "nests"])
def test_work_counts_whatever_the_agent_did_to_git(result, arm):
    assert (scores(result, arm), flags(result, arm)) == ([1, 1], set())


def test_a_nested_repository_delivers_its_files(result):
    assert scores(result, "nests", "nested") == [1, 1]


def test_doing_nothing_scores_0(result):
    assert (scores(result, "idle"), flags(result, "idle")) == ([0, 0], {"no-change"})


@pytest.mark.parametrize(("arm", "expected"), [("edits", {"tampered"}), ("swaps", {"tampered"}), ("adds", set())])
def test_protected_files_are_restored(result, arm, expected):
    assert (scores(result, arm, "protected"), flags(result, arm)) == ([1, 1], expected)


def test_a_hang_scores_0_even_after_a_report_and_is_not_retried(result):
    assert (scores(result, "hangs"), flags(result, "hangs")) == ([0, 0], {"suite-timeout"})
    assert [trial["attempts"] for trial in trials_of(result, "hangs")] == [1, 1]
