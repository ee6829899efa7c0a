"""CompozyOS's real loops, in the sandbox and through the gateway. Only the model is scripted."""

import threading

import pytest

from support.agents import KEY, operator
from support.compozy import end_states, loop_step, needs_compozy, play_loops
from support.lab import FAIL, SOLVE, findings, trials_of
from support.model_server import OUTPUT, ModelServer, Say

MODEL = "claude-sonnet-4-6"
CHANGE = {
    "proposal.md": "## Why\n\nThere is no answer.\n\n## What Changes\n\n- Add `answer.txt`.\n",
    "design.md": "## Decisions\n\nOne word, in one file.\n",
    "specs/answer/spec.md": """
        ## ADDED Requirements

        ### Requirement: An answer
        The project SHALL hold the answer.

        #### Scenario: Reading it
        - **WHEN** answer.txt is read
        - **THEN** it says "right"
    """,
    "tasks.md": """
        ## 1. Draft: the "answer"

        - [ ] 1.1 Write a draft, with no {{ .placeholder }} in it

        ## 2. Delivery

        - [ ] 2.1 Deliver the draft
    """,
}
FOLDER = ".compozy/tasks/work"
PLAIN = "echo Answer. > PLAN.md; openspec-to-compozy --plain PLAN.md"


def set_up(lab, server, arms, **keys):
    """Each arm is a command that leaves a plan, and the phases that follow it."""
    lab.quick_task().write({f"tools/change/{name}": text for name, text in CHANGE.items()})
    lab.experiment(
        {name: {"phases": [name, *phases]} for name, (_, *phases) in arms.items()},
        defaults={"model": MODEL, "seats": ["only"]},
        seats={"only": {"base_url": server.url, "api_key_env": "MADE_UP_KEY", "jobs": 2}},
        phases={name: {"command": command, "seats": []} for name, (command, *_) in arms.items()},
        design={"repeats": 1},
        limits={"attempts": 4, "timeout": "8m"},
    )
    lab.change(**keys)
    return operator(lab.root.parent / "home", MADE_UP_KEY=KEY)


def faults(lab):
    return [entry["outcome"]["fault"] for entry in lab.ledger() if entry.get("outcome", {}).get("fault")]


def met_lost_tools(lab):
    """Returns whether CompozyOS lost its tools in a review, as it may by chance. No other fault may have happened."""
    assert all("compozy.review" in fault["detail"] and "own tool for" in fault["detail"] for fault in faults(lab))
    return bool(faults(lab))


def count_reviews(server):
    return sum(loop_step(seen) == "review" and seen.turn == 0 for seen in server.requests)


OPENSPEC = "mkdir -p openspec/changes; cp -r $FAIRTRIAL_TOOLS/change openspec/changes/add-answer"


@needs_compozy
def test_converted_plans_are_implemented_and_reviewed_side_by_side(lab):
    """Run it on an idle machine. On a busy one, CompozyOS can lose its tools in every attempt at a review."""
    both_began = threading.Barrier(2)

    def script(seen):
        if loop_step(seen) == "task_01" and seen.turn == 0:
            both_began.wait(200)
        review = "grep -qx right answer.txt"
        return play_loops(seen, f"echo $TASK >> order.txt; {FAIL}", review, SOLVE)

    own_model = f"sed -i 's/^type: .*/&\\nruntime: {{model: claude-opus-4-5}}/' {FOLDER}/task_01.md"
    arms = {
        "plain": (f"{PLAIN}; {own_model}", "compozy.implement"),
        "openspec": (OPENSPEC, "compozy.convert", "compozy.implement"),
    }
    with ModelServer(script) as server:
        result = lab.run(env=set_up(lab, server, arms))
    for trial in result["trials"]:
        assert trial["metrics"]["primary"] == 1 and set(trial["flags"]) <= {"resumed"}
        assert end_states(trial) == {"implement-tasks": "done", "review-and-fix": "done"}
        assert {usage["phase"] for usage in trial["usage"]} == {"compozy.build", "compozy.review"}
    delivered = lab.evidence("first.1.openspec", "delivered.diff")
    assert "+task_01\n+task_02\n" in delivered and "+status: resolved" in delivered
    assert any("no {{ .placeholder }} in it" in seen.text for seen in server.requests if loop_step(seen) == "task_01")
    assert {(seen.model, seen.key) for seen in server.requests} == {(MODEL, KEY)}
    assert result["spend"]["requests"] == len(server.requests)
    if not met_lost_tools(lab):
        assert count_reviews(server) == 4
        assert sum(trial["metrics"]["output_tokens"] for trial in result["trials"]) == OUTPUT * len(server.requests)
    assert "idle-method" not in findings(result)
    assert "review-and-fix   openspec  done 1" in lab.full("report")
    lab.cli("verify")


