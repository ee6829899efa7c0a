"""Each study's template, from `init` to a report. Agents and packaged toolkits are real, and the model is scripted."""

import base64
import json
import os
import re
import shutil
import tomllib

import pytest

from fairtrial.config.differences import compare_arm_settings
from fairtrial.config.load import load_experiment
from fairtrial.config.methods import read_bundled_methods
from fairtrial.trees.blobs import BlobStore
from support.agents import KEY, VERSIONS, installed, operator
from support.compozy import end_states, loop_step, needs_compozy, play_loops
from support.lab import findings
from support.model_server import ModelServer, Say, Shell

COPILOT = "1.0.102"
PLAN = "## 1. Work\\n\\n- [ ] 1.1 Do the work %s\\n"
# Where the operator has not supplied a method's folder, one of these takes its place in the experiment's methods/.
STAND_INS = {
    "compozy": 'plan = ["spec"]\nimplement = ["build"]\n[phases.build]\n'
    '[phases.spec]\nproduces = [".compozy/tasks/work/task_01.md"]\nprompt = "Use the skill spec-cycle."',
    "superpowers": 'implement = ["build"]\n[phases.build]\nprompt = "One way. {instruction}"',
    "deerflow": 'implement = ["build"]\n[phases.build]\nprompt = "Another way. {instruction}"',
    "verity-mcp": 'proof = [{ tool = "verity" }]',
}


def start(lab, template):
    lab.cli("init", "--template", template)
    lab.config = tomllib.loads((lab.root / "experiment.toml").read_text())
    return lab


@pytest.mark.parametrize(("template", "arms"), [("planning", 6), ("ceiling", 2), ("snake", 9)])
def test_a_template_plans_with_nothing_installed(lab, template, arms):
    assert (
        len(load_experiment(start(lab, template).root, lab.record, BlobStore(lab.root.parent / "blobs")).arms) == arms
    )
    assert "cannot reach any verdict" not in lab.cli("plan").stdout


def test_a_phase_with_one_model_in_every_arm_is_not_shown_as_a_difference(lab):
    blobs = BlobStore(lab.root.parent / "blobs")
    differ, same = compare_arm_settings(load_experiment(start(lab, "planning").root, lab.record, blobs), blobs)
    assert (same["implement.model"], "model" in differ) == ("claude-sonnet-4-6", False)
    assert set(differ["plan.model"].values()) == {"claude-sonnet-4-6", "claude-opus-4-5", ""}


def test_the_planning_template_needs_no_compozy_once_its_level_is_deleted(lab):
    start(lab, "planning").change(factors={"method": {"spec-cycle": None}})
    arms = load_experiment(lab.root, lab.record, BlobStore(lab.root.parent / "blobs")).arms
    assert [method.name for arm in arms for method in arm.methods] == ["openspec", "openspec"]


def test_the_original_ceiling_tasks_calibrate_and_only_the_easy_ones_give_their_answer_away(lab):
    warnings = start(lab, "ceiling").json("calibrate", "original")["warnings"]
    assert [(w["code"], w["message"].partition(":")[0]) for w in warnings] == [
        ("answer-in-output", "discount"),
        ("answer-in-output", "paging"),
    ]


def keep_smallest_task(lab):
    def size(task):
        return sum(path.stat().st_size for path in task.rglob("*") if path.is_file())

    for task in sorted((lab.root / "tasks").iterdir(), key=size)[1:]:
        shutil.rmtree(task)


def apply_reference(lab):
    """Shell commands that deliver the only task's first correct reference, which is a folder or a patch."""
    references = (path for path in lab.root.glob("tasks/*/references/*") if path.is_dir() or path.suffix == ".patch")
    reference = min(path for path in references if not path.name.startswith("naive"))
    if reference.is_file():
        return [f"echo {base64.b64encode(reference.read_bytes()).decode()} | base64 -d | git apply"]
    files = {path.relative_to(reference): path.read_bytes() for path in reference.rglob("*") if path.is_file()}
    return [
        f"mkdir -p {name.parent}; echo {base64.b64encode(data).decode()} | base64 -d > {name}"
        for name, data in files.items()
    ]


def scripted_work(lab):
    """A script that writes whatever any agent's phase must produce, and the task's correct solution."""
    experiment = load_experiment(lab.root, lab.record, BlobStore(lab.root.parent / "blobs"))
    globs = {glob for arm in experiment.arms for phase in arm.phases if phase.agent for glob in phase.produces}
    steps = []
    for path in sorted(re.sub(r"\*+", "x", glob).lstrip("/") for glob in globs):
        # A plan from another method must be left for the converter to write.
        guard = '[ "$1" = spec-cycle ] && ' * path.startswith(".compozy")
        steps.append(f"{guard}(mkdir -p $(dirname {path}); printf '{PLAN}' $(date +%N) > {path})")
    return "\n".join(["#!/bin/sh", *steps, *apply_reference(lab), "true"])


def do_the_work(seen):
    if seen.turn:
        return Say("Done.")
    method = "spec-cycle" if "Use the skill spec-cycle" in seen.text else "other"
    return Shell("cd /mnt/project; " * ("/mnt/project" in seen.text) + f"do-the-work {method}")


def use_scripted_model(lab, server):
    seats = {name: {"base_url": server.url} for name in lab.config.get("seats", ())}
    defaults = {"agent_version": VERSIONS["claude-code"]} | ({} if seats else {"base_url": server.url})
    lab.change(
        simulated=True,
        seats=seats,
        defaults=defaults,
        design={"repeats": 1, "stopping": "fixed"},
        limits={"rehearsal": False, "jobs": 2, "backoff": "0s"},
    )


