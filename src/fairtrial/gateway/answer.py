"""Follows one answer: its model, its usage, its error, and whether it came whole."""

import json
from contextlib import suppress

from fairtrial.core.usage import Api, Tokens
from fairtrial.gateway.tokens import count_tokens
from fairtrial.gateway.wire import Json, load, table, tables, text

_RAW_BYTES, _RAW_PARTS = 16_384, 100


class Answer:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.events: list[Json] = []
        self.model = ""
        self.usage: Json = {}
        self.error: Json | None = None
        self.whole = False
        self._stopped = False  # the model has finished, though usage may yet follow
        self._counted = False  # the usage is final, and no running figure

    @property
    def tokens(self) -> Tokens | None:
        return count_tokens(self.api, self.usage) if self._counted else None

    @property
    def raw_usage(self) -> Json:
        """The provider's own object, unless it could not be stored and read back."""
        with suppress(ValueError):  # an infinite number, or half a surrogate pair
            data = json.dumps(self.usage, allow_nan=False, ensure_ascii=False).encode()
            if len(data) <= _RAW_BYTES and data.count(b"{") + data.count(b"[") <= _RAW_PARTS:
                return self.usage
        return {}

    def read_event(self, data: bytes) -> Json:
        if data == b"[DONE]" and self.api == "chat" and self.events and not self.error:
            self.whole = self._counted = True
        event = table(load(data))
        if event:
            self._read(event)
        return event

    def end_stream(self, cleanly: bool) -> None:
        """Gemini has no closing event, and some Chat servers leave theirs out."""
        if self._stopped and not self.error and (self.api == "gemini" or (self.api == "chat" and cleanly)):
            self.whole = self._counted = True

    def read_body(self, data: bytes) -> None:
        body = load(data)
        if isinstance(body, list):  # Gemini's stream without alt=sse
            for event in tables(body):
                self._read(event)
            self.end_stream(cleanly=True)
        elif table(body):
            self._read(body)
            content = any(body.get(name) is not None for name in ("content", "output", "promptFeedback"))
            self._counted = True
            self.whole = not self.error and (content or bool(body.get("choices") or body.get("candidates")))

    def _read(self, event: Json) -> None:
        self.events.append(event)
        kind = event.get("type")
        inner = table(event.get("message")) or table(event.get("response")) or event
        self.model = text(inner.get("model") or inner.get("modelVersion")) or self.model
        usage = table(inner.get("usage") or inner.get("usageMetadata"))
        self.usage |= {name: value for name, value in usage.items() if value is not None}  # figures are cumulative
        choices = tables(event.get("choices") or event.get("candidates"))
        reasons = [choice.get("finish_reason") or choice.get("finishReason") for choice in choices]
        self._stopped |= any(reasons) or bool(table(event.get("promptFeedback")).get("blockReason"))
        if inner.get("error") or kind in ("error", "response.failed") or "error" in reasons:
            self.error = inner
        if usage and kind in ("response.completed", "response.incomplete", "response.failed"):
            self._counted = True
        if kind == "message_delta" and usage.get("output_tokens") is not None:  # else message_start's figure stands
            self._counted = True
        if kind in ("message_stop", "response.completed", "response.incomplete"):
            self.whole = not self.error
