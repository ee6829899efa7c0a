"""What a request's event tells of the model's answer."""

import pickle

import pytest

from fairtrial.core.secrets import Scrubber
from fairtrial.core.usage import Exchange, RecordedRequest
from fairtrial.execution import answer_summary
from fairtrial.execution.answer_summary import summarise_answer, summarise_call
from fairtrial.execution.result import UsageMeter
from fairtrial.model.events import AnswerSummary
from fairtrial.transcripts.messages import ToolCall
from support.model_server import _WRITERS, Say, Seen, Use

SECRET = "made-up-key-0123456789abcdef"


def exchange(api, events):
    return Exchange(RecordedRequest(requested="m"), api, "", {}, events)


def scrubber():
    scrub = Scrubber()
    scrub.add("KEY", SECRET)
    return scrub


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", ["anthropic", "responses", "chat", "gemini"])
def test_a_requests_event_has_the_text_and_the_calls_of_each_providers_answer(api, streamed):
    events, seen = [], Seen(api, "", {}, None, {}, "m", "", 0, True)
    meter = UsageMeter("main", "one", events.append, scrubber())
    for step in (Use("shell", {"timeout": 5, "command": f"KEY={SECRET} pytest\n  -x"}), Say("All\ndone.")):
        whole, pieces, _ = _WRITERS[api](step, seen, "m", 1)
        meter.add_exchange(exchange(api, pieces if streamed else [whole]))
    called, said = (event.answer for event in events)
    assert list(map(str, called.calls)) == ["shell KEY=[secret:KEY] pytest -x"]
    assert said == AnswerSummary("All\ndone.")


@pytest.mark.parametrize(
    ("name", "arguments", "shown"),
    [
        ("Write", {"content": "a long text", "file_path": "src/a.py"}, "src/a.py"),
        ("Grep", {"path": "src", "pattern": "def main"}, "def main"),
        ("shell", {"command": ["bash", "-lc", "make test"], "workdir": "/work"}, "make test"),
        ("str_replace_editor", {"command": "view", "path": "a.py"}, "view a.py"),
        ("apply_patch", {"input": "*** Begin Patch\n*** Update File: a.py\n@@\n*** Add File: b.py\n"}, "a.py b.py"),
        ("Task", {"prompt": "Look at it all", "description": "Explore"}, "Explore"),
        ("mcp__oracle__consult", {"depth": 3, "question": "Why?"}, "Why?"),
        ("ExitPlanMode", {}, ""),
        ("Bash", {"command": "\x1b[2Jls\u202e\ud800"}, "\\x1b[2Jls\\u202e?"),
    ],
)
def test_a_call_is_shown_by_its_main_argument(name, arguments, shown):
    assert summarise_call(ToolCall("1", name, arguments), Scrubber()).argument == shown


def test_a_huge_answer_makes_a_small_event_and_no_cut_leaves_half_of_a_secret():
    text = "a" * (answer_summary.MAX_TEXT_CHARACTERS - 20) + SECRET + "\x1b" * 100_000
    command = "b" * (answer_summary.MAX_ARGUMENT_CHARACTERS - 20) + SECRET + "c" * 100_000
    calls = [{"type": "tool_use", "name": "n" * 1000, "input": {"command": command}}] * 50
    summary = summarise_answer(exchange("anthropic", [{"content": [{"text": text}, *calls]}]), scrubber())
    assert (len(summary.calls), summary.calls_left_out) == (20, 30)
    assert len(pickle.dumps(summary)) < 10_000 and "made-up" not in repr(summary) and "\x1b" not in summary.text


def test_an_answer_that_cannot_be_summarised_is_still_counted():
    class Broken(Scrubber):
        def __call__(self, data):
            assert b"odd" not in data
            return data

    events = []
    UsageMeter("main", "one", events.append, Broken()).add_exchange(exchange("anthropic", [{"content": "odd"}]))
    assert [(event.usage.request.requested, event.answer) for event in events] == [("m", AnswerSummary())]
