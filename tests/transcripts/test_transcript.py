"""Sorting requests into conversations, and exporting them as ATIF."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.model.experiment import Phase, UptakeRule
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trial.audit import AuditChecklist, audit_phase
from support.agent_loop import APIS, exchange, talk
from support.model_server import ModelServer, Say, Shell

ROOT_KEYS = {"schema_version", "agent", "steps", "trajectory_id", "final_metrics", "subagent_trajectories", "extra"}
STEP_KEYS = {"step_id", "source", "message", "timestamp", "observation", "is_copied_context"}
AGENT_KEYS = {"model_name", "reasoning_content", "tool_calls", "metrics"}


def check_atif(document):
    json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
    assert document.keys() <= ROOT_KEYS and document["steps"]
    for number, step in enumerate(document["steps"], 1):
        assert step["step_id"] == number and isinstance(step["message"], str)
        assert step.keys() <= (STEP_KEYS | AGENT_KEYS if step["source"] == "agent" else STEP_KEYS)
        calls = {call["tool_call_id"]: call["arguments"] for call in step.get("tool_calls", ())}
        assert all(isinstance(arguments, dict) for arguments in calls.values())
        assert all(result["source_call_id"] in calls for result in step.get("observation", {}).get("results", ()))
    for other in document.get("subagent_trajectories", ()):
        check_atif(other)


def script(seen):
    if not seen.has_tools:
        return Say("A title")
    return Shell(f"step {seen.turn}") if seen.turn < 2 else Say("Helped." if "helper" in seen.text else "Done.")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_title_a_subagent_and_the_main_conversation_are_kept_apart(api, stream):
    transcript = Transcript()
    with ModelServer(script) as server:
        list(talk(server, transcript, api, "Name this", stream=stream, tools=()))
        main = talk(server, transcript, api, "the task", stream=stream)
        helper = talk(server, transcript, api, "helper", stream=stream)
        for step in (main, helper, helper, main, helper, main):
            next(step)
    transcript.add_exchange(exchange(api, server.requests[-1].body, [], ok=False))
    document = transcript.to_atif("agent", "1")
    check_atif(document)
    assert (transcript.turns, len(transcript.tool_calls), transcript.final_message) == (7, 4, "Done.")
    assert [step["message"] for step in document["steps"]] == ["Be good.", "the task", "", "", "Done."]
    assert document["steps"][3]["tool_calls"][0]["arguments"] == {"command": "step 1"}
    assert document["steps"][3]["observation"]["results"][0]["content"] == "output 3 of the task"
    assert document["final_metrics"]["total_prompt_tokens"] == 450
    assert [other["steps"][-1]["message"] for other in document["subagent_trajectories"]] == ["A title", "Helped."]


def chat(transcript, messages, answer):
    body = {"messages": messages, "tools": [{"function": {"name": "bash"}}]}
    transcript.add_exchange(
        exchange("chat", json.loads(json.dumps(body)), [{"choices": [{"message": {"content": answer}}]}])
    )


def test_the_last_words_come_from_after_a_compaction():
    transcript = Transcript()
    chat(transcript, [{"role": "user", "content": "task"}], "A summary.")
    chat(transcript, [{"role": "user", "content": "Go on from the summary"}], "Done.")
    assert transcript.final_message == "Done."


def test_memory_grows_with_the_turns_and_not_their_square():
    transcript, history = Transcript(), []
    tracemalloc.start()
    for turn in range(100):
        history.append({"role": "user", "content": f"{turn} " + "x" * 5000})
        chat(transcript, history, f"answer {turn}")
        history.append({"role": "assistant", "content": f"answer {turn}"})
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(transcript.conversations) == 1 and held < 3_000_000


def spoil(value, draw):
    """A real request or event, with parts of it replaced."""
    if draw(st.integers(0, 7)) == 7:
        return draw(st.sampled_from([None, 1, True, float("nan"), "", "\ud800", "{'", "[" * 5000, [], [[]], {"a": []}]))
    if isinstance(value, dict):
        return {key: spoil(item, draw) for key, item in value.items()}
    return [spoil(item, draw) for item in value] if isinstance(value, list) else value


@pytest.fixture(scope="module")
def samples():
    found = []

    class Keeper(Transcript):
        def add_exchange(self, exchange):
            found.append(exchange)
            super().add_exchange(exchange)

    with ModelServer(script) as server:
        for api in APIS:
            for stream in (False, True):
                list(talk(server, Keeper(), api, "the task", stream=stream))
    return found


@given(data=st.data())
def test_garbage_never_raises(samples, data):
    transcript, first = Transcript(), data.draw(st.integers(0, 7)) * 3
    for sample in samples[first : first + 3]:
        transcript.add_exchange(exchange(sample.api, spoil(sample.body, data.draw), spoil(sample.events, data.draw)))
    check_atif(transcript.to_atif("agent", "1"))
    watch, phase = (
        AuditChecklist(uptake=(UptakeRule(tool="x"), UptakeRule(skill="y"))),
        Phase(name="p", prompt="", timeout=1),
    )
    rest = {"final_message": "", "changed": [], "refused_hosts": [], "mcp_failed": []}
    audit_phase(watch, phase, transcript, output=data.draw(st.binary()), **rest).fingerprint()
