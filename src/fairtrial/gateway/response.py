"""Parses a provider's answer in any API: its model, its token counts, its error, and whether it is complete.

Sources of the rules for counting tokens:
- after a server-side fallback at Anthropic, the model that took over is the one that answered:
  https://platform.claude.com/docs/en/build-with-claude/refusals-and-fallback/server-side-fallback/troubleshooting
- in Responses and Chat, cached and cache-write tokens are part of the input's count:
  https://learn.microsoft.com/en-us/javascript/api/@azure/ai-projects/responseusageinputtokensdetails
- in Chat, tokens found only in total_tokens are output:
  https://discuss.ai.google.dev/t/question-with-usage-in-openai-compatibility/98760
- at Gemini, cached tokens are part of the prompt's count, tool-use prompts are input, and thoughts are output:
  https://docs.langchain4j.dev/apidocs/dev/langchain4j/model/google/genai/GoogleGenAiTokenUsage.html
- Anthropic's compactions and advisors, and the counts of Groq, Mistral, OpenRouter and Grok: the recorded traffic
  that docs/gateway.md credits

In that traffic, two usage objects gave no tokens, because they hold only zeros or no count.
"""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

from fairtrial.core.untrusted_json import JsonObject, as_dict, as_dicts, as_str
from fairtrial.core.usage import Api, Tokens
from fairtrial.gateway.decoding import parse_json
from fairtrial.gateway.model_names import is_requested_model

_MAX_RAW_USAGE_BYTES, _MAX_RAW_USAGE_CONTAINERS = 16_384, 100
# Finish reasons by which a provider says that it, and not the model, ended the answer.
_FAILED_FINISH_REASONS = ("error", "insufficient_system_resource", "network_error")
_KEEP_ALIVE_EVENTS = ("ping", "keepalive", "response.in_progress", "response.queued")
# As DeepSeek, Mistral and Moonshot spell it.
_NONSTANDARD_CACHE_READ_KEYS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")


def is_progress_event(event: JsonObject) -> bool:
    """Return whether an event brings more of the answer, and does not merely keep the connection open."""
    if not event or event.get("type") in _KEEP_ALIVE_EVENTS:
        return False
    choices = as_dicts(event.get("choices") or event.get("candidates"))
    for choice in choices:
        parts = [as_dict(choice.get("delta")), *as_dicts(as_dict(choice.get("content")).get("parts"))]
        if any(value for part in parts for name, value in part.items() if name != "role"):
            return True
        if choice.get("text") or choice.get("finish_reason") or choice.get("finishReason"):
            return True
    return not choices and event.get("choices") != []


class ResponseParser:
    """Reads one answer, streamed or not, and keeps its model, usage and error, and whether it is complete."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.events: list[JsonObject] = []
        self.model = ""
        self.usage: JsonObject = {}
        self.error: JsonObject | None = None
        self.is_complete = False
        self._model_finished = False  # usage may yet follow
        self._usage_is_final = False  # as opposed to a running figure

    @property
    def tokens(self) -> Tokens | None:
        """The final token counts, or None if they are unknown."""
        return count_tokens(self.api, self.usage) if self._usage_is_final else None

    @property
    def partial_tokens(self) -> Tokens | None:
        """The tokens that the provider had counted so far, if the answer ended before its final count."""
        return None if self._usage_is_final else count_tokens(self.api, self.usage)

    @property
    def other_model_tokens(self) -> dict[str, Tokens]:
        """The tokens that other models, such as an advisor, used for an Anthropic answer. Its totals leave them out."""
        steps: dict[str, list[Tokens]] = defaultdict(list)
        for step in as_dicts(self.usage.get("iterations")):
            model = as_str(step.get("model"))
            declined = step.get("type") == "message" and model and not is_requested_model(model, self.model)
            if step.get("type") == "advisor_message" or declined:
                with suppress(ValueError):
                    steps[model or "advisor"].append(_count_anthropic_step_tokens(step))
        return {model: _sum_tokens(counts) for model, counts in steps.items() if counts}

    @property
    def raw_usage(self) -> JsonObject:
        """The provider's own usage object, or an empty one if it could not be stored and read back."""
        with suppress(ValueError):  # an infinite number, or half a surrogate pair
            data = json.dumps(self.usage, allow_nan=False, ensure_ascii=False).encode()
            if len(data) <= _MAX_RAW_USAGE_BYTES and data.count(b"{") + data.count(b"[") <= _MAX_RAW_USAGE_CONTAINERS:
                return self.usage
        return {}

    def read_event(self, data: bytes) -> JsonObject:
        """Read the data of one streamed event, and return it parsed."""
        if data == b"[DONE]" and self.api == "chat" and self.events and not self.error:
            self.is_complete = self._usage_is_final = True
        if event := as_dict(parse_json(data)):
            self._apply_event(event)
        return event

    def end_stream(self, cleanly: bool) -> None:
        """Mark an ended stream complete if the model had finished: Gemini and some Chat servers send no last event."""
        if self._model_finished and not self.error and (self.api == "gemini" or (self.api == "chat" and cleanly)):
            self.is_complete = self._usage_is_final = True

    def read_body(self, data: bytes) -> None:
        """Read the whole body of an answer that was not streamed."""
        body = parse_json(data)
        if isinstance(body, list):  # Gemini's stream without alt=sse
            for event in as_dicts(body):
                self._apply_event(event)
            self.end_stream(cleanly=True)
        elif as_dict(body):
            self._apply_event(body)
            content = any(body.get(name) is not None for name in ("content", "output", "promptFeedback"))
            self._usage_is_final = True
            self.is_complete = not self.error and (content or bool(body.get("choices") or body.get("candidates")))

    def _apply_event(self, event: JsonObject) -> None:
        self.events.append(event)
        kind, groq = event.get("type"), as_dict(event.get("x_groq"))
        inner = as_dict(event.get("message")) or as_dict(event.get("response")) or event
        choices = as_dicts(event.get("choices") or event.get("candidates"))
        # After a refusal, Anthropic may hand the rest of a stream to another model.
        handed_to = as_dict(as_dict(event.get("content_block")).get("to")).get("model")
        self.model = as_str(handed_to or inner.get("model") or inner.get("modelVersion")) or self.model
        holders = (inner, groq, *choices)
        usage = as_dict(inner.get("usageMetadata") or next(filter(None, (each.get("usage") for each in holders)), None))
        self.usage |= {name: value for name, value in usage.items() if value is not None}  # figures are cumulative
        reasons = [choice.get("finish_reason") or choice.get("finishReason") for choice in choices]
        self._model_finished |= any(reasons) or bool(as_dict(event.get("promptFeedback")).get("blockReason"))
        if inner.get("error") or kind in ("error", "response.failed"):
            self.error = inner
        elif failure := groq.get("error") or next((r for r in reasons if r in _FAILED_FINISH_REASONS), None):
            # The rest of the event holds the model's words, which must not be taken for the error's.
            error = next(filter(None, (choice.get("error") for choice in choices)), None)
            self.error = {"error": error or {"message": f"the provider ended the answer with {failure}"}}
        if usage and (kind in ("response.completed", "response.incomplete", "response.failed") or self.error):
            self._usage_is_final = True
        if kind == "message_delta" and usage.get("output_tokens") is not None:  # else message_start's figure stands
            self._usage_is_final = True
        if kind in ("message_stop", "response.completed", "response.incomplete"):
            self.is_complete = not self.error


