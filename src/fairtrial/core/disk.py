"""The commands now running. One that fills the disk is ended and cleared, so the run need not stop for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_quota_checks: list[Callable[[], bool]] = []


@contextmanager
def register_quota_check(took_too_much: Callable[[], bool]) -> Iterator[None]:
    _quota_checks.append(took_too_much)
    try:
        yield
    finally:
        _quota_checks.remove(took_too_much)


def is_any_command_over_quota() -> bool:
    return any(took_too_much() for took_too_much in tuple(_quota_checks))
