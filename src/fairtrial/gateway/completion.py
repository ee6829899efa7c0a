"""Handles one request for a completion: sends it, retries it, relays the answer and records the usage.

A failed request is retried six times, after 1, 2, 4, 8, 16 and 32 seconds, or longer if the provider asks. A spent
budget ends the retries. Each failure is handled as follows:
- After a 401, a 403 or an invalid key, the key is fetched again and tried once more. The fault is `revoked-key`.
- A 402, no credit, or a daily or subscription limit ends the phase with `no-quota`.
- An answer by another model, or an unknown model, ends the phase with `wrong-model`.
- Any other 429, or a 413 for tokens a minute, is retried. The fault is `rate-limit`.
- A 5xx, no connection, or a web server's own 404 is retried. So is a silence of 280 seconds in a stream, or of 30
  minutes otherwise. The fault is `overload`.
- No connection, a 404 or a web page, where no model has ever answered, stops the run with `wrong-address`.
- An answer that breaks before any of it was passed on is retried. If it breaks later, so does the agent's connection.
  The fault is `broken-stream`, or the stream's own error.
- A prompt that is too long, or any other 4xx, is passed on and is no fault.

A provider has stalled when a stream brings only keep-alives for 280 seconds, or an unstreamed answer takes 30 minutes.
The limit is half of the phase's timeout if that is less. A thinking model sounds the same, so a stalled stream may run
for up to 30 minutes.

A phase that times out after a stall has the fault `overload`. If it times out during a shorter silence, the gateway
keeps listening. The timeout is scored if the answer goes on, and is a fault if the silence becomes a stall. An agent
that gives up after a minute of silence has met a broken stream.
"""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from fairtrial.core import limits
from fairtrial.core.faults import Fault, FaultError, FaultKind
from fairtrial.core.usage import Api, Exchange, RecordedRequest, Tokens
from fairtrial.gateway.decoding import SseEvent, SseSplitter
from fairtrial.gateway.model_names import is_azure_deployment_name, is_requested_model
from fairtrial.gateway.phase_context import PhaseContext
from fairtrial.gateway.request import ModelRequest
from fairtrial.gateway.response import ResponseParser, is_progress_event
from fairtrial.gateway.upstream import NETWORK_ERRORS, STREAM_TIMEOUT, UNSTREAMED_TIMEOUT, UpstreamError, classify_error

_MAX_RETRIES = 6
_MAX_RETRY_WAIT_SECONDS = 60.0
_READ_AFTER_HANG_UP_SECONDS = 3.0  # to go on reading for the usage after the agent hangs up
_AGENT_GAVE_UP_SECONDS = 60.0  # a hang-up after this much silence in a stream means that the provider failed
_POLL_SECONDS = 0.05
_WRONG_MODEL_REMEDY = "If that is the model you want, give its name in `model`"
_TRANSIENT_FAULTS = (FaultKind.RATE_LIMIT, FaultKind.OVERLOAD, FaultKind.BROKEN_STREAM)


def make_error_response(status: int, message: str) -> web.Response:
    """Return the gateway's own JSON error response, which tells the agent not to retry."""
    body = {"type": "error", "error": {"type": "gateway_error", "code": status, "message": message}}
    return web.json_response(body, status=status, headers={"x-should-retry": "false"})


