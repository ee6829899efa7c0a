"""The contributing page's own examples, each dropped into a copy of the package as its only change."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from fairtrial.sandbox.registry import list_candidate_kinds
from support.caller import with_caller
from support.lab import FAIL, findings, trials_of, write_files
from support.model_server import ModelServer

ROOT = Path(__file__).parents[2]
ACME = """#!/usr/bin/env python3
import json, os, sys, urllib.request
options = dict(word.split("=", 1) for word in sys.argv[1:])
prompt = open(options["--prompt-file"]).read()
body = json.dumps({"model": options["--model"], "messages": [{"role": "user", "content": prompt}]}).encode()
headers = {"x-api-key": os.environ["ACME_KEY"], "content-type": "application/json"}
urllib.request.urlopen(urllib.request.Request(os.environ["ACME_URL"] + "/v1/messages", body, headers)).read()
if prompt.startswith("Write CHECKLIST.md"):
    open("CHECKLIST.md", "w").write("- answer\\n")
elif os.path.exists("CHECKLIST.md"):
    open("answer.txt", "w").write("right\\n")
    json.dump({"niceness": os.nice(0)}, open(os.environ["FAIRTRIAL_METRICS_FILE"], "w"))
"""


def test_an_agent_a_sandbox_a_method_and_a_finding_each_take_one_file(lab, tmp_path):
    page = (ROOT / "docs/contributing.md").read_text()
    examples = dict(re.findall(r"^`(src/\S+)`,.*?```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE))
    assert len(examples) == 4
    shutil.copytree(ROOT / "src", tmp_path / "copy/src")  # with its bytecode, which saves compiling it
    write_files(tmp_path / "copy", examples)

    with ModelServer() as server:
        arms = {"plain": FAIL, "treated": {"agent": "acme", "method": "checklist"}}
        env = with_caller(lab.write({"tools/acme": ACME}), server, arms, sandbox="polite", design={"repeats": 1})
        result = lab.run(env=env | {"PYTHONPATH": str(tmp_path / "copy/src")})

    (trial,) = trials_of(result, "treated")
    assert [(usage["phase"], usage["requests"]) for usage in trial["usage"]] == [
        ("checklist.list", 1),
        ("checklist.build", 1),
    ]
    assert [trial["metrics"][name] for name in ("primary", "uptake", "niceness")] == [1, 1, 19]
    assert lab.ledger("run")[0]["sandbox"] == "polite"
    assert "few-tasks" in findings(result)


def test_auto_prefers_containers_only_for_images_and_never_takes_none():
    assert [kind.name for kind in list_candidate_kinds("auto")] == ["bubblewrap", "podman", "docker"]
    assert [kind.name for kind in list_candidate_kinds("auto", images=True)] == ["podman", "docker", "bubblewrap"]


def test_finding_the_sandboxes_loads_no_container_code():
    code = "import sys, fairtrial.sandbox.registry; print([name for name in sys.modules if '.containers' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_architecture_page_has_the_layers_that_are_enforced():
    layers = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]["layers"]
    enforced = {name: layer for layer, line in enumerate(reversed(layers)) for name in line.split(" | ")}
    rows = re.findall(r"^\| (\S+) \| `(\w+)` \|", (ROOT / "docs/contributing.md").read_text(), re.MULTILINE)
    assert {name: int(layer) for layer, name in rows} == enforced
