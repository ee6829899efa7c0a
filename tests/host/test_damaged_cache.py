"""Whatever happens to the cache, a run ends with the scores of a clean one."""

import glob
import json
import shutil

import pytest

from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap
from support.agents import KEY, MODELS, VERSIONS, installed, operator
from support.lab import findings, scores, trials_of, wait_until
from support.model_server import ModelServer, Say, Shell

SETUP = "mkdir -p node_modules/lib; echo right > node_modules/lib/answer; echo right > node_modules/lib/expected"
SUITE = 'cmp answer.txt node_modules/lib/expected && n=1 || n=0; echo "{\\"primary\\": $n}" > $FAIRTRIAL_RESULTS/metrics.json'  # noqa: E501
COPY = "cp node_modules/lib/answer answer.txt"


@pytest.fixture
def cache(tmp_path_factory, tmp_path, monkeypatch):
    """Each test builds its own dependencies, but the sandbox's Python is built once."""
    shared = tmp_path_factory.getbasetemp() / "python"
    shared.mkdir(exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/python").symlink_to(shared)
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def built(cache, name):
    (path,) = cache.glob(f"dependencies/*/{name}")
    return path


def as_released(cache):
    """The release kept no list of what it had built."""
    note = built(cache, "build.json")
    note.write_text(
        json.dumps({key: json.loads(note.read_text())[key] for key in ("build", "added", "in", "relocate")})
    )
    (note.parent / "inventory.json").unlink(missing_ok=True)


DAMAGE = {
    "a file is lost": lambda cache: built(cache, "work/node_modules/lib/expected").unlink(),
    "a file is changed": lambda cache: built(cache, "work/node_modules/lib/answer").write_text("wrong\n"),
    "the note is cut short": lambda cache: built(cache, "build.json").write_text("{"),
    "an older build lost a file": lambda cache: (as_released(cache), DAMAGE["a file is lost"](cache)),
    "all is lost": shutil.rmtree,
}


@pytest.mark.parametrize(
    "damage", ["a file is lost", *slow("a file is changed", "the note is cut short", "an older build lost a file")]
)
def test_dependencies_that_are_damaged_between_runs_are_built_again(lab, cache, damage):
    lab.quick_task(setup=SETUP, suite={"command": SUITE}).experiment({"plain": "echo > answer.txt", "treated": COPY})
    lab.cli("freeze")
    DAMAGE[damage](cache)
    result = lab.run()
    assert (scores(result, "plain"), scores(result, "treated")) == ([0, 0], [1, 1])
    assert "first" in findings(result)["rebuilt"]


@pytest.mark.slow
def test_a_cache_that_was_only_copied_or_is_from_the_release_is_not_built_again(lab, cache):
    lab.quick_task(setup=SETUP, suite={"command": SUITE}).experiment({"plain": "true", "treated": COPY})
    lab.cli("freeze")
    (cache / "dependencies").rename(cache / "before")
    shutil.copytree(cache / "before", cache / "dependencies", copy_function=shutil.copy)
    lab.run("--trials", 2, code=3)
    as_released(cache)
    assert "rebuilt" not in findings(lab.run())
    assert lab.json("verify", "--replay")["ok"]


@pytest.mark.slow
def test_a_replay_does_not_grade_on_damaged_dependencies_or_build_unasked(lab, cache):
    lab.quick_task(setup=SETUP, suite={"command": SUITE}).experiment({"plain": "true", "treated": COPY}).run()
    DAMAGE["a file is lost"](cache)
    assert "add: --build" in lab.cli("verify", "--replay", code=2).stderr
    assert lab.json("verify", "--replay", "--build")["ok"]


@pytest.mark.parametrize("damage", ["a file is changed", "all is lost"])
@pytest.mark.slow
def test_work_that_was_done_on_a_damaged_cache_is_never_checkpointed(lab, cache, tmp_path, damage):
    if not Bubblewrap(tmp_path, ()).has_overlays:
        pytest.skip("without overlays, a phase has its own copy of the dependencies")
    for name in ("signal", "scratch"):
        (tmp_path / name).mkdir()
    wait = f"touch /tmp/waiting; until test -e {tmp_path}/signal/go; do sleep 0.05; done"
    phases = {"copy": {"command": f"{wait}; {COPY}"}, "rest": {"command": "true"}}
    arms = {"plain": "echo > answer.txt", "treated": {"phases": [*phases], "mounts": [str(tmp_path / "signal")]}}
    lab.quick_task(setup=SETUP, suite={"command": SUITE}).experiment(
        arms, sandbox="bubblewrap", limits={"jobs": 4}, phases=phases
    )
    with lab.start("run", "--format", "json", env={"TMPDIR": str(tmp_path / "scratch")}) as process:
        try:
            wait_until(lambda: len(lab.ledger("end")) == 2)
            wait_until(lambda: len(glob.glob(f"{tmp_path}/scratch/*/*/*/tmp/waiting")) == 2)
            DAMAGE[damage](cache)
        finally:
            (tmp_path / "signal/go").touch()
        stdout, stderr = process.communicate(timeout=600)
    # Without the sandbox's own Python the run stops, and the same command resumes it.
    assert process.returncode == (3 if damage == "all is lost" else 0), stderr
    result = lab.run() if process.returncode else json.loads(stdout)
    assert (scores(result, "plain"), scores(result, "treated")) == ([0, 0], [1, 1])
    flags = [] if process.returncode else ["rebuilt"]  # the flag is for a build in the middle of a run
    assert [(t["attempts"], t["flags"]) for t in trials_of(result, "treated")] == [(2, flags)] * 2
    assert "first" in findings(result)["rebuilt"]
    assert lab.json("verify", "--replay")["ok"]


@pytest.mark.slow
def test_the_sandboxes_own_python_heals_too(lab, cache):
    (cache / "python").unlink()
    suite = (
        'python -c "import iniconfig.exceptions" && grep -qx right answer.txt && n=1 || n=0; ' + SUITE.split("; ")[1]
    )
    lab.quick_task(suite={"command": suite}).experiment().cli("freeze")
    (lost,) = cache.glob("python/**/iniconfig/exceptions.py")
    lost.unlink()
    assert scores(lab.run(), "treated") == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["dependencies/*/work/node_modules/lib/answer", "agents/*/package.json"])
def test_a_real_agents_phase_is_run_again_if_the_cache_loses_a_file_under_it(lab, tmp_path, request, lost):
    copy = installed("claude-code").folders[0]
    cache = request.getfixturevalue("cache")
    shutil.copytree(copy, cache / "agents" / copy.name, symlinks=True)
    removed = []

    def script(seen):
        if not seen.has_tools or "answer.txt" not in seen.text or seen.turn:
            return Say("Done.")
        if not removed:
            (path,) = cache.glob(lost)
            path.unlink()
            removed.append(path)
        return Shell(COPY)

    with ModelServer(script) as server:
        arm = {"agent": "claude-code", "agent_version": VERSIONS["claude-code"], "model": MODELS["claude-code"]}
        lab.quick_task(setup=SETUP, suite={"command": SUITE}).experiment(
            {"plain": "true", "real": arm | {"seats": ["work"]}},
            seats={"work": {"base_url": server.url, "api_key_env": "WORK_KEY"}},
            limits={"jobs": 1},
        )
        result = lab.run(env=operator(tmp_path / "home", WORK_KEY=KEY))
    assert scores(result, "real") == [1, 1]
    assert removed[0].exists()
    assert lab.json("verify", "--replay")["ok"]
