"""Counts the model requests of one run of an agent, reports each to the driver, and keeps the transcript."""

from collections import defaultdict

from fairtrial.core.secrets import Scrubber
from fairtrial.core.usage import Exchange, ModelNames, RecordedRequest, Tokens
from fairtrial.model.outcome import EventSink, MeteredRequest
from fairtrial.transcripts.transcript import Transcript


class UsageMeter:
    """Adds up the tokens and models of one phase's requests, and reports each request as it is made."""

    def __init__(self, phase: str, seat: str, emit: EventSink, scrub: Scrubber, declared: str = "") -> None:
        self._phase, self._seat, self._emit, self._scrub, self._declared = phase, seat, emit, scrub, declared
        self.transcript = Transcript()
        self.request_count = 0
        self.may_spend = True
        self.counted: dict[str, list[Tokens | None]] = defaultdict(list)
        self.abandoned: dict[str, list[Tokens | None]] = defaultdict(list)  # by the agent, with no token count
        self._answers: list[tuple[int, ModelNames]] = []  # each with the number of its conversation's first request

    @property
    def usage(self) -> dict[str, tuple[Tokens | None, ...]]:
        """Each model's tokens, request by request. An abandoned answer must not hide what all the others cost."""
        return {model: tuple(used) for model, used in (self.counted or self.abandoned).items()}

    @property
    def is_lower_bound(self) -> bool:
        """Whether `usage` leaves out an answer that the agent abandoned before its tokens were known."""
        return bool(self.counted and self.abandoned)

    @property
    def main_models(self) -> tuple[ModelNames, ...]:
        """The models of the main conversation. Where no tools set that apart, those of every conversation."""
        main, conversations = self.transcript.main_conversation, self.transcript.conversations
        if main and main.tools:
            # Once its history is compacted, the main conversation goes on as a new one with the same tools.
            later = [each for each in conversations if each.first_request > main.latest_request]
            conversations = [main, *(each for each in later if each.tools == main.tools)]
        wanted = {conversation.first_request for conversation in conversations}
        return tuple(dict.fromkeys(names for first, names in self._answers if first in wanted))

    def add_exchange(self, exchange: Exchange) -> None:
        """Count a request that passed the gateway, and add it and its answer to the transcript."""
        request = self.add_request(exchange.request)
        self.transcript.add_exchange(exchange)
        if request.ok:
            latest = max(self.transcript.conversations, key=lambda each: each.latest_request)
            self._answers.append((latest.first_request, ModelNames(requested=request.requested, served=request.model)))

    def add_request(self, request: RecordedRequest) -> RecordedRequest:
        """Count a request, report it to the driver, and return it as it is recorded."""
        request = request.replace(
            declared=self._declared,
            requested=self._clean_model_name(request.requested),
            served=self._clean_model_name(request.served),
            others={self._clean_model_name(model): tokens for model, tokens in request.others.items()},
        )
        self.request_count += 1
        if not (request.ok or request.failures or request.tokens):
            self.abandoned[request.model].append(None)
        elif request.ok or not request.failures:  # what the provider broke off is spend, but not the arm's cost
            for model, tokens in ((request.model, request.tokens), *request.others.items()):
                if tokens != Tokens():
                    self.counted[model].append(tokens)
        self.may_spend = self._emit(MeteredRequest(phase=self._phase, seat=self._seat, request=request))
        return request

    def _clean_model_name(self, model: str) -> str:
        return self._scrub(model.encode(errors="replace"))[:200].decode(errors="ignore")
