"""Sorts a phase's requests into conversations, and exports them in the Agent Trajectory Interchange Format (ATIF).

The main conversation is the first to call a tool, and the others are under `subagent_trajectories`. If no request of a
phase passed the gateway, its counts are unknown. So are the trial's totals, unless that phase is a `command` that could
reach no model.
"""

from dataclasses import dataclass, field
from typing import Any

from fairtrial.core.untrusted_json import as_str
from fairtrial.core.usage import Api, Exchange, Tokens
from fairtrial.transcripts.messages import Message, ParsedPrompt, ToolCall, ToolResult, parse_exchange, parse_request

# An agent may paste its whole history into one message, so without a cap memory would grow with the square.
_MAX_TEXT_CHARACTERS = 200_000
_ATIF_SCHEMA_VERSION = "ATIF-v1.7"


@dataclass
class ConversationStep:
    """One message in a conversation, with its time and, for an answer, its model and tokens."""

    message: Message
    time: str
    copied: bool = False  # history that the first request came with
    model: str = ""
    tokens: Tokens | None = None


@dataclass
class Conversation:
    """One thread of messages with a model, such as a subagent's. It keeps only what is new in each request."""

    opening_hash: int  # of its first user message
    tools: frozenset[str]
    first_request: int  # the numbers of its first and latest requests
    latest_request: int = 0
    message_count: int = 0  # messages in its latest request
    steps: list[ConversationStep] = field(default_factory=list)
    turns: list[ConversationStep] = field(default_factory=list)

    def add_turn(self, prompt: ParsedPrompt, answer: Message, exchange: Exchange, number: int) -> None:
        """Add the new messages of the phase's request `number`, and its answer."""
        for message in self._select_new_messages(prompt):
            if message.text or message.calls:
                copied = message.source == "agent"
                self.steps.append(ConversationStep(_truncate_message(message), exchange.time, copied))
            for result in message.results:
                self._attach_tool_result(result)
        request = exchange.request
        turn = ConversationStep(_truncate_message(answer), exchange.time, model=request.model, tokens=request.tokens)
        self.steps.append(turn)
        self.turns.append(turn)
        for result in answer.results:
            self._attach_tool_result(result)
        self.latest_request, self.message_count = number, len(prompt.messages)

    def add_tool_results(self, prompt: ParsedPrompt) -> None:
        """Give the calls of the latest answer the results that a request brings, though it has no answer yet."""
        for message in self._select_new_messages(prompt):
            for result in message.results:
                self._attach_tool_result(result)

    def is_latest_answer(self, message: Message) -> bool:
        """Return whether `message` is this conversation's latest answer, sent back as history."""
        latest = self.turns[-1].message
        if not (latest.calls and message.calls):
            return bool(message.text) and latest.text.split() == message.text.split()
        ours, theirs = latest.calls[-1], message.calls[-1]
        return ours.id == theirs.id if ours.id else (ours.name, ours.arguments) == (theirs.name, theirs.arguments)

    def _select_new_messages(self, prompt: ParsedPrompt) -> list[Message]:
        messages = prompt.messages
        if not self.turns:
            return messages
        last = max((at for at, message in enumerate(messages) if message.source == "agent"), default=-1)
        if prompt.previous_answer_id:
            return [message for message in messages[last + 1 :] if message.source != "system"]
        if last < 0 or not self.is_latest_answer(messages[last]):
            # The agent dropped or rewrote the latest answer.
            return messages[max(last + 1, min(self.message_count, len(messages) - 1)) :]
        return messages[last + 1 :]

    def _attach_tool_result(self, result: ToolResult) -> None:
        step = next((step for step in reversed(self.steps) if step.message.calls), None)
        waiting = [call for call in step.message.calls if call.result is None] if step else []
        by_id = (call for call in waiting if call.id and call.id == result.call_id)
        by_order = (call for call in waiting if not call.id and result.name in ("", call.name))
        if call := next(by_id, None) or next(by_order, None):
            call.result = ToolResult(result.call_id, _truncate_text(result.text), result.failed)


def _truncate_message(message: Message) -> Message:
    return Message(message.source, _truncate_text(message.text), message.calls, [], message.reasoning, message.id)


def _truncate_text(text: str) -> str:
    half = _MAX_TEXT_CHARACTERS // 2
    if len(text) <= _MAX_TEXT_CHARACTERS:
        return text
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