def count_tokens(api: Api, usage: JsonObject) -> Tokens | None:
    """Convert a provider's usage object to disjoint token counts for the model that answered.

    Return None where counts are missing, contradict each other, or are the zeros of a server that does not count.
    """
    counters = {"anthropic": _count_anthropic_tokens, "gemini": _count_gemini_tokens}
    try:
        tokens = counters.get(api, _count_openai_tokens)(usage)
    except ValueError:
        return None
    return tokens if min(tokens) >= 0 and any(tokens) and tokens.cache_write_1h <= tokens.cache_write else None


def _required_count(value: Any) -> int:
    if type(value) not in (int, float) or not 0 <= value < 2**53 or value % 1:
        raise ValueError(value)
    return int(value)


def _optional_count(*spellings: Any) -> int:
    """Return the first non-zero value among a count's spellings, or 0. Raise ValueError if it is no count."""
    return _required_count(next(filter(None, spellings), 0))


def _sum_tokens(counts: list[Tokens]) -> Tokens:
    return Tokens(*map(sum, zip(*counts, strict=True)))


def _count_anthropic_tokens(usage: JsonObject) -> Tokens:
    # The totals leave out the tokens of a server-side compaction.
    compactions = [step for step in as_dicts(usage.get("iterations")) if step.get("type") == "compaction"]
    return _sum_tokens([_count_anthropic_step_tokens(step) for step in (usage, *compactions)])


def _count_anthropic_step_tokens(usage: JsonObject) -> Tokens:
    return Tokens(
        input=_required_count(usage.get("input_tokens")),
        cache_read=_optional_count(usage.get("cache_read_input_tokens")),
        cache_write=_optional_count(usage.get("cache_creation_input_tokens")),
        output=_required_count(usage.get("output_tokens")),
        cache_write_1h=_optional_count(as_dict(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
    )


def _count_openai_tokens(usage: JsonObject) -> Tokens:
    input_word, output_word = ("prompt", "completion") if "prompt_tokens" in usage else ("input", "output")
    prompt = _required_count(usage.get(f"{input_word}_tokens"))
    details = as_dict(usage.get(f"{input_word}_tokens_details"))
    read = _optional_count(details.get("cached_tokens"), *(usage.get(name) for name in _NONSTANDARD_CACHE_READ_KEYS))
    written = _optional_count(details.get("cache_write_tokens"), usage.get("cache_creation_input_tokens"))
    output = _required_count(usage.get(f"{output_word}_tokens"))
    # Some compatible servers count reasoning in the total alone.
    output = max(output, _optional_count(usage.get("total_tokens")) - prompt)
    if written <= read <= prompt < read + written:
        read -= written  # OpenRouter counts what it has just put in Gemini's cache as read too
    if read > prompt and details.get("text_tokens") == prompt:
        prompt += read  # Grok on Azure leaves its cached preamble out of the prompt's count
    return Tokens(prompt - read - written, read, written, output)


def _count_gemini_tokens(usage: JsonObject) -> Tokens:
    read = _optional_count(usage.get("cachedContentTokenCount"))
    prompt = _required_count(usage.get("promptTokenCount")) + _optional_count(usage.get("toolUsePromptTokenCount"))
    output = _optional_count(usage.get("candidatesTokenCount")) + _optional_count(usage.get("thoughtsTokenCount"))
    return Tokens(prompt - read, read, 0, output)
