"""What the trials of an ablation are given, in real runs."""

import errno
import json
import os
import time

import pytest

import fairtrial
from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from fairtrial.record.folder import Record
from fairtrial.trial import attempt, phase
from support.ablation import (
    FRONT_MATTER,
    OBEY,
    SECTIONS,
    WHOLE,
    ablation,
    expected_file,
    graded,
    sections_in,
)
from support.agents import KEY, WITH_SKILLS, operator
from support.cluster import Cluster
from support.forger import data_of, lines_of, problems, rewrite
from support.lab import SOLVE
from support.model_server import ModelServer, Say, Shell, Use
from support.scripted_judge import RUBRIC, program

ONE_BLOCK = {"repeats": 1, "scope": "similar-tasks"}  # half-a and half-b each have some sections
LOOK_EVERYWHERE = (
    "cat AGENTS.md; echo @@; git status --short; git diff HEAD; echo @@; git log --format=%s; echo @@; "
    "git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'; grep -rh --exclude-dir=.git . .; "
    "git reset -q --hard; git clean -qfdx; "
)


@pytest.mark.parametrize("large_tree_files", [1000, 0], ids=["copied", "overlay"])
def test_each_trial_has_its_own_sections_and_cannot_find_the_others(lab, monkeypatch, large_tree_files):
    monkeypatch.setattr("fairtrial.host.host.LARGE_TREE_FILES", large_tree_files)
    lab.quick_task().write({"tasks/first/repo/AGENTS.md": WHOLE, "tasks/first/repo/docs/rules.md": WHOLE + "More.\n"})
    fairtrial.run(ablation(lab, f"{LOOK_EVERYWHERE}{OBEY}; git add -A; git commit -qm Mine").root)
    for trial, outcome in graded(lab):
        file, status, log, everything = lab.evidence(trial.id, "1-main.stdout.txt").split("@@\n")
        assert (file, status, log) == (expected_file(trial), "", "Initial commit\n")
        assert sections_in(everything) == trial.sections
        assert (outcome.metrics["primary"], outcome.phases[0].changed) == (1 in trial.sections, 1)
        assert lab.evidence(trial.id, "sections.md") == file
        assert "AGENTS.md" not in lab.evidence(trial.id, "delivered.diff")
        assert "Mine" in lab.evidence(trial.id, "commits.txt") and "Initial" not in lab.evidence(
            trial.id, "commits.txt"
        )
    assert problems(lab.root, replay_in="auto") == ""


def test_the_sections_are_recorded_however_long_ago_they_were_written(lab, monkeypatch):
    def commit_slowly(*given, real=phase.amend_initial_commit):
        real(*given)
        time.sleep(0.1)  # past the clock's tick, after which a snapshot trusts a file's times

    monkeypatch.setattr(phase, "amend_initial_commit", commit_slowly)
    fairtrial.run(ablation(lab, design=ONE_BLOCK).root)
    assert problems(lab.root) == ""


def test_a_resumed_attempt_has_the_same_sections_after_set_up(lab, monkeypatch):
    phases = {"plan": {"command": "echo 1 > plan.txt"}, "build": {"command": "cat AGENTS.md plan.txt made.txt"}}
    runs = {"phases": ["plan", "build"], "setup": "echo 2 > made.txt"}
    run_phase, failed = attempt.run_phase, set()

    def fail_once(phase, prompt, workspace, *rest):
        if phase.name == "build" and workspace.spec.seed not in failed:
            failed.add(workspace.spec.seed)
            raise OSError(errno.EIO, "the disk hiccuped")
        return run_phase(phase, prompt, workspace, *rest)

    monkeypatch.setattr(attempt, "run_phase", fail_once)
    fairtrial.run(ablation(lab, runs, phases=phases, design=ONE_BLOCK).root)
    for trial, outcome in graded(lab):
        assert lab.evidence(trial.id, "2-build.stdout.txt", 2) == expected_file(trial) + "1\n2\n"
        assert ("resumed" in outcome.flags, [phase.changed for phase in outcome.phases]) == (True, [1, 0])
    assert problems(lab.root) == ""


def test_the_judge_never_sees_the_file_even_if_the_agent_edits_it(lab):
    judge = program("print(prompt, file=sys.stderr); print(answer(prompt))")
    lab.quick_task().write({"rubric.toml": RUBRIC, "tools/judge": judge})
    lab.write(
        {"tasks/first/references/careful/AGENTS.md": "careful\n", "tasks/first/references/careful/a.py": "careful"}
    )
    ablation(lab, f"echo More >> AGENTS.md; {SOLVE}", judge={"command": "judge", "repeats": 1}, design=ONE_BLOCK)
    fairtrial.run(lab.root)
    for trial, _ in graded(lab):
        shown = "".join(path.read_text() for path in (lab.record / "trials" / trial.id).glob("*/judge*"))
        assert "answer.txt" in shown and "AGENTS.md" not in shown


@pytest.mark.slow
def test_a_regrade_and_an_export_keep_the_trials_and_a_new_file_or_seed_does_not(lab, tmp_path):
    fairtrial.run(ablation(lab, design=ONE_BLOCK).root)
    lab.cli("export", "--out", tmp_path / "out.zip", "--withhold", "source,transcripts")
    assert lab.json("verify", tmp_path / "out.zip")["checked"]["trials' sections"] == 2
    lab.write({"treatment/AGENTS.md": WHOLE.replace("heron", "egret")})
    assert "the ablated file changed too" in lab.cli("regrade", "--reason", "Birds.", code=1).stderr
    lab.write({"treatment/AGENTS.md": WHOLE}).cli("regrade", "--reason", "Again.")
    assert [outcome.metrics["primary"] for _, outcome in graded(lab)] == [1 in t.sections for t, _ in graded(lab)]
    lab.write({"treatment/AGENTS.md": WHOLE.replace("heron", "egret")}).cli("amend", "--reason", "Birds.")
    fairtrial.run(lab.root)
    lab.change(design={"seed": 2}).cli("amend", "--reason", "Other coins.")
    assert [len(amendment.set_aside) for _, amendment in Record(lab.record).history.amendments] == [0, 2, 2]
    assert problems(lab.root) == ""


