"""The commands now running. One that fills the disk is ended and cleared, so the run need not stop for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_running: list[Callable[[], bool]] = []


@contextmanager
def suspect(took_too_much: Callable[[], bool]) -> Iterator[None]:
    _running.append(took_too_much)
    try:
        yield
    finally:
        _running.remove(took_too_much)


def one_took_too_much() -> bool:
    return any(took_too_much() for took_too_much in tuple(_running))
