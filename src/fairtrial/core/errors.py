"""The errors that a user can meet. Each carries the exit code of the command that it ends."""

import difflib
import errno
from collections.abc import Iterable


class FairtrialError(Exception):
    """A problem that the user can act on. Its message is whole: no traceback is shown."""

    exit_code = 2


class CheckFailed(FairtrialError):
    """Calibration, the rehearsal or the registration did not hold."""

    exit_code = 1


class BadInput(FairtrialError):
    """A file, an option or this machine is not as it must be."""

    exit_code = 2


class Unfinished(FairtrialError):
    """The work stopped, and the same command resumes it."""

    exit_code = 3


def suggest_spelling(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    choices = sorted(known)
    near = difflib.get_close_matches(word.lower().replace("-", "_"), choices, n=1, cutoff=0.6)
    if near:
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "None is defined."


def is_disk_full_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
