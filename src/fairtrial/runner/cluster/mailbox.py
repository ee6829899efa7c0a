"""The one thing that Dask runs: an actor through which messages pass.

Attempts are not Dask tasks, since Dask runs a lost task again by itself, and that would spend money unrecorded.
"""

import asyncio
import threading
import time
import weakref
from collections import deque
from contextlib import suppress

from fairtrial.runner.cluster.outpost import Outpost
from fairtrial.runner.cluster.peer import Lost, Sealed

COLLECT_SECONDS = 2.0
SILENCE_SECONDS = 60.0


class _Outbox:
    def __init__(self) -> None:
        self.messages: deque[Sealed] = deque()
        self.heard = time.monotonic()
        self.waker: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None

    def add(self, message: Sealed) -> None:
        self.messages.append(message)
        if self.waker:
            with suppress(RuntimeError):  # the worker is closing
                self.waker[0].call_soon_threadsafe(self.waker[1].set)


class Mailbox:
    def __init__(self) -> None:
        self._outbox, self._turn = _Outbox(), 0
        self._outpost = Outpost(self._outbox.add)
        released = threading.Event()
        weakref.finalize(self, released.set)  # Dask drops an actor whose client has gone
        threading.Thread(target=_keep_watch, args=(self._outpost, self._outbox, released), daemon=True).start()

    async def post(self, message: Sealed) -> None:
        self._outpost.peer.receive(message)

    async def collect(self, turn: int) -> list[Sealed]:
        """`turn` shows a lost reply, or a mailbox that Dask has made again on a restarted worker."""
        if turn != self._turn or self._outpost.peer.closed.is_set():
            raise Lost("its messages were lost")
        outbox, arrived = self._outbox, asyncio.Event()
        self._turn, outbox.heard, outbox.waker = turn + 1, time.monotonic(), (asyncio.get_running_loop(), arrived)
        if not outbox.messages:
            with suppress(TimeoutError):
                await asyncio.wait_for(arrived.wait(), COLLECT_SECONDS)
        return [outbox.messages.popleft() for _ in range(len(outbox.messages))]


def _keep_watch(outpost: Outpost, outbox: _Outbox, released: threading.Event) -> None:
    while not released.wait(1) and time.monotonic() - outbox.heard < SILENCE_SECONDS:
        pass
    outpost.close()
