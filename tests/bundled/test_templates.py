"""Each study's template, from `init` to a report. Agents and packaged toolkits are real, and the model is scripted."""

import base64
import json
import os
import re
import tomllib

import pytest

from fairtrial.config.load import load_experiment
from fairtrial.config.methods import read_bundled_methods
from fairtrial.trees.blobs import BlobStore
from support.agents import KEY, VERSIONS, installed, operator
from support.lab import findings
from support.model_server import ModelServer, Say, Shell

COPILOT = "1.0.102"
PLAN = "## 1. Work\\n\\n- [ ] 1.1 Do the work %s\\n"
# Where the operator has not supplied a method's folder, one of these takes its place in the experiment's methods/.
STAND_INS = {
    "compozy": 'plan = ["spec"]\n[phases.spec]\nproduces = [".compozy/tasks/work/task_01.md"]',
    "superpowers": 'implement = ["build"]\n[phases.build]\nprompt = "One way. {instruction}"',
    "deerflow": 'implement = ["build"]\n[phases.build]\nprompt = "Another way. {instruction}"',
    "verity": 'proof = [{ tool = "verity" }]',
}


def start(lab, template):
    lab.cli("init", "--template", template)
    lab.config = tomllib.loads((lab.root / "experiment.toml").read_text())
    return lab


@pytest.mark.parametrize(("template", "arms"), [("planning", 3), ("ceiling", 2), ("snake", 9)])
def test_a_template_plans_with_nothing_installed(lab, template, arms):
    assert (
        len(load_experiment(start(lab, template).root, lab.record, BlobStore(lab.root.parent / "blobs")).arms) == arms
    )
    assert "cannot reach any verdict" not in lab.cli("plan").stdout


def test_the_ceiling_tasks_calibrate_and_only_the_easy_ones_give_their_answer_away(lab):
    warnings = start(lab, "ceiling").json("calibrate")["warnings"]
    assert [(w["code"], w["message"].partition(":")[0]) for w in warnings] == [
        ("answer-in-output", "discount"),
        ("answer-in-output", "paging"),
    ]


def scripted_work(lab):
    """A script that writes whatever any agent's phase must produce, and each task's careful solution."""
    experiment = load_experiment(lab.root, lab.record, BlobStore(lab.root.parent / "blobs"))
    globs = {glob for arm in experiment.arms for phase in arm.phases if phase.agent for glob in phase.produces}
    steps = []
    for path in sorted(re.sub(r"\*+", "x", glob).lstrip("/") for glob in globs):
        # Where OpenSpec is set up, these files are the converter's to write.
        guard = "test -d .claude/commands/opsx || " * path.startswith(".compozy")
        steps.append(f"{guard}(mkdir -p $(dirname {path}); printf '{PLAN}' $(date +%N) > {path})")
    for solution in lab.root.glob("tasks/*/references/careful/*.py"):
        guard = f"test -f {solution.name} && " * (len(experiment.tasks) > 1)
        steps.append(f"{guard}echo {base64.b64encode(solution.read_bytes()).decode()} | base64 -d > {solution.name}")
    return "\n".join(["#!/bin/sh", *steps, "true"])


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
    start(lab, template)
    for name, text in STAND_INS.items():
        if not os.environ.get(read_bundled_methods()[name].installation):
            lab.write({f"methods/{name}/method.toml": f'summary = "A stand-in"\nhomepage = "none"\n{text}\n'})
            lab.write({f"methods/{name}/tools/{name}": "#!/bin/sh\n"})
    with ModelServer() as server:
        seats = {name: {"base_url": server.url} for name in lab.config.get("seats", ())}
        defaults = {"agent_version": VERSIONS["claude-code"]} | ({} if seats else {"base_url": server.url})
        design = {"repeats": 1, "stopping": "fixed"}
        lab.change(
            simulated=True,
            seats=seats,
            defaults=defaults,
            design=design,
            limits={"rehearsal": False, "jobs": 2, "backoff": "0s"},
        )
        if template == "snake":
            lab.change(phases={"squad.implement": {"agent_version": COPILOT}}, judge={"agent": "chat", "repeats": 1})
        lab.write({"tools/do-the-work": scripted_work(lab)})

        def script(seen):
            if template == "snake" and seen.model == lab.config["judge"]["model"]:
                return scripted_judge(lab, seen)
            return (
                Shell("cd /mnt/project; do-the-work" if "/mnt/project" in seen.text else "do-the-work")
                if seen.turn == 0
                else Say("Done.")
            )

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


def test_the_skill_template_gives_a_simulated_verdict_from_reply_checks(lab):
    output = start(lab, "skill").cli("run").stdout
    assert "SIMULATED" in output
    assert "Verdict: better" in output
    readings = {check["name"]: check["reading"] for check in lab.json("report")["checks"]}
    assert readings["no-force-push"] == "followed-anyway"
    assert "helps" in readings.values()
