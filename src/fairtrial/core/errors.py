"""The errors that a user can meet. Each carries the exit code of the command that it ends."""

import errno
from collections.abc import Iterable


class FairtrialError(Exception):
    """An error that the user can act on. Only its message is shown, with no traceback."""

    exit_code = 2


class CheckFailed(FairtrialError):
    """Raised when a check fails, such as calibration, the rehearsal or the integrity of the record."""

    exit_code = 1


class BadInput(FairtrialError):
    """Raised when a file or an option is invalid, or this machine lacks something that is needed."""

    exit_code = 2


class Unfinished(FairtrialError):
    """Raised when work stopped early and running the same command again will resume it."""

    exit_code = 3


def suggest_spelling(word: str, known: Iterable[str]) -> str:
    """Return a "Did you mean" sentence with the nearest known word, or else one that lists them all."""
    import difflib

    choices = sorted(known)
    if near := difflib.get_close_matches(word.lower().replace("-", "_"), choices, n=1, cutoff=0.6):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "None is defined."


def is_disk_full_error(error: BaseException) -> bool:
    """Return whether an exception means that the disk is full or the user's quota is used up."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