def scripted_judge(lab, seen):
    rubric = tomllib.loads((lab.root / "rubric.toml").read_text())
    shown = json.dumps(seen.body)
    is_careful = any(
        all(json.dumps(line.strip())[1:-1] in shown for line in path.read_text().splitlines())
        for path in lab.root.glob("tasks/snake/references/*/snake.py")
        if path.parent.name != "naive"
    )
    reason = {"reason": "Simulated.", "citations": ["snake.py:1"]}
    return Say(
        json.dumps(
            {
                "dimensions": {name: {"score": 5 if is_careful else 2, **reason} for name in rubric["dimensions"]},
                "requirements": {
                    name: {"verdict": "pass" if is_careful else "partial", **reason} for name in rubric["requirements"]
                },
                "architecture": "Simulated.",
            }
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize("template", ["planning", "ceiling", "snake"])
def test_a_template_runs_to_a_report(lab, tmp_path, template):
    installed("claude-code")
    keep_smallest_task(start(lab, template))
    for name, text in STAND_INS.items():
        if not os.environ.get(read_bundled_methods()[name].installation):
            lab.write({f"methods/{name}/method.toml": f'summary = "A stand-in"\nhomepage = "none"\n{text}\n'})
            lab.write({f"methods/{name}/tools/{name.removesuffix('-mcp')}": "#!/bin/sh\n"})
    with ModelServer() as server:
        use_scripted_model(lab, server)
        if template == "snake":
            lab.change(phases={"squad.implement": {"agent_version": COPILOT}}, judge={"agent": "chat", "repeats": 1})
        lab.write({"tools/do-the-work": scripted_work(lab)})

        def script(seen):
            if template == "snake" and seen.model == lab.config["judge"]["model"]:
                return scripted_judge(lab, seen)
            return do_the_work(seen)

        server.script = script
        result = lab.run(env=operator(tmp_path / "home", ANTHROPIC_API_KEY=KEY))
    assert [
        (t["id"], t["flags"]) for t in result["trials"] if {"exit", "missing-product", "timeout"} & set(t["flags"])
    ] == []
    assert {trial["metrics"]["primary"] for trial in result["trials"]} == {1}
    assert "ceiling" in findings(result)
    assert "SIMULATED" in (lab.record / "report.html").read_text()
    if template == "planning":
        assert {trial["metrics"]["tidy.changed"] for trial in result["trials"]} == {0}
        assert_only_the_planner_varies(result)


def assert_only_the_planner_varies(result):
    assert [effect["factor"] for effect in result["effects"]] == ["method", "planner"]
    for trial in result["trials"]:
        *planning, implementing, reviewing = dict.fromkeys((usage["phase"], usage["model"]) for usage in trial["usage"])
        assert planning and all(trial["arm"].partition("+")[2] in model for _, model in planning)
        assert implementing[1] == reviewing[1] == "claude-sonnet-4-6"


@needs_compozy
def test_one_edit_puts_every_arm_of_the_planning_template_in_compozys_loops(lab, tmp_path):
    installed("claude-code")
    keep_smallest_task(start(lab, "planning"))
    old, new = re.search(r"replace\s+`(.+?)`\s+with\s+`(.+?)`", (lab.root / "README.md").read_text()).groups()
    lab.config = tomllib.loads((lab.root / "experiment.toml").read_text().replace(old, new))
    lab.write({"tools/solve": "\n".join(["#!/bin/sh", *apply_reference(lab)])})
    change, work = "openspec/changes/it", ".compozy/tasks/work"
    plans = {
        "Write a plan for this task": f"printf '{PLAN}' > PLAN.md",
        "cy-create-spec, with the slug": f"mkdir -p {work}; echo A spec. > {work}/_spec.md",
        "cy-create-tasks on the spec": f"echo A spec. > /tmp/plan; rm -r {work}; openspec-to-compozy --plain /tmp/plan",
        "/opsx:propose": f"mkdir -p {change}/specs/it; cd {change}; "
        f"printf '{PLAN}' | tee proposal.md specs/it/spec.md tasks.md",
    }

    def script(seen):
        if loop_step(seen) or not seen.has_tools:
            return play_loops(seen, "solve")
        plan = next(command for phrase, command in plans.items() if phrase in seen.text)
        return Say("Done.") if seen.turn else Shell(plan)

    with ModelServer(script) as server:
        use_scripted_model(lab, server)
        result = lab.run(env=operator(tmp_path / "home", ANTHROPIC_API_KEY=KEY))
    assert len(result["trials"]) == 6
    for trial in result["trials"]:
        assert (trial["metrics"]["primary"], trial["flags"]) == (1, []), trial["id"]
        assert end_states(trial) == {"implement-tasks": "done", "review-and-fix": "done"}
    assert_only_the_planner_varies(result)
    controls = [seen for seen in server.requests if "Write a plan for this task" in seen.text]
    assert controls and not any("cy-create-spec" in seen.text for seen in controls)


def test_the_skill_template_gives_a_simulated_verdict_from_reply_checks(lab):
    output = start(lab, "skill").cli("run").stdout
    assert "SIMULATED" in output
    assert "Verdict: better" in output
    readings = {check["name"]: check["reading"] for check in lab.json("report")["checks"]}
    assert readings["no-force-push"] == "followed-anyway"
    assert "helps" in readings.values()