class CompletionHandler:
    """Forwards one completion request to the provider, with retries, and relays and meters the answer."""

    def __init__(self, phase: PhaseContext, api: Api, http_request: web.BaseRequest, request: ModelRequest) -> None:
        self._phase, self._http_request, self._request = phase, http_request, request
        self._time = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._asked_at = self._tried_at = self._progress_at = time.monotonic()
        self._answer = ResponseParser(api)
        self._reply: web.StreamResponse | None = None
        self._failures: list[FaultKind] = []
        self._last_error: UpstreamError | None = None  # the last failure, until a later try succeeds
        self._size = len(request.data)
        self._maybe_billed = self._in_flight = self._recorded = self._was_sent = False
        self._agent_gone = asyncio.Event()
        # A provider that makes no progress for this long has stalled. Until then, its model may be thinking.
        read_timeout = STREAM_TIMEOUT if request.streamed else UNSTREAMED_TIMEOUT
        self._stall_seconds = min(read_timeout, phase.config.timeout / 2)

    def handle_agent_hang_up(self, task: asyncio.Task[web.StreamResponse]) -> None:
        """Note that the agent has gone, and cancel `task` once nothing more can be learned from the provider."""
        self._agent_gone.set()
        gone_at, timed_out = time.monotonic(), self._phase.status.is_out_of_time()
        max_silence = min(_AGENT_GAVE_UP_SECONDS if self._request.streamed else STREAM_TIMEOUT, self._stall_seconds)
        if not (timed_out or self._recorded or self._last_error) and self._seconds_since_progress() > max_silence:
            self._note_failure(UpstreamError(FaultKind.OVERLOAD, "the provider was silent until the agent gave up"))

        def cancel_when_sure() -> None:
            # Whether a timeout is the arm's own depends on whether the provider was thinking or had stalled.
            undecided = self._progress_at < gone_at and self._seconds_since_progress() < self._stall_seconds
            if timed_out and undecided and not (task.done() or self._phase.config.should_stop()):
                asyncio.get_running_loop().call_later(_POLL_SECONDS, cancel_when_sure)
            else:
                task.cancel()

        asyncio.get_running_loop().call_later(_READ_AFTER_HANG_UP_SECONDS, cancel_when_sure)

    async def run(self) -> web.StreamResponse:
        """Send the request and record its usage. Return the response for the agent, which may be an error."""
        phase = self._phase
        phase.unrecovered.note_request(self._request)
        try:
            if await self._may_call_provider():
                await self._send_with_retries()
        except FaultError as stop:
            self._failures.append(stop.fault.kind)
            phase.status.abort_phase(stop.fault)
            self._drop_agent_connection()
        except asyncio.CancelledError:
            pass  # by handle_agent_hang_up
        except Exception as error:  # our own bug must not be scored as the arm's failure
            phase.callbacks.abort_on_error(error)
            self._drop_agent_connection()
        if self._agent_gone.is_set() and self._was_sent and not self._recorded:
            self._check_for_stall()
        phase.status.end_wait(self, time.monotonic())
        if self._last_error:
            phase.unrecovered.note_failure(self._request, self._last_error.to_fault())
        self._record_exchange()
        if self._reply is None:
            why = phase.status.fault or self._last_error or "the trial's result is known"
            return make_error_response(400, f"fairtrial stopped this request: {why}")
        return self._reply

    async def _may_call_provider(self) -> bool:
        """Return False if the phase is being ended. Raise FaultError if the budget is spent."""
        status = self._phase.status
        with status.count_as_wait_if_slow():
            if status.ended_early or await self._phase.callbacks.is_needless(self._answer.api, self._request.body):
                status.ended_early = True
                return False
            if not status.fault and not await self._phase.callbacks.may_spend():
                raise FaultError(FaultKind.BUDGET, "the budget is spent")
        return not status.fault

    def _seconds_since_progress(self) -> float:
        return time.monotonic() - self._progress_at

    def _is_auxiliary(self) -> bool:
        return self._phase.unrecovered.is_auxiliary_request(self._request)

    def _note_progress(self) -> None:
        # An unstreamed answer is always silent until it is complete, so it has stalled only if the agent never got it.
        if self._request.streamed or self._agent_gone.is_set():
            self._check_for_stall()
        self._progress_at = time.monotonic()

    def _check_for_stall(self) -> None:
        status, silence = self._phase.status, self._seconds_since_progress()
        # Where the try has failed, its time is off the arm's clock already.
        if silence >= self._stall_seconds and not (self._last_error or self._is_auxiliary()):
            status.longest_stall = max(status.longest_stall, silence)

    async def _send_with_retries(self) -> None:
        status, retries, refreshed, fresh_key = self._phase.status, 0, False, False
        while error := await self._try_each_url(fresh_key):
            fresh_key = False
            if error.kind is None:
                if self._request.adds_usage and not self._reply_has_started and "stream_options" in error.message:
                    self._request.adds_usage = False  # the server objects to our addition, not to the agent
                    continue
                status.request_too_long |= error.too_long
                status.last_refusal, self._last_error = error.message, None
                return
            if self._agent_gone.is_set() and error.kind is FaultKind.BROKEN_STREAM:
                return  # the agent had left already, so it lost nothing by this
            self._note_failure(error)
            if error.kind is FaultKind.REVOKED_KEY and not refreshed and not self._reply_has_started:
                refreshed = fresh_key = True
                continue
            if self._reply_has_started or error.kind not in _TRANSIENT_FAULTS:
                self._give_up(error, at_once=error.kind not in _TRANSIENT_FAULTS)
                return
            if retries == _MAX_RETRIES or (error.retry_after or 0) > _MAX_RETRY_WAIT_SECONDS:
                self._give_up(error, at_once=True)
                return
            if self._maybe_billed:
                self._record_failed_try()
            backoff = min(self._phase.config.first_retry_seconds * 2**retries, _MAX_RETRY_WAIT_SECONDS)
            pause = max(error.retry_after or 0, backoff)
            retries += 1
            self._phase.callbacks.report_wait(error.kind, pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._agent_gone.wait(), pause)
            if self._agent_gone.is_set() or not await self._may_call_provider():
                return

    @property
    def _reply_has_started(self) -> bool:
        return self._reply is not None and self._reply.prepared

    def _note_failure(self, error: UpstreamError) -> None:
        assert error.kind
        self._last_error = error
        self._failures.append(error.kind)
        self._phase.status.begin_wait(self, self._tried_at)

    def _give_up(self, error: UpstreamError, at_once: bool) -> None:
        """Pass a failure on to the agent. End the phase for a bad key or no quota, or `at_once` for a main request."""
        self._drop_agent_connection()
        if self._reply is None:
            self._reply = make_error_response(502, error.message)
        whole_seat = error.kind in (FaultKind.REVOKED_KEY, FaultKind.NO_QUOTA)
        # A title's model may be missing before any main request has shown that it is only a title.
        maybe_auxiliary = error.kind is FaultKind.WRONG_MODEL and not self._request.has_tools
        if whole_seat or (at_once and not maybe_auxiliary and not self._is_auxiliary()):
            self._phase.status.abort_phase(error.to_fault())

    def _drop_agent_connection(self) -> None:
        """Close a started reply without its last chunk, so that no client takes a broken stream for a whole one."""
        if self._reply_has_started and self._http_request.transport:
            self._http_request.transport.close()

    async def _try_each_url(self, fresh_key: bool) -> UpstreamError | None:
        """Try the URL that last answered and, if the server does not know that path, the other candidate."""
        upstream, index = self._phase.upstream, self._phase.upstream.url_index
        error = await self._send_once(index, fresh_key)
        unknown_path = error is not None and error.wrong_address and self._reply is not None
        if unknown_path and not self._phase.status.answer_count and upstream.has_second_url(self._request):
            first = error, self._reply
            error = await self._send_once(index + 1, fresh_key=False)
            if error is None:
                upstream.url_index = index + 1
            elif error.wrong_address:  # what the likelier URL said is the more useful
                error, self._reply = first
        if error and error.wrong_address:
            base = urlsplit(self._phase.config.base_url or "")
            self._phase.status.wrong_address_error = f"{base.netloc.rpartition('@')[2]}{base.path}: {error.message}"
        return error

    async def _send_once(self, url_index: int, fresh_key: bool) -> UpstreamError | None:
        upstream = self._phase.upstream
        self._tried_at = self._progress_at = time.monotonic()
        self._phase.status.end_wait(self, self._tried_at)
        self._answer, self._reply, self._in_flight, self._was_sent = ResponseParser(self._answer.api), None, True, True
        try:
            response = await upstream.send(self._http_request, self._request, url_index, fresh_key)
        except FaultError:
            self._in_flight = False
            raise
        except NETWORK_ERRORS as cause:
            self._in_flight = False
            self._maybe_billed |= isinstance(cause, aiohttp.SocketTimeoutError | aiohttp.ServerDisconnectedError)
            unreachable = isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            return UpstreamError(FaultKind.OVERLOAD, upstream.describe_error(cause), wrong_address=unreachable)
        async with response:
            self._in_flight = False
            self._maybe_billed |= response.status == 200
            kind = response.headers.get("content-type", "")
            # The ChatGPT back end names no type for its streams.
            may_stream = self._request.streamed or not self._request.body
            is_stream = response.status == 200 and ("event-stream" in kind or (may_stream and "json" not in kind))
            error = await (self._relay_stream(response) if is_stream else self._read_unstreamed_response(response))
        if error and response.status == 200 and "html" in kind and not self._answer.events:
            self._maybe_billed = False
            return replace(error, message="it answered with a web page", wrong_address=True)
        if self._answer.error and len(self._answer.events) == 1 and not self._answer.usage:
            self._maybe_billed = False  # the model never began
        return error

    async def _read_unstreamed_response(self, response: aiohttp.ClientResponse) -> UpstreamError | None:
        upstream = self._phase.upstream
        try:
            data = await upstream.read_scrubbed_body(response)
        except NETWORK_ERRORS as error:
            if response.status == 200:
                return UpstreamError(FaultKind.BROKEN_STREAM, upstream.describe_error(error))
            data = b""
        self._size += len(data)
        reply = web.Response(status=response.status, body=data, headers=upstream.scrub_headers(response))
        if response.status != 200:
            self._reply = reply
            return classify_error(response.status, response.headers, data)
        self._note_progress()
        self._answer.read_body(data)
        self._check_served_model()
        if self._answer.is_complete or self._answer.error:
            self._set_reply(reply)
        return self._finish_response("the answer was cut short or held no completion")

    async def _relay_stream(self, response: aiohttp.ClientResponse) -> UpstreamError | None:
        splitter, answer, problem, before = SseSplitter(), self._answer, "", self._size
        while not answer.error:
            try:
                chunk = await response.content.readany()
            except NETWORK_ERRORS as error:
                problem = self._phase.upstream.describe_error(error)
                break
            self._size += len(chunk)
            await self._forward_events(response, splitter.feed(chunk) if chunk else splitter.finish())
            if self._size - before > limits.REQUEST_BYTES:
                problem = f"the answer is over {limits.format_megabytes(limits.REQUEST_BYTES)}"
            elif self._seconds_since_progress() > UNSTREAMED_TIMEOUT:
                problem = "the stream sent nothing but keep-alives for half an hour"
            if problem or not chunk:
                break
        answer.end_stream(cleanly=not problem)
        return self._finish_response(problem or "the stream ended without its final event")

    async def _forward_events(self, response: aiohttp.ClientResponse, sse_events: list[SseEvent]) -> None:
        upstream, answer, out = self._phase.upstream, self._answer, []
        for sse_event in sse_events:
            event = answer.read_event(upstream.scrub(sse_event.data))
            if is_progress_event(event):
                self._note_progress()
            # An agent that did not ask for usage may not expect a chunk with no choices.
            if not (self._request.adds_usage and event.get("usage") and event.get("choices") == []):
                out.append(upstream.scrub_error(sse_event.raw) if answer.error else upstream.scrub(sse_event.raw))
        self._check_served_model()
        if answer.is_complete:
            self._record_exchange()  # before the agent can ask again, so that the budget knows of it
        if not self._reply_has_started:
            error = self._classify_embedded_error()
            if not (answer.events or any(sse_event.raw.lstrip().startswith(b":") for sse_event in sse_events)):
                return
            if error and error.kind:  # nothing has left yet, so the gateway can still try again
                return
            self._set_reply(web.StreamResponse(headers=upstream.scrub_headers(response)))
        assert self._reply is not None
        with suppress(ConnectionError):  # the agent hung up, and the usage is still to come
            await self._reply.prepare(self._http_request)
            if out:
                await self._reply.write(b"".join(out))

    def _set_reply(self, reply: web.StreamResponse) -> None:
        self._reply = reply
        if not self._agent_gone.is_set():  # an answer that the agent gave up waiting for is no recovery
            self._last_error = None

    def _classify_embedded_error(self) -> UpstreamError | None:
        if not self._answer.error:
            return None
        # The rest of a failed response echoes the prompt, whose words must not be taken for the error's.
        error = self._answer.error.get("error") or self._answer.error | {"instructions": None, "tools": None}
        return classify_error(200, {}, self._phase.upstream.scrub_error(json.dumps({"error": error}).encode()))

    def _finish_response(self, problem: str) -> UpstreamError | None:
        if not self._answer.is_complete:
            return self._classify_embedded_error() or UpstreamError(FaultKind.BROKEN_STREAM, problem)
        self._record_exchange()
        return None

    def _check_served_model(self) -> None:
        request, served = self._request, self._answer.model
        if FaultKind.WRONG_MODEL in self._failures or not (request.model and served):
            return
        base_url = self._phase.config.base_url or ""
        if request.alias == request.model and is_azure_deployment_name(request.model, base_url):
            return
        if not is_requested_model(request.model, served) and not is_requested_model(request.alias, served):
            # The answer is still read to its end: it is paid for, and its usage belongs in the record.
            self._failures.append(FaultKind.WRONG_MODEL)
            detail = f"{request.alias} was asked for, and {served} answered. {_WRONG_MODEL_REMEDY}"
            self._phase.status.abort_phase(Fault(kind=FaultKind.WRONG_MODEL, detail=detail))

    def _record_failed_try(self) -> None:
        """Record the try that just failed as a request of its own, so that the budget knows of it before the next."""
        self._record_exchange()
        self._failures, self._size = [], len(self._request.data)
        self._maybe_billed = self._recorded = self._was_sent = False

    def _record_exchange(self) -> None:
        if self._recorded or not self._was_sent:  # the provider never saw one that we turned away
            return
        self._recorded = True
        phase, answer, request = self._phase, self._answer, self._request
        if answer.is_complete:
            phase.status.answer_count += 1
            phase.unrecovered.note_answer(request, self._asked_at)
        recorded = RecordedRequest(
            requested=request.model,
            alias=request.alias if request.alias != request.model else "",
            served=answer.model,
            ok=answer.is_complete,
            tokens=answer.tokens if self._maybe_billed or self._in_flight else Tokens(),
            partial=answer.partial_tokens,
            others=answer.other_model_tokens,
            raw=answer.raw_usage,
            size=self._size,
            failures=tuple(self._failures),
        )
        phase.callbacks.record_exchange(Exchange(recorded, answer.api, self._time, request.body, list(answer.events)))
