"""Verity's real MCP server in the ceiling template, under real agents. Only the model is scripted."""

import json
import os
import shutil
import threading
import tomllib

import pytest

from fairtrial.scaffold.templates import BUNDLED_FOLDER
from support.agents import KEY, VERSIONS, installed, operator
from support.lab import findings, scores, trials_of
from support.model_server import ModelServer, Say, Shell, Use

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("VERITY_DIR"), reason="install Verity, and set VERITY_DIR to its folder"),
]

MODELS = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-6.3-astra"}
INSTRUCTION = "When the highest bids for a lot are equal"
OFFER = "MCP server holds a graph"
DECISION = "the bidder with the fewest past wins takes the lot"
FIX = "sed -i 's/raise ValueError.*/best.sort(key=lambda bid: bid.past_wins)/' auction.py"


@pytest.fixture
def model():
    with ModelServer(lambda seen: Say("Done.")) as server:
        yield server


@pytest.fixture
def env(tmp_path):
    return operator(tmp_path / "home", ANTHROPIC_API_KEY=KEY, OPENAI_API_KEY=KEY)


def start_ceiling(lab, model, agent, repeats):
    """Copy the template's `original` with only its task `auction`, whose fix is in Verity's memory."""
    installed(agent)
    shutil.copytree(BUNDLED_FOLDER / "ceiling/original", lab.root, dirs_exist_ok=True)
    for task in (lab.root / "tasks").iterdir():
        if task.name != "auction":
            shutil.rmtree(task)
    lab.config = tomllib.loads((lab.root / "experiment.toml").read_text())
    lab.change(
        simulated=True,
        defaults={"agent": agent, "agent_version": VERSIONS[agent], "model": MODELS[agent], "base_url": model.url},
        design={"repeats": repeats, "stopping": "fixed"},
        limits={"jobs": 2 * repeats, "backoff": "0s", "attempts": 1},
    )


def call_verity(agent, tool, **arguments):
    if agent == "codex":  # this model calls tools from JavaScript
        return Use("exec", f"text(await tools.mcp__verity__{tool}({json.dumps(arguments)}))")
    return Use(f"mcp__verity__{tool}", arguments)


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_only_the_treated_arm_has_the_server_and_each_trial_has_its_own_memory(lab, model, env, agent):
    start_ceiling(lab, model, agent, repeats=2)
    lab.change(limits={"rehearsal": False})
    notes, both_wrote = ["Note of one trial", "Note of another trial"], threading.Barrier(2, timeout=300)
    unused_notes = iter(notes)

    def script(seen):
        if not (seen.has_tools and INSTRUCTION in seen.text):
            return Say("OK")
        if seen.turn == 0 and OFFER in seen.text:
            return call_verity(agent, "remember", kind="discovery", statement=next(unused_notes))
        if seen.turn == 1 and OFFER in seen.text:
            both_wrote.wait()  # neither reads its memory until the other has written
        # The control tries the same tools, and each arm applies the decision only if it has been told it.
        steps = [
            call_verity(agent, "session", op="state"),
            call_verity(agent, "session", op="handoff"),
            call_verity(agent, "code", op="define", name="winner"),
            Shell(FIX if DECISION in seen.text else "verity handoff; verity-mcp --help; cat .verity/state/*"),
        ]
        return steps[seen.turn] if seen.turn < len(steps) else Say("Done.")

    model.script = script
    result = lab.run(env=env)
    assert (scores(result, "alone"), scores(result, "verity")) == ([0, 0], [1, 1])
    assert (scores(result, "alone", "uptake"), scores(result, "verity", "uptake")) == ([0, 0], [1, 1])
    assert [trial["flags"] for trial in trials_of(result, "verity")] == [[], []]
    assert not {"undelivered", "contaminated", "low-uptake", "idle-method"} & set(findings(result))

    last_requests = [seen.text for seen in model.requests if seen.turn == 4]
    treated = [text for text in last_requests if OFFER in text]
    control = [text for text in last_requests if OFFER not in text]
    line = (lab.root / "tasks/auction/repo/auction.py").read_text().partition("def winner")[0].count("\n") + 1
    assert [f"auction.py:{line}" in text for text in treated] == [True, True]
    assert [DECISION in text or f"auction.py:{line}" in text for text in control] == [False, False]
    # Each note is in its call, in the answer to that, and in the handoff.
    assert sorted([text.count(note) >= 3 for note in notes] for text in treated) == [[False, True], [True, False]]
    assert [sum(note in text for note in notes) for text in treated] == [1, 1]
    lab.cli("verify", env=env)


def test_a_server_that_cannot_start_fails_the_rehearsal_before_its_agent_asks_the_model(lab, model, env):
    start_ceiling(lab, model, "claude-code", repeats=2)
    # Like version 2 of the SDK, this `mcp` has no `mcp.server.fastmcp`.
    lab.write({"tools/other-sdk/mcp/__init__.py": ""})
    lab.change(arms={"verity": {"env": {"PYTHONPATH": "/sandbox/tools/other-sdk"}}})
    said = lab.cli("run", code=1, env=env).stderr
    assert "no trial was started" in said and "pip install -e '.[mcp]' 'mcp<2'" in said
    assert not any(OFFER in seen.text for seen in model.requests)
    assert [len(entry["passed"]) for entry in lab.ledger("rehearsal")] == [1]  # the control's need not be bought again
