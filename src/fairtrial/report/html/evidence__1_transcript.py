"""An ATIF trajectory as turns to read."""

import json
from collections.abc import Iterator
from typing import Any


def _parse_transcript_turns(text: str) -> list[tuple[str, str]] | None:
    """Who spoke and what they said. None unless it has the expected shape."""
    try:
        document = json.loads(text)
        turns = list(_list_trajectory_turns(document))
        for number, other in enumerate(document.get("subagent_trajectories", ()), 2):
            turns += [(f"conversation {number}: {who}", words) for who, words in _list_trajectory_turns(other)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return turns


def _list_trajectory_turns(document: Any) -> Iterator[tuple[str, str]]:
    for step in document["steps"]:
        if reasoning := step.get("reasoning_content"):
            yield "reasoning", str(reasoning)
        if message := step.get("message"):
            yield str(step["source"]), str(message)
        for call in step.get("tool_calls", ()):
            yield f"calls {call['function_name']}", json.dumps(call["arguments"], ensure_ascii=False, indent=1)
        for answer in step.get("observation", {}).get("results", ()):
            yield "result", str(answer["content"])
