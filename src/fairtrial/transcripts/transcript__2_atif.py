"""Writes conversations in the Agent Trajectory Interchange Format."""

from collections.abc import Sequence
from typing import Any

from fairtrial.core.untrusted_json__1_untrusted_json import as_str
from fairtrial.transcripts.transcript import Conversation, ConversationStep

_ATIF_SCHEMA_VERSION = "ATIF-v1.7"


def _build_atif_document(
    main: Conversation | None, others: Sequence[Conversation], agent: str, version: str
) -> dict[str, Any]:
    document = _build_atif_trajectory(main, "main", agent, version)
    if others:
        document["subagent_trajectories"] = [
            _build_atif_trajectory(talk, f"conversation-{number}", agent, version)
            for number, talk in enumerate(others, 2)
        ]
    return document


def _build_atif_trajectory(talk: Conversation | None, name: str, agent: str, version: str) -> dict[str, Any]:
    about = {"name": agent, "version": version}
    document: dict[str, Any] = {"schema_version": _ATIF_SCHEMA_VERSION, "trajectory_id": name, "agent": about}
    if talk is None:
        # The format wants at least one step.
        return document | {"steps": [{"step_id": 1, "source": "system", "message": "No request was answered."}]}
    about["model_name"] = as_str(talk.turns[0].model)
    totals = {"total_steps": len(talk.steps)}
    if all(turn.tokens for turn in talk.turns):
        each = [_build_atif_metrics(turn) for turn in talk.turns]
        totals |= {f"total_{key}": sum(metrics[key] for metrics in each) for key in each[0]}
    return document | {
        "steps": [_build_atif_step(number, step) for number, step in enumerate(talk.steps, 1)],
        "final_metrics": totals,
        "extra": {"tools": sorted(map(as_str, talk.tools))},
    }


def _build_atif_step(number: int, step: ConversationStep) -> dict[str, Any]:
    message = step.message
    calls, results = [], []
    for position, call in enumerate(message.calls, 1):
        name = as_str(call.id) or f"call-{number}-{position}"
        calls.append({"tool_call_id": name, "function_name": as_str(call.name), "arguments": call.arguments})
        if call.result:
            results.append({"source_call_id": name, "content": as_str(call.result.text)})
    optional = {"timestamp": step.time, "is_copied_context": step.copied}
    if message.source == "agent":
        optional |= {
            "model_name": as_str(step.model),
            "reasoning_content": as_str(message.reasoning),
            "tool_calls": calls,
            "observation": results and {"results": results},
            "metrics": _build_atif_metrics(step),
        }
    required = {"step_id": number, "source": message.source, "message": as_str(message.text)}
    return required | {key: value for key, value in optional.items() if value}


def _build_atif_metrics(step: ConversationStep) -> dict[str, int]:
    if (tokens := step.tokens) is None:
        return {}
    return {
        "prompt_tokens": tokens.input + tokens.cache_read + tokens.cache_write,
        "completion_tokens": tokens.output,
        "cached_tokens": tokens.cache_read,
    }
