"""A trial's evidence files, read as a stranger's."""

import re
from dataclasses import dataclass, field

from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import read_untrusted
from fairtrial.core.hashing import digest
from fairtrial.core.text import count
from fairtrial.record.history import Attempt
from fairtrial.record.record import Record
from fairtrial.record.withheld import SUITE_OUTPUT
from fairtrial.report.html.cast import Film, Projector
from fairtrial.report.html.transcript import turns_of
from fairtrial.trees.tree import is_inside

_LARGEST_FILE = 16_000_000
_MOST_FILES = 60
_LONGEST_TEXT = 16_000
_LONGEST_TURN = 1_500
_MOST_TURNS = 80
_PHASE = re.compile(r"(\d{1,6})-(.+)\.(prompt\.txt|trajectory\.json|stdout\.txt|stderr\.txt)")
_KINDS = {"prompt.txt": "Prompt", "trajectory.json": "Transcript", "stdout.txt": "Output", "stderr.txt": "Error output"}


@dataclass(frozen=True)
class Exhibit:
    title: str
    path: str  # in the trial's folder
    note: str = ""
    text: str = ""
    turns: list[tuple[str, str]] = field(default_factory=list)


def exhibits(record: Record, trial: str) -> list[Exhibit]:
    """Those of the graded attempt, or else of the last one."""
    attempts = record.history.counted(trial)
    if not attempts:
        return []
    last = record.history.graded(trial) or attempts[-1]
    found = dict.fromkeys(_current(last), last)
    if (outcome := last.outcome or last.checkpoint) and "resumed" in outcome.flags:
        for earlier in reversed([attempt for attempt in attempts if attempt.number < last.number]):
            first = min(map(_step, found), default=len(outcome.phases) + 1)
            found |= {name: earlier for name in _files(earlier) if _step(name) < min(first, len(outcome.phases) + 1)}
    played = _first_cast(last) if last.graded else None
    names = sorted(found.keys() - {played}, key=_order)
    casts = [name for name in names if name.endswith(".cast")]
    names = [name for name in names if not name.endswith(".cast")]
    shown = [_exhibit(record, found[name], name) for name in names[:_MOST_FILES]]
    if casts:
        shown.append(
            Exhibit(count(len(casts), "more recording"), f"attempt-{last.number}/", text="\n".join(casts[:_MOST_FILES]))
        )
    if rest := names[_MOST_FILES:]:
        shown.append(Exhibit(count(len(rest), "more file"), f"attempt-{last.number}/", "They are in the record."))
    return shown


def recording(record: Record, trial: str, projector: Projector) -> tuple[str, Film | str] | None:
    """The path of a graded trial's first asciicast by name, with its film or why there is none."""
    attempt = record.history.graded(trial)
    if attempt is None or (name := _first_cast(attempt)) is None:
        return None
    data = _read(record, attempt, name)
    return f"attempt-{attempt.number}/{name}", data if isinstance(data, str) else projector.film(data)


def _first_cast(attempt: Attempt) -> str | None:
    return min((name for name in _current(attempt) if name.endswith(".cast")), default=None)


def _current(attempt: Attempt) -> list[str]:
    """Without the suite output that a regrade has replaced."""
    return [name for name in _files(attempt) if not SUITE_OUTPUT.match(name) or name.startswith(attempt.suite_prefix)]


def _files(attempt: Attempt) -> dict[str, str]:
    outcome = attempt.outcome or attempt.checkpoint
    return outcome.files if outcome else {}


def _step(name: str) -> float:
    return int(match[1]) if (match := _PHASE.fullmatch(name)) else float("inf")


def _order(name: str) -> tuple[float, int, str]:
    if match := _PHASE.fullmatch(name):
        return _step(name), list(_KINDS).index(match[3]), name
    return _step(name), bool(SUITE_OUTPUT.match(name)) + name.endswith(".xml"), name


def _title(name: str) -> str:
    if match := _PHASE.fullmatch(name):
        return _KINDS[match[3]] + f" of {match[2]}" * (match[2] != "main")
    if match := SUITE_OUTPUT.match(name):
        return "Suite " + _KINDS.get(name[match.end() :], "report").lower()
    return {"delivered.diff": "Diff", "left-out.txt": "Left out"}.get(name, "File")


def _exhibit(record: Record, attempt: Attempt, name: str) -> Exhibit:
    title, path = _title(name), f"attempt-{attempt.number}/{name}"
    data = _read(record, attempt, name)
    if isinstance(data, str):
        return Exhibit(title, path, note=data)
    text = data.decode(errors="replace").replace("\r\n", "\n")
    if name.endswith(".trajectory.json") and (turns := turns_of(text)):
        if (extra := len(turns) - _MOST_TURNS) > 0:
            turns[_MOST_TURNS // 2 : -_MOST_TURNS // 2] = [("…", f"[{count(extra, 'turn')} left to the record]")]
        return Exhibit(title, path, turns=[(who[:100], _cut(words, _LONGEST_TURN)) for who, words in turns])
    return Exhibit(title, path, text=_cut(text, _LONGEST_TEXT))


def _read(record: Record, attempt: Attempt, name: str) -> bytes | str:
    """The content, or why there is none."""
    refused = "Not read: its path is a link, or leads outside the record."
    try:
        folder = record.evidence(attempt.trial, attempt.number)
        if not is_inside(name) or "/" in name or any(part.is_symlink() for part in (folder, *folder.parents[:2])):
            return refused
        if (folder / name).is_symlink():
            return refused
        if not (folder / name).exists():
            return "Withheld or missing from this copy of the record. The ledger keeps its hash."
        data = read_untrusted(folder / name, _LARGEST_FILE)
    except (CheckFailed, OSError, ValueError):
        return refused
    if data is None:
        return "Left to the record: it is too large for this page, or not a plain file."
    if digest(data) != _files(attempt)[name]:
        return "Not shown: it does not have the hash that the ledger gives it. Run fairtrial verify."
    return data


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[… {count(len(text) - most, 'character')} left to the record …]\n{text[-most // 2 :]}"
