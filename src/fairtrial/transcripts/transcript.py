"""One line of talk with a model. Of each request it keeps only what is new."""

from dataclasses import dataclass, field

from fairtrial.core.usage import Exchange, Tokens
from fairtrial.transcripts.messages import Message, ParsedPrompt, ToolResult

# An agent may paste its whole history into one message, so without a cap memory would grow with the square.
MAX_TEXT_CHARACTERS = 200_000


@dataclass
class ConversationStep:
    message: Message
    time: str
    copied: bool = False  # history that the first request came with
    model: str = ""
    tokens: Tokens | None = None


@dataclass
class Conversation:
    opening_hash: int  # a hash of its first user message
    tools: frozenset[str]
    first_request: int  # the numbers of its first and latest requests
    latest_request: int = 0
    message_count: int = 0  # messages in its latest request
    steps: list[ConversationStep] = field(default_factory=list)
    turns: list[ConversationStep] = field(default_factory=list)

    def add_turn(self, prompt: ParsedPrompt, answer: Message, exchange: Exchange, number: int) -> None:
        for message in self._select_new_messages(prompt):
            if message.text or message.calls:
                self.steps.append(
                    ConversationStep(_truncate_message(message), exchange.time, copied=message.source == "agent")
                )
            for result in message.results:
                self._attach_tool_result(result)
        turn = ConversationStep(
            _truncate_message(answer), exchange.time, model=exchange.request.model, tokens=exchange.request.tokens
        )
        self.steps.append(turn)
        self.turns.append(turn)
        for result in answer.results:
            self._attach_tool_result(result)
        self.latest_request, self.message_count = number, len(prompt.messages)

    def is_latest_answer(self, message: Message) -> bool:
        """Whether `message` is this conversation's latest answer, sent back as history."""
        mine = self.turns[-1].message
        if not (mine.calls and message.calls):
            return bool(message.text) and mine.text.split() == message.text.split()
        ours, theirs = mine.calls[-1], message.calls[-1]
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
    half = MAX_TEXT_CHARACTERS // 2
    if len(text) <= MAX_TEXT_CHARACTERS:
        return text
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