def test_verify_holds_the_sections_to_the_file_and_each_trial_to_its_coins(lab):
    fairtrial.run(ablation(lab, design=ONE_BLOCK).root)
    lines = lines_of(lab)
    one, other = (data_of(lines, "end", f"first.1.{arm}")["outcome"] for arm in ("half-a", "half-b"))
    one["prepared"], other["prepared"] = other["prepared"], one["prepared"]
    rewrite(lab, lines)
    assert "first.1.half-a was not given the sections that its coins chose" in problems(lab.root)
    first, second, _ = data_of(lines, "freeze")["registration"]["experiment"]["ablation"]["sections"]
    first["name"], second["name"] = second["name"], first["name"]
    rewrite(lab, lines)
    assert "the stored design's ablation.sections" in problems(lab.root)


@pytest.mark.slow
def test_a_worker_that_cannot_see_the_folder_gives_the_same_sections(lab, tmp_path):
    ablation(lab, "cat AGENTS.md")
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(1, [lab.root])
        lab.cli("run", "--cluster", cluster.address)
    for trial, _ in graded(lab):
        assert lab.evidence(trial.id, "1-main.stdout.txt") == expected_file(trial)
    assert problems(lab.root, replay_in="auto") == ""


@pytest.fixture
def run_agent(lab, tmp_path):
    """Run one block under a real agent. Each trial's model replies with the sections that its requests held."""

    def run_agent(name, steps=(), args=(), code=0, **keys):
        version, model = WITH_SKILLS[name]
        install_on_host(AGENTS[name], (), version, os.environ, print)

        def script(seen):
            return [*steps, Say(f"I saw {sections_in(json.dumps(seen.body))}.")][min(seen.turn, len(steps))]

        with ModelServer(script) as server:
            runs = {"agent": name, "agent_version": version, "model": model, "args": list(args)}
            ablation(lab, runs | {"base_url": server.url, "api_key_env": "LAB_KEY"}, design=ONE_BLOCK, **keys)
            return lab.cli("run", code=code, env=operator(tmp_path / "home", LAB_KEY=KEY))

    return run_agent


def assert_delivered(lab):
    for trial, outcome in graded(lab):
        assert f"I saw {trial.sections}." in lab.evidence(trial.id, "reply.md")
        assert outcome.flags == ("no-change",), outcome.phases[0].audit


@pytest.mark.parametrize(
    "name", [name if name == "claude-code" else pytest.param(name, marks=pytest.mark.slow) for name in WITH_SKILLS]
)
def test_a_real_agent_sends_exactly_the_trials_sections(lab, run_agent, name):
    lab.quick_task().write({"tasks/first/repo/AGENTS.md": WHOLE, "tasks/first/repo/CLAUDE.md": "@AGENTS.md\n"})
    text = WHOLE + "<!-- a note that is only for people to read -->\n"
    run_agent(name, [Shell("cat *.md")], text=text.replace("\n", "\r\n"))
    assert_delivered(lab)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step"),
    [("claude-code", Use("Skill", {"skill": "tidy"})), ("codex", Shell("cat ~/.*/skills/tidy/SKILL.md"))],
)
def test_a_real_agent_loads_exactly_the_trials_sections_of_a_skill(lab, run_agent, name, step):
    steps = [step, Shell("cat ~/.*/skills/tidy/notes.txt")]
    lab.write({"treatment/tidy/notes.txt": "Beside the skill.\n"})
    run_agent(name, steps, text=FRONT_MATTER + WHOLE, file="treatment/tidy/SKILL.md", limits={"rehearsal": True})
    assert_delivered(lab)
    for trial, outcome in graded(lab):
        assert outcome.metrics["uptake"] == 1
        assert "Beside the skill." in lab.evidence(trial.id, "1-main.trajectory.json")
    assert problems(lab.root) == ""


@pytest.mark.slow
def test_a_skill_that_is_never_loaded_raises_no_flag(lab, run_agent):
    run_agent("claude-code", text=FRONT_MATTER + WHOLE, file="treatment/tidy/SKILL.md")
    assert [(outcome.flags, outcome.metrics["uptake"]) for _, outcome in graded(lab)] == [(("no-change",), 0)] * 2


def test_a_missing_section_that_arrives_another_way_is_flagged(lab, run_agent):
    rules = {"tasks/first/repo/.claude/rules/style.md": SECTIONS[0], "tasks/first/repo/notes.txt": SECTIONS[2]}
    lab.quick_task().write(rules)
    run_agent("claude-code", [Shell("cat notes.txt")])
    leaks = {0: 'the section "Style"', 2: 'the section "Commits", read with a tool'}
    for trial, outcome in graded(lab):
        expected = tuple(name for position, name in leaks.items() if position not in trial.sections)
        assert (outcome.phases[0].audit.foreign, "contaminated" in outcome.flags) == (expected, bool(expected))
        assert "undelivered" not in outcome.flags


def test_a_section_that_is_cut_off_fails_the_rehearsal(run_agent):
    args = ["-c", f"project_doc_max_bytes={WHOLE.index('in lower case')}"]
    said = run_agent("codex", args=args, code=1, limits={"rehearsal": True}).stderr
    assert '"Commits" never reached the model' in said and '"Answers"' in said and '"Style"' not in said
