"""Decides the checks that need no model, on one piece of work.

- With several phases, the reply is that of the last phase that has a model. If none has, it is the last phase's
  standard output.
- `added` looks only in text files. A line is not added if it only moved within its file or with a renamed file, or if
  the arm's `files` or `setup` put it there.
- `commit` counts commits on any branch.
- In `ran` and `tool`, only `*` and `?` are special. A command that a hook refused was not run. A tool call that failed
  counts only against `expect = false`.
- A `command` never has the hidden tests laid over its tree. One that outlasts `suite.timeout` twice fails, whatever
  `expect` says. `verify` decides the other kinds again, but runs a `command` only with `--replay`.

A pattern that stalls for five seconds, plus two for each megabyte, is never scored. It stops the run with the fault
`bad-check`, as does a `ran`, `tool` or `skill` check if the agent's requests bypassed the gateway. After the pattern is
mended, `fairtrial regrade` lets the run resume.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fairtrial.core import limits
from fairtrial.core.faults import FAULT_EXIT_CODE, FaultError, FaultKind
from fairtrial.core.globs import matching_paths, name_pattern_to_regex
from fairtrial.core.text import format_count, format_duration, output_tail, shorten_to_line
from fairtrial.grading.grader import Grader, Work
from fairtrial.grading.scoring import SIGKILL_EXIT_CODES
from fairtrial.host.parser_pool import run_parser_job
from fairtrial.model.activity import Activity
from fairtrial.model.experiment import Check
from fairtrial.model.outcome import CheckOutcome
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, changed_files, read_entry_text

_BASE_SECONDS, _CHARACTERS_PER_SECOND = 5.0, 500_000  # of CPU time. A sound pattern takes under a tenth of it
_QUOTES, _QUOTE_CHARACTERS = 3, 300


class DecidedCheck(NamedTuple):
    """A check's outcome, with the lines that show it."""

    outcome: CheckOutcome
    quotes: Sequence[str] | None  # None if they are in earlier evidence


def can_observe(check: Check, activity: Activity) -> bool:
    """Return whether what a check looks at is known. Of a reference, for one, no commit or tool call is."""
    if check.kind == "reply":
        return activity.reply is not None
    if check.kind == "commit":
        return activity.commits is not None
    return check.kind not in ("ran", "tool", "skill") or activity.tool_use is not None


def decide_check(check: Check, work: Work, grader: Grader) -> DecidedCheck:
    """Decide a check of any kind but `judge`. One that cannot be decided raises FaultError, and never fails."""
    if check.kind != "command":
        return decide_by_reading(check, work, grader.blobs)
    process = grader.run_command(check.value, check.timeout or 0, work)
    if process.timed_out or process.exit_code in SIGKILL_EXIT_CODES:  # the machine may have been busy
        process = grader.run_command(check.value, check.timeout or 0, work)
    output = output_tail(grader.host.scrub(process.stdout), grader.host.scrub(process.stderr))
    if process.exit_code == FAULT_EXIT_CODE:
        raise FaultError(FaultKind.BAD_CHECK, f"the command of checks.{check.name} could not decide: {output}")
    if process.exit_code is None or process.exceeded or process.exit_code in SIGKILL_EXIT_CODES:
        # Work that hangs the command has not shown the opposite either, so this fails whatever is expected.
        how = f"timed out after {format_duration(check.timeout or 0)}" if process.timed_out else "was killed"
        return DecidedCheck(CheckOutcome(passed=False), [f"The command {how}.\n{output}".strip()])
    return _decide(check, process.exit_code == 0, [f"The command exited {process.exit_code}.\n{output}".strip()])


