"""The values that describe one request to a model: its tokens, its models and its content."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fairtrial.core.faults import FaultKind
from fairtrial.core.values import Value

Api = Literal["anthropic", "responses", "chat", "gemini"]


class Tokens(NamedTuple):
    """The token counts of a model request. The first four never overlap, and reasoning counts as output."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cache_write_1h: int = 0  # the part of cache_write that is kept for an hour, at a higher price


class RecordedRequest(Value):
    """The ledger's account of one model request. A failed try that may have been billed gets one of its own."""

    requested: str  # the model that the agent named
    served: str = ""  # the model that the answer named
    ok: bool = True  # a whole answer came
    tokens: Tokens | None = None  # None is unknown. A request that was turned away has zeros
    raw: dict[str, Any] = {}  # the provider's own usage object
    size: int = 0  # bytes sent and received, from which an unknown cost is estimated
    failures: tuple[FaultKind, ...] = ()  # each try that failed, though a later one may have succeeded
    source: Literal["gateway", "agent"] = "gateway"
    declared: str = ""  # the phase's `model`
    alias: str = ""  # the seat's name for `requested`, which was sent in its place
    partial: Tokens | None = None  # where `tokens` is unknown, what the provider had counted when the answer broke off
    others: dict[str, Tokens] = {}  # what other models used for this answer, such as an advisor

    @property
    def model(self) -> str:
        """The model that answered or, if the answer named none, the one that was asked for."""
        return self.served or self.alias or self.requested


class ModelNames(Value):
    """A model's name as the agent asked for it, and as the provider gave it in its answer."""

    requested: str
    served: str


@dataclass(frozen=True)
class Exchange:
    """A model request together with its full content and answer, from which transcripts are built."""

    request: RecordedRequest
    api: Api
    time: str  # ISO 8601, when it was sent
    body: dict[str, Any]  # what the agent sent
    events: list[dict[str, Any]]  # each JSON event of a streamed answer, or the one body of a plain one
