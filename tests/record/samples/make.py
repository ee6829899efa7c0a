"""Writes format-N.tar.gz and its result. Once a format is released, its sample is never written again.

Usage, from the project's root: PYTHONPATH=tests python tests/record/samples/make.py
"""

import json
import tempfile
from pathlib import Path

from fairtrial.record.ledger import FORMAT
from support.caller import with_caller
from support.checks import JUDGE as CHECKS_JUDGE
from support.lab import FAIL, SOLVE, Lab
from support.model_server import ModelServer
from support.scripted_judge import RUBRIC, program

HERE = Path(__file__).resolve().parent
# The rest of a result is wording, or advice that a later release may better.
KEPT = ("decision", "arms", "comparisons", "amendments", "spend", "seats", "trials", "checks")
CHECKS = {
    "answers": {"added": "right"},
    "is-polite": {"reply": "stupid", "expect": False},
    "says-right": {"judge": "The work says 'right'."},
}
JUDGE = """#!/bin/sh
cat > /tmp/prompt
if grep -q '^Decide whether' /tmp/prompt; then checks; else rubric; fi < /tmp/prompt
"""

with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
    lab = Lab(Path(folder, "sample"))
    arms = {"plain": f"ask 1; {FAIL}", "planned": {"command": f"ask 1; {SOLVE}", "phases": ["plan", "build"]}}
    phases = {"plan": {"command": "ask 1 plan.md", "produces": ["plan.md"]}, "build": {}}
    design = {"stopping": "sequential", "repeats": 10}
    env = with_caller(lab, server, arms, phases=phases, design=design, limits={"rehearsal": True, "jobs": 1})
    rubric_judge = program("print(answer(prompt.replace('right', 'careful')))")
    lab.write({"rubric.toml": RUBRIC, "tools/rubric": rubric_judge, "tools/checks": CHECKS_JUDGE, "tools/judge": JUDGE})
    lab.change(judge={"command": "judge", "repeats": 1}, task_defaults={"checks": CHECKS})
    lab.run("--pilot", env=env)
    server.fail = lambda _: "401" if len(server.requests) > 9 else None
    lab.run(env=env, code=3)
    server.fail = lambda _: None
    lab.change(question="Does planning help?").cli("amend", "--reason", "A clearer question.", env=env)
    first = lab.run(env=env)["trials"][0]["id"]
    lab.cli("note", first, "--text", "A scripted judge.", "--about", "quality", env=env)
    lab.cli("try", env=env)
    result = lab.quick_task(suite={"timeout": "1m"}).json("regrade", "--reason", "A shorter timeout.", env=env)
    (HERE / f"format-{FORMAT}.tar.gz").unlink(missing_ok=True)
    lab.cli("export", "--out", HERE / f"format-{FORMAT}.tar.gz")
    kept = ",\n".join(f" {json.dumps(key)}: {json.dumps(result[key])}" for key in KEPT)
    (HERE / f"format-{FORMAT}.json").write_text(f"{{\n{kept}\n}}\n")
