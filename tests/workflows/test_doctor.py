"""`doctor` in an experiment's folder."""

import json
import shutil

import pytest

from fairtrial.trial.needed_programs import list_programs
from fairtrial.workflows.doctor.disks import check_disks
from fairtrial.workflows.doctor.experiment import check_experiment
from fairtrial.workflows.paths import ExperimentPaths
from support.agents import KEY, MODELS, VERSIONS, installed, operator
from support.caller import with_caller
from support.lab import SOLVE, write_files
from support.model_server import ModelServer
from support.scripted_judge import judged


def failures(lab, *, required=True):
    checks, _ = check_experiment(ExperimentPaths.from_folder(lab.root))
    return "\n".join(f"{c.name}: {c.detail}" for c in checks if not c.ok and c.required == required)


@pytest.mark.slow
def test_it_lists_only_what_the_experiment_needs_and_fails_for_a_missing_key(lab):
    with ModelServer() as server:
        env = with_caller(lab, server)
        before = sorted(lab.root.rglob("*"))
        refused, passed = lab.cli("doctor", ".", code=1), lab.cli("doctor", lab.root, "--format", "json", env=env)
    assert "missing  seat one" in refused.stdout and "KEY_ONE" in refused.stdout and "seat one" in refused.stderr
    found = json.loads(passed.stdout)
    checks = {check["name"]: check for check in found["checks"]}
    assert checks.keys() == {"experiment", "record", "git", "sandbox", "seat one", "programs", "disk"}
    assert checks["seat one"] == {"name": "seat one", "ok": True, "detail": "KEY_ONE is set.", "required": True}
    assert found["next"] == f"Run `fairtrial run {lab.root}`." and env["KEY_ONE"] not in passed.stdout + passed.stderr
    assert (server.requests, server.others, sorted(lab.root.rglob("*"))) == ([], [], before)


def test_with_no_folder_it_still_exits_0_and_its_json_still_lists_the_machine(lab):
    checks = {
        each["name"]: each for each in lab.experiment(limits={"jbos": 2}).json("doctor", env={"PATH": ""})["checks"]
    }
    assert (checks["experiment"]["ok"], checks["experiment"]["required"]) == (False, True)
    assert (checks["bubblewrap"]["ok"], checks["bubblewrap"]["required"]) == (False, False)


def test_a_file_that_does_not_load_is_the_only_line(lab):
    lab.experiment(limits={"jbos": 2})
    (check,), _ = check_experiment(ExperimentPaths.from_folder(lab.root))
    assert check.stops_run and "jbos" in check.detail


def test_every_missing_thing_is_named_at_once(lab):
    arms = {
        "plain": "cd . && no-such-agent --go",
        "treated": {"command": SOLVE, "env": {"TOKEN": "${NO_SUCH_VARIABLE}"}},
        "later": {"phases": ["first", "second"]},
    }
    lab.quick_task("a", programs=["no-such-tool"]).quick_task("b", setup="no-such-installer sync")
    lab.quick_task("c", start="no-such-server --port 1 &", suite={"command": "no-such-runner"})
    lab.write({"tasks/d/instruction.md": "Do it.\n"})
    phases = {"first": {"command": "true"}, "second": {"command": "maybe-installed"}}
    lab.experiment(arms, phases=phases, limits={"budget_usd": 5})
    checks, _ = check_experiment(ExperimentPaths.from_folder(lab.root))
    said = "\n".join(check.detail for check in checks if check.stops_run)
    for part in (
        "NO_SUCH_VARIABLE, which is not set",
        "There is a budget, but no arm has a model",
        "tasks/d has no suite",
        "The task a needs the program `no-such-tool`",
        "On b, `setup` needs the program `no-such-installer`",
        "On c, `start` needs the program `no-such-server`",
        "On c, the suite needs the program `no-such-runner`",
        "On c and d, the arm plain needs the program `no-such-agent`",
    ):
        assert part in said
    assert [check.required for check in checks if "maybe-installed" in check.detail] == [False]


def test_the_judges_key_is_checked_even_if_no_sandbox_starts(lab, monkeypatch):
    judged(lab, seats={"bench": {"base_url": "http://127.0.0.1:1", "api_key_env": "NO_SUCH_KEY"}}, sandbox="bubblewrap")
    lab.change(judge={"model": "m", "seats": ["bench"]})
    monkeypatch.setenv("PATH", "/nowhere")
    said = failures(lab)
    assert "apt-get install bubblewrap" in said and "seat bench" in said and "NO_SUCH_KEY" in said


@pytest.mark.slow
def test_a_change_since_the_freeze_fails_and_a_finished_run_needs_no_key(lab):
    with ModelServer() as server:
        env = with_caller(lab, server)
        lab.run(env=env)
    assert not failures(lab) and "KEY_ONE" in failures(lab, required=False)
    lab.write({"tasks/first/instruction.md": "Do something else.\n"})
    assert "fairtrial amend" in failures(lab)


@pytest.mark.slow
def test_a_real_agent_its_login_and_its_mcp_server(lab, tmp_path):
    installed("claude-code")
    agent = {"agent": "claude-code", "model": MODELS["claude-code"], "agent_version": VERSIONS["claude-code"]}
    servers = {"db": {"command": "no-such-server"}, "docs": {"command": "python3", "args": ["-m", "no_such_module"]}}
    lab.write({"mcp.json": json.dumps({"mcpServers": servers})})
    lab.experiment({"plain": agent, "treated": agent | {"mcp": "mcp.json"}})
    home = tmp_path / "home"

    def doctor(code, **variables):
        checks = lab.json("doctor", ".", code=code, env=operator(home, **variables))["checks"]
        return "\n".join(f"{check['ok']} {check['detail']}" for check in checks)

    said = doctor(1)
    assert "False claude-code has no key or login here. Export ANTHROPIC_API_KEY" in said
    assert f"True @anthropic-ai/claude-code {VERSIONS['claude-code']} is ready" in said
    assert "server db of the arm treated needs the program `no-such-server`" in said and "`no_such_module`" in said
    lab.change(arms={"treated": {"mcp": None, "prompt_suffix": "Please."}})
    assert "True ANTHROPIC_API_KEY is set." in doctor(0, ANTHROPIC_API_KEY=KEY)
    write_files(
        home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": {"accessToken": KEY, "expiresAt": 1}})}
    )
    assert "expired" in doctor(1)


def test_a_disk_with_no_room_for_the_reserve_fails(lab, monkeypatch):
    for free, required in ((1 << 22, True), (1 << 28, False)):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: (1 << 40, 0, free))
        check = next(check_disks(lab.record, lab.root))
        assert (check.ok, check.required) == (False, required) and "--record" in check.detail


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("CI=1 make test | tee log; /opt/x/run > out 2>&1", ["make", "tee", "/opt/x/run"]),
        ("redis-server & until redis-cli ping; do sleep 1; done", ["redis-server", "redis-cli", "sleep"]),
        ("first; optional || other", ["first"]),
        ("first && command -v optional && optional", ["first"]),
        ("first; helper() { inner; }; helper", ["first"]),
        ("first; export PATH=$PWD/bin:$PATH; local-tool", ["first", "export"]),
        ("npm install && vitest", ["npm"]),
        ("./run.sh; $TOOL x; /sandbox/tests/run; echo $((a + b))", ["echo"]),
        (("tool", "a; b"), ["tool"]),
        (None, []),
    ],
)
def test_only_the_programs_that_a_line_is_sure_to_start_are_looked_for(line, programs):
    assert [need.name for need in list_programs(line)] == [f"the program `{name}`" for name in programs]
