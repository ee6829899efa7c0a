"""Real agents in containers, for an operator who has none installed."""

import os
import shutil

import pytest

from fairtrial.agents.installation import install_for_sandbox
from fairtrial.agents.registry import AGENTS
from fairtrial.sandbox.registry import choose_sandbox
from support.agents import KEY, MODELS, VERSIONS, operator
from support.containers import BASE_IMAGE, ENGINES, engine_for, provide_node
from support.lab import FAIL, SOLVE, scores, write_files
from support.model_server import ModelServer, Say, Shell

pytestmark = pytest.mark.slow
ARMS = {name: {"agent_version": VERSIONS[name], "model": MODELS[name]} for name in VERSIONS}
ARMS["mini-swe-agent"] = {"agent_version": "2.4.6", "model": "openai/gpt-4o"}
# The agent's own shell solves the task only if no socket is mounted, and the agent's layer has put nothing on PATH.
LOOK = (
    'while read -r _ _ _ _ at _; do test -S "$at" && found=1; done </proc/self/mountinfo; '
    f'test -z "$found$(command -v node python3)" && {SOLVE}'
)


def bare_operator(tmp_path):
    """PATH holds git and what the engine itself needs: no agent, no Node.js and no npm."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("git", *ENGINES, "cp", "rm", "chmod", "newuidmap", "newgidmap", "slirp4netns", "pasta"):
        if found := shutil.which(name):
            (programs / name).symlink_to(found)
    return operator(tmp_path / "home", WORK_KEY=KEY, PATH=str(programs))


# Docker's store is new in each run of the tests, and a layer takes a minute to build, so it gets one agent.
@pytest.mark.parametrize(("sandbox", "name"), [*(("podman", name) for name in ARMS), ("docker", "claude-code")])
def test_a_real_agent_passes_in_an_image_with_no_node_and_no_python(request, lab, tmp_path, sandbox, name):
    image = provide_node(engine_for(request, sandbox))
    with ModelServer(lambda seen: Say("Done.") if seen.turn else Shell(LOOK)) as server:
        seats = {"work": {"base_url": server.url, "api_key_env": "WORK_KEY"}}
        arms = {"real": {"agent": name, "seats": ["work"], **ARMS[name]}, "idle": FAIL}
        lab.quick_task(image=image).experiment(arms, sandbox=sandbox, seats=seats, limits={"attempts": 1})
        result = lab.run(env=bare_operator(tmp_path))
    assert (scores(result, "real"), scores(result, "idle")) == ([1, 1], [0, 0])
    assert all(scores(result, "real", "output_tokens"))
    assert {seen.key for seen in server.requests} == {KEY}


def test_an_image_in_which_the_agent_cannot_start_is_refused_before_the_freeze(lab, tmp_path, podman):
    provide_node(podman)
    lab.quick_task(dockerfile="image/Dockerfile")
    lab.write({"tasks/first/image/Dockerfile": f"FROM {BASE_IMAGE}\nRUN find / -xdev -name 'librt.so*' -delete\n"})
    lab.experiment({"real": {"agent": "claude-code", **ARMS["claude-code"]}, "idle": FAIL})
    said = lab.cli("freeze", code=2, env=bare_operator(tmp_path)).stderr
    assert "first: " in said and "does not start in the image" in said and "librt" in said
    assert not lab.ledger()


@pytest.mark.parametrize("own", [True, False], ids=["the-operators", "the-registrys"])
def test_with_no_version_given_one_is_found_and_frozen(tmp_path, podman, own):
    provide_node(podman)
    write_files(tmp_path, {"bin/codex": f"#!/bin/sh\necho codex-cli {VERSIONS['codex']}\n"} if own else {})
    environ = os.environ | {"PATH": str(tmp_path / "bin")}
    installed = install_for_sandbox(choose_sandbox("podman", tmp_path, ()), AGENTS["codex"], (), None, environ, print)
    numbers = [[int(part) for part in version.split(".")] for version in (installed.version, VERSIONS["codex"])]
    assert numbers[0] == numbers[1] if own else numbers[0] >= numbers[1]
