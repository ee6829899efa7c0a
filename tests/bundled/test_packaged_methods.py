"""The real toolkits, set up in the sandbox, with real agents on a scripted model."""

import json

import pytest

from support.agents import KEY, MODELS, VERSIONS, operator
from support.lab import FAIL, SOLVE, findings, trials_of
from support.model_server import ModelServer, Say, Shell

pytestmark = pytest.mark.slow

COPILOT = {"agent_version": "1.0.102", "model": "gpt-4.1"}
CHANGE, FEATURE, PHASE = "openspec/changes/answer", "specs/001-answer", ".planning/phases/01-answer"
SCRIPTS = ".specify/scripts/bash"
NEW_FEATURE = f"{SCRIPTS}/create-new-feature.sh --json --short-name answer 'The answer'"
GSD_TOOLS = "node .*/gsd-core/bin/gsd-tools.cjs"
LOG = "mkdir -p .squad/orchestration-log && echo routed > .squad/orchestration-log/lead.md"

# For each phase: words that only the toolkit's own command or skill holds, and what the model then runs.
STEPS = {
    "openspec": {
        "Propose a new change - create the change": f"openspec new change answer && mkdir {CHANGE}/specs/a -p"
        f' && for f in proposal tasks specs/a/spec; do echo "- [ ] $f" > {CHANGE}/$f.md; done',
        'Announce: \\"Using change|openspec instructions apply': f"openspec status --change answer && {SOLVE}",
    },
    "spec-kit": {
        "Generate a concise short name": f"{NEW_FEATURE} && echo Needed. >> {FEATURE}/spec.md",
        "Execute plan workflow": f"{SCRIPTS}/setup-plan.sh --json && echo Designed. >> {FEATURE}/plan.md",
        "Execute task generation workflow": f"echo '- [ ] T001' > {FEATURE}/tasks.md",
        "Check checklists status": f"{SCRIPTS}/check-prerequisites.sh --json --require-tasks && {SOLVE}",
    },
    "gsd": {
        "workflows/new-project.md": f"{GSD_TOOLS} config-get model_profile | grep inherit"
        f" && {GSD_TOOLS} config-get workflow.use_worktrees | grep false"
        " && for f in PROJECT REQUIREMENTS ROADMAP; do echo $f > .planning/$f.md; done"
        " && git add .planning && git commit -qm Plan",
        "workflows/discuss-phase.md": f"mkdir -p {PHASE} && echo Decided. > {PHASE}/01-CONTEXT.md",
        "workflows/plan-phase.md": f"gsd-tools generate-slug 'The answer' > {PHASE}/01-01-PLAN.md",
        "workflows/execute-phase.md": f"echo Built. > {PHASE}/01-01-SUMMARY.md && {SOLVE}",
    },
}
COORDINATOR = "Squad (Coordinator)"


@pytest.fixture
def run(lab, tmp_path):
    def run(arm, steps, agent="claude-code", **keys):
        def script(seen):
            # Only a request that holds the toolkit's text gets any work done.
            found = [command for words, command in steps.items() if any(w in seen.text for w in words.split("|"))]
            return Shell(found[-1]) if found and seen.has_tools and seen.turn == 0 else Say("Done.")

        with ModelServer(script) as server:
            runner = {"agent": agent, "agent_version": VERSIONS[agent], "model": MODELS[agent]}
            arms = {"plain": FAIL, "treated": runner | arm | {"base_url": server.url, "api_key_env": "LAB_KEY"}}
            lab.experiment(arms, design={"repeats": 1, "scope": "similar-tasks"}, **keys)
            lab.cli("freeze", env={"LAB_KEY": KEY})  # with this machine's installers
            result = lab.run(env=operator(tmp_path / "home", LAB_KEY=KEY))
        [trial] = trials_of(result, "treated")
        return result, trial, server.requests

    return run


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
@pytest.mark.parametrize(("method", "version"), [("openspec", "1.13.2"), ("spec-kit", "1.2.3"), ("gsd", "1.14.0")])
def test_a_toolkit_takes_an_agent_through_its_phases(lab, run, method, version, agent):
    result, trial, _ = run({"method": method}, STEPS[method], agent)
    assert trial["flags"] == [], findings(result)
    assert (trial["metrics"]["primary"], trial["metrics"]["uptake"]) == (1, 1)
    assert f'"version": "{version}"' in json.dumps(lab.ledger())


def test_a_blank_template_is_no_product(run):
    _, trial, _ = run({"method": "spec-kit"}, {"Generate a concise short name": NEW_FEATURE})
    assert {"missing-product", "idle-method"} == set(trial["flags"])


def test_a_blank_design_ends_the_trial(run):
    _, trial, _ = run({"method": "spec-kit"}, STEPS["spec-kit"] | {"Execute plan workflow": f"{SCRIPTS}/setup-plan.sh"})
    assert (trial["flags"], trial["metrics"]["spec-kit.design.changed"] > 0) == (["missing-product"], True)


@pytest.mark.parametrize("acts", [True, False])
def test_squad_implements_another_toolkits_plan_or_is_found_idle(run, acts):
    steps = STEPS["openspec"] | {COORDINATOR: f"{LOG} && {SOLVE}" if acts else SOLVE}
    phases = {"squad.implement": COPILOT, "openspec.plan": {"model": "claude-opus-4-5"}}
    result, trial, requests = run({"method": ["openspec", "squad"]}, steps, phases=phases)
    assert {seen.model for seen in requests if seen.has_tools} == {"claude-opus-4-5", "gpt-4.1"}
    assert {seen.model for seen in requests if "squad_state-" in seen.text or "mcp__squad" in seen.text} == {"gpt-4.1"}
    assert (trial["metrics"]["primary"], trial["metrics"]["uptake"]) == (1, acts)
    assert trial["flags"] == ([] if acts else ["idle-method"])
    if not acts:
        assert findings(result)["idle-method"].startswith("The method squad never acted in 1 of 1 trial of treated. T")