class Transcript:
    """Everything that one phase and its models said to each other, sorted into conversations."""

    def __init__(self) -> None:
        self.conversations: list[Conversation] = []
        self.tools: set[str] = set()  # every tool that was offered
        self.turns = 0
        self._lines: dict[str, None] = {}
        self._seen_text_hashes: set[int] = set()

    def add_exchange(self, exchange: Exchange) -> None:
        """Add a successful request and its answer to the conversation that it continues, or to a new one."""
        if not exchange.request.ok:
            return
        prompt, answer = parse_exchange(exchange)
        self.turns += 1
        self._collect_prompt_lines(prompt)
        conversation = self._find_continued_conversation(prompt)
        if conversation is None:
            conversation = Conversation(_hash_opening(prompt), frozenset(prompt.tools), self.turns)
            self.conversations.append(conversation)
        conversation.add_turn(prompt, answer, exchange, self.turns)

    def add_tool_results(self, api: Api, body: Any) -> None:
        """Take the results of tool calls from a request that has not been sent, and may never be."""
        prompt = parse_request(api, body)
        if conversation := self._find_continued_conversation(prompt):
            conversation.add_tool_results(prompt)

    @property
    def prompt_lines(self) -> list[str]:
        """Each distinct line of the system prompts, user messages and tool descriptions."""
        return list(self._lines)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Every tool call that the models made, in all conversations."""
        return [call for each in self.conversations for turn in each.turns for call in turn.message.calls]

    @property
    def main_conversation(self) -> Conversation | None:
        """The conversation that did the work. One that picks a title or a model may come first, but has no tools."""
        for conversation in self.conversations:
            if any(turn.message.calls for turn in conversation.turns):
                return conversation
        if with_tools := [each for each in self.conversations if each.tools]:
            return max(with_tools, key=lambda each: len(each.tools))
        return max(self.conversations, key=_count_turns_and_characters, default=None)

    @property
    def final_message(self) -> str:
        """The text of the model's last answer in the main conversation."""
        last = self.main_conversation
        if last is None:
            return ""
        for later in self.conversations:
            # Once its history is compacted, the main conversation goes on as a new one with the same tools.
            if later.first_request > last.latest_request and later.tools and later.tools == last.tools:
                last = later
        return as_str(last.turns[-1].message.text)

    def to_atif(self, agent: str, version: str) -> dict[str, Any]:
        """Return the transcript as an ATIF document, in which the other conversations are subagents of the main one."""
        main = self.main_conversation
        document = _build_atif_trajectory(main, "main", agent, version)
        if others := [conversation for conversation in self.conversations if conversation is not main]:
            document["subagent_trajectories"] = [
                _build_atif_trajectory(conversation, f"conversation-{number}", agent, version)
                for number, conversation in enumerate(others, 2)
            ]
        return document

    def _collect_prompt_lines(self, prompt: ParsedPrompt) -> None:
        self.tools.update(prompt.tools)
        for text in (*(item.text for item in prompt.messages if item.source != "agent"), *prompt.tools.values()):
            if hash(text) not in self._seen_text_hashes:
                self._seen_text_hashes.add(hash(text))
                self._lines.update(dict.fromkeys(text.splitlines()))

    def _find_continued_conversation(self, prompt: ParsedPrompt) -> Conversation | None:
        recent = sorted(self.conversations, key=lambda conversation: -conversation.latest_request)
        if prompt.previous_answer_id:
            return next((each for each in recent if each.turns[-1].message.id == prompt.previous_answer_id), None)
        # A request for a summary or a title repeats the history, but without the tools.
        recent = [each for each in recent if prompt.tools or not each.tools]
        same_opening = [each for each in recent if each.opening_hash == _hash_opening(prompt)]
        last_answer = next((message for message in reversed(prompt.messages) if message.source == "agent"), None)
        for conversation in (*same_opening, *recent):
            if last_answer and conversation.is_latest_answer(last_answer):
                return conversation
        return next((each for each in same_opening if len(prompt.messages) > each.message_count), None)


def _hash_opening(prompt: ParsedPrompt) -> int:
    return hash(next((message.text for message in prompt.messages if message.source == "user"), ""))


def _count_turns_and_characters(conversation: Conversation) -> tuple[int, int]:
    return len(conversation.turns), sum(len(step.message.text) for step in conversation.steps)


def _build_atif_trajectory(conversation: Conversation | None, name: str, agent: str, version: str) -> dict[str, Any]:
    agent_info = {"name": agent, "version": version}
    document: dict[str, Any] = {"schema_version": _ATIF_SCHEMA_VERSION, "trajectory_id": name, "agent": agent_info}
    if conversation is None:
        # The format wants at least one step.
        return document | {"steps": [{"step_id": 1, "source": "system", "message": "No request was answered."}]}
    agent_info["model_name"] = as_str(conversation.turns[0].model)
    totals = {"total_steps": len(conversation.steps)}
    if all(turn.tokens for turn in conversation.turns):
        each = [_build_atif_metrics(turn) for turn in conversation.turns]
        totals |= {f"total_{key}": sum(metrics[key] for metrics in each) for key in each[0]}
    return document | {
        "steps": [_build_atif_step(number, step) for number, step in enumerate(conversation.steps, 1)],
        "final_metrics": totals,
        "extra": {"tools": sorted(map(as_str, conversation.tools))},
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
            "observation": {"results": results} if results else None,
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