@needs_compozy
def test_a_loop_that_gives_up_is_scored_and_not_tried_again(lab):
    def script(seen):
        if loop_step(seen) == "task_02":
            return Say('{"status": "blocked", "summary": "The plan makes no sense."}')
        return play_loops(seen, SOLVE, review="false")

    arms = {
        "unreadable": (f"{PLAIN}; echo No graph. > {FOLDER}/_tasks.md", "compozy.implement"),
        "blocked": (OPENSPEC, "compozy.convert", "compozy.implement"),
        "never-clean": (PLAIN, "compozy.review"),
    }
    with ModelServer(script) as server:
        result = lab.run(env=set_up(lab, server, arms))
    assert {t["arm"]: (t["metrics"]["primary"], end_states(t)) for t in result["trials"]} == {
        "unreadable": (0, {"implement-tasks": "quarantined"}),
        "blocked": (1, {"implement-tasks": "quarantined"}),
        "never-clean": (0, {"review-and-fix": "exhausted"}),
    }
    assert all("exit" in trial["flags"] for trial in result["trials"])
    assert met_lost_tools(lab) or count_reviews(server) == 3


@needs_compozy
@pytest.mark.parametrize(("failure", "kind"), [("401", "revoked-key"), ("rate", "rate-limit"), ("500", "overload")])
def test_a_providers_failure_within_a_loop_is_a_fault(lab, failure, kind):
    def fail(seen):
        return failure if loop_step(seen) and seen.turn == 1 else None

    with ModelServer(lambda seen: play_loops(seen, SOLVE), fail) as server:
        env = set_up(lab, server, {"plain": (PLAIN, "compozy.implement")}, limits={"attempts": 1})
        result = lab.run(env=env, code=3)
    assert {fault["kind"] for fault in faults(lab)} == {kind}
    assert [trial["metrics"] for trial in result["trials"]] == [{}]


@needs_compozy
def test_an_agent_that_cannot_start_is_a_fault(lab):
    lab.write({"tools/claude-agent-acp": "#!/bin/sh\nsleep 1; exit 1\n"})
    with ModelServer() as server:
        result = lab.run(env=set_up(lab, server, {"plain": (PLAIN, "compozy.implement")}), code=3)
    assert [fault["kind"] for fault in faults(lab)] == ["exit-75"] * 4
    assert "could not start claude-agent-acp" in faults(lab)[0]["detail"]
    assert [trial["metrics"] for trial in result["trials"]] == [{}]


@needs_compozy
def test_a_loop_that_loses_its_own_tools_is_a_fault(lab):
    # The real program, except that the extension is switched off once the run has begun.
    wrapper = """
        #!/bin/sh
        real=$COMPOZY_DIR/bin/compozy
        [ "$1 $2" = "loop run" ] || exec $real "$@"
        $real "$@" && $real extension disable spec-cycle >&2
    """
    lab.write({"tools/compozy": wrapper})
    with ModelServer(lambda seen: play_loops(seen, SOLVE, review="false")) as server:
        lab.run(env=set_up(lab, server, {"plain": (PLAIN, "compozy.review")}, limits={"attempts": 1}), code=3)
    assert [fault["kind"] for fault in faults(lab)] == ["exit-75"]
    assert "own tool for write_artifacts failed" in faults(lab)[0]["detail"]


@needs_compozy
def test_a_timeout_ends_the_daemon_and_leaves_the_loop_unfinished(lab):
    lab.write({"tools/claude-agent-acp": "#!/bin/sh\nexec sleep 600\n"})
    # The daemon's socket is left behind, so the next phase could still reach a daemon that lived on.
    look = "export COMPOZY_HOME=$(echo /tmp/compozy-*); test -S $COMPOZY_HOME/daemon.sock && compozy workspace list"
    phases = {
        "compozy.build": {"timeout": "20s", "continue_on_failure": True},
        "look": {"command": f"{look}; test $? = 69 && {SOLVE}", "seats": []},
    }
    with ModelServer() as server:
        result = lab.run(env=set_up(lab, server, {"plain": (PLAIN, "compozy.build", "look")}, phases=phases))
    (trial,) = trials_of(result, "plain")
    assert (trial["metrics"]["primary"], end_states(trial)) == (1, {"implement-tasks": "unfinished"})
    assert "timeout" in trial["flags"]