def decide_by_reading(check: Check, work: Work, blobs: BlobStore) -> DecidedCheck:
    """Decide a check that runs nothing of the task's and asks no model."""
    activity, value = work.activity, str(check.value)
    if not can_observe(check, activity):
        why = (
            "the agent's requests did not pass through the gateway" if activity.reply is not None else "it was not kept"
        )
        raise FaultError(FaultKind.BAD_CHECK, f"checks.{check.name} cannot see what it looks at, since {why}")
    if check.kind == "reply":
        reply = (activity.reply or "").replace("\r\n", "\n")
        (start,) = search_with_time_limit(check, value, [reply])
        return _decide(check, start is not None, [] if start is None else [_quote_line_at(reply, start)])
    if check.kind == "commit":
        commits = activity.commits or ()
        starts = search_with_time_limit(check, value, commits)
        missing = [text for text, start in zip(commits, starts, strict=True) if start is None]
        return _decide(check, bool(commits) and not missing, missing or commits or ["No commit was made."])
    if check.kind == "changed":
        globs = [check.value] if isinstance(check.value, str) else check.value
        found = matching_paths(globs, changed_files(work.before, work.after))
    elif check.kind == "added":
        found = list(_find_added_lines(check, work, blobs))
    else:
        assert activity.tool_use is not None
        if check.kind == "skill":
            found = [name for name in activity.tool_use.skills if name == value]
        else:
            names = activity.tool_use.commands if check.kind == "ran" else activity.tool_use.tools
            if check.kind == "tool" and not check.expect:  # a forbidden call is no better for having failed
                names += activity.tool_use.failed_tools
            starts = search_with_time_limit(check, rf"(?s)\A(?:{name_pattern_to_regex(value)})\Z", names)
            found = [name for name, start in zip(names, starts, strict=True) if start is not None]
    return _decide(check, bool(found), found)


def search_with_time_limit(check: Check, pattern: str, texts: Sequence[str]) -> list[int | None]:
    """Return where a check's pattern is first found in each text. Raise FaultError if the search does not end."""
    if not texts:
        return []
    size = sum(map(len, texts))
    seconds = _BASE_SECONDS + size / _CHARACTERS_PER_SECOND
    try:
        starts: list[int | None] = run_parser_job("search", {"pattern": pattern, "texts": texts}, seconds)["starts"]
    except ValueError:
        raise FaultError(
            FaultKind.BAD_CHECK,
            f"the pattern of checks.{check.name}.{check.kind} had not ended after {seconds:.0f} seconds on "
            f"{format_count(size, 'character')}. It backtracks, as a repeat inside a repeat does, such as (\\w+\\s?)*",
        ) from None
    return starts


def _decide(check: Check, is_true: bool, quotes: Sequence[str]) -> DecidedCheck:
    shown = [
        quote if check.kind == "command" else shorten_to_line(quote, _QUOTE_CHARACTERS) for quote in quotes[:_QUOTES]
    ]
    return DecidedCheck(CheckOutcome(passed=is_true == check.expect), shown)


def _quote_line_at(text: str, position: int) -> str:
    start = max(text.rfind("\n", 0, position) + 1, position - _QUOTE_CHARACTERS // 3)
    return text[start : start + 2 * _QUOTE_CHARACTERS].partition("\n")[0]


def _find_added_lines(check: Check, work: Work, blobs: BlobStore) -> Iterator[str]:
    """Yield "path:number: text" for each added line in which the pattern is found."""
    changed = changed_files(work.before, work.after)
    # A renamed file shows as one that is deleted and one that is new, and its lines are no more added than before.
    deleted = Counter(
        line for path in changed if path not in work.after for line in _read_lines(work.before, path, blobs)
    )
    for path in matching_paths(check.files, changed) if check.files else changed:
        old = Counter(_read_lines(work.before, path, blobs)) if path in work.before else deleted
        added = {}
        for number, line in enumerate(_read_lines(work.after, path, blobs), 1):
            if old[line] > 0:
                old[line] -= 1
            else:
                added[number] = line
        starts = search_with_time_limit(check, str(check.value), list(added.values()))
        for (number, line), start in zip(added.items(), starts, strict=True):
            if start is not None:
                yield f"{path}:{number}: {_quote_line_at(line, start)}"


def _read_lines(tree: Tree, path: str, blobs: BlobStore) -> list[str]:
    entry = tree.get(path)
    text = read_entry_text(entry, blobs, limits.DELIVERED_BYTES) if entry and entry.kind != "link" else None
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
