"""All that one phase said to its models, sorted into conversations."""

from typing import Any

from fairtrial.core.untrusted_json__1_untrusted_json import as_dict, as_dicts, as_str
from fairtrial.core.usage import Exchange
from fairtrial.transcripts import api_parsers as anthropic
from fairtrial.transcripts import api_parsers__1_chat as chat
from fairtrial.transcripts import api_parsers__2_responses as responses
from fairtrial.transcripts import api_parsers__3_gemini as gemini
from fairtrial.transcripts.messages import ParsedPrompt, ToolCall
from fairtrial.transcripts.transcript import Conversation
from fairtrial.transcripts.transcript__2_atif import _build_atif_document

_PARSERS_BY_API = {
    "anthropic": (anthropic.parse_anthropic_prompt, anthropic.parse_anthropic_answer),
    "responses": (responses.parse_responses_prompt, responses.parse_responses_answer),
    "chat": (chat.parse_chat_prompt, chat.parse_chat_answer),
    "gemini": (gemini.parse_gemini_prompt, gemini.parse_gemini_answer),
}


class Transcript:
    def __init__(self) -> None:
        self.conversations: list[Conversation] = []
        self.tools: set[str] = set()  # every tool that was offered
        self.turns = 0
        self._lines: dict[str, None] = {}
        self._known: set[int] = set()

    def add_exchange(self, exchange: Exchange) -> None:
        if not exchange.request.ok:
            return
        read_prompt, read_answer = _PARSERS_BY_API[exchange.api]
        prompt = read_prompt(as_dict(exchange.body))
        prompt.messages = [message for message in prompt.messages if message.text or message.calls or message.results]
        self.turns += 1
        self._collect_prompt_lines(prompt)
        opening = hash(next((message.text for message in prompt.messages if message.source == "user"), ""))
        conversation = self._find_continued_conversation(prompt, opening)
        if conversation is None:
            conversation = Conversation(opening, frozenset(prompt.tools), self.turns)
            self.conversations.append(conversation)
        conversation.add_turn(prompt, read_answer(as_dicts(exchange.events)), exchange, self.turns)

    @property
    def prompt_lines(self) -> list[str]:
        """Each distinct line of the system prompts, user messages and tool descriptions."""
        return list(self._lines)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for talk in self.conversations for turn in talk.turns for call in turn.message.calls]

    @property
    def main_conversation(self) -> Conversation | None:
        """Requests for a title or a route may come first, but they offer no tools and are short."""
        working = (talk for talk in self.conversations if any(turn.message.calls for turn in talk.turns))
        equipped = [talk for talk in self.conversations if talk.tools]
        return (
            next(working, None)
            or max(equipped, key=lambda talk: len(talk.tools), default=None)
            or max(self.conversations, key=_measure_conversation, default=None)
        )

    @property
    def final_message(self) -> str:
        last = self.main_conversation
        if last is None:
            return ""
        for talk in self.conversations:
            # Once its history is compacted, the main conversation goes on as a new one with the same tools.
            if talk.first_request > last.latest_request and talk.tools and talk.tools == last.tools:
                last = talk
        return as_str(last.turns[-1].message.text)

    def to_atif(self, agent: str, version: str) -> dict[str, Any]:
        main = self.main_conversation
        return _build_atif_document(main, [talk for talk in self.conversations if talk is not main], agent, version)

    def _collect_prompt_lines(self, prompt: ParsedPrompt) -> None:
        self.tools.update(prompt.tools)
        for text in (*(item.text for item in prompt.messages if item.source != "agent"), *prompt.tools.values()):
            if hash(text) not in self._known:
                self._known.add(hash(text))
                self._lines.update(dict.fromkeys(text.splitlines()))

    def _find_continued_conversation(self, prompt: ParsedPrompt, opening: int) -> Conversation | None:
        recent = sorted(self.conversations, key=lambda talk: -talk.latest_request)
        if prompt.previous_answer_id:
            return next((talk for talk in recent if talk.turns[-1].message.id == prompt.previous_answer_id), None)
        # A request for a summary or a title repeats the history, but without the tools.
        recent = [talk for talk in recent if prompt.tools or not talk.tools]
        alike = [talk for talk in recent if talk.opening_hash == opening]
        said = next((message for message in reversed(prompt.messages) if message.source == "agent"), None)
        if said and (found := next((talk for talk in (*alike, *recent) if talk.is_latest_answer(said)), None)):
            return found
        return next((talk for talk in alike if len(prompt.messages) > talk.message_count), None)


def _measure_conversation(talk: Conversation) -> tuple[int, int]:
    return len(talk.turns), sum(len(step.message.text) for step in talk.steps)
