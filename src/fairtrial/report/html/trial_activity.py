"""Reads a trial's reply and commit messages for its card in the HTML report, with the lines that the judge cites."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.text import format_count, shorten_to_line
from fairtrial.model.activity import load_activity
from fairtrial.model.outcome import ENDED_EARLY_FLAG, TrialOutcome
from fairtrial.record.contents import COMMITS_FILE, REPLY_FILE
from fairtrial.record.folder import Record
from fairtrial.report.citations import parse_cited_lines
from fairtrial.report.html.reply import render_reply
from fairtrial.trees.untrusted_blobs import UntrustedBlobStore

_MAX_REPLY_LENGTH = 16_000
_MAX_COMMITS, _MAX_COMMIT_LENGTH = 20, 1_500
_MAX_QUOTE_LENGTH = 300
# The judge sees lines of over 1,000 characters wrapped, and masking a name changes a line's length a little.
_MAX_UNWRAPPED_LINE = 900


@dataclass(frozen=True)
class ShownReply:
    """A reply as the page shows it: as HTML, as plain text, or only as a note on why it is absent."""

    html: Markup | None = None
    text: str = ""
    note: str = ""


@dataclass(frozen=True)
class ShownActivity:
    """A trial's reply and commit messages, as far as the page shows them."""

    reply: ShownReply | None = None
    commits: list[str] = field(default_factory=list)
    commits_note: str = ""
    citable: dict[int | None, str] = field(default_factory=dict)  # each commit by its number, and the reply by None

    def describe_citations(self, citations: Sequence[str]) -> list[tuple[str, str]]:
        """Return each place that the judge cites and, if it is in the reply or a commit, the text there."""
        return list(map(self._describe_citation, citations))

    def _describe_citation(self, citation: str) -> tuple[str, str]:
        if (cited := parse_cited_lines(citation)) is None:
            return citation, ""
        lines = self.citable.get(cited.commit, "").split("\n", cited.last)[: cited.last]
        if any(len(line) > _MAX_UNWRAPPED_LINE for line in lines):  # the judge's numbers are then not these lines'
            return cited.place, ""
        return cited.place, shorten_to_line(" ".join(lines[cited.first - 1 :]), _MAX_QUOTE_LENGTH)


def read_activity(record: Record, outcome: TrialOutcome, read: Callable[[str], bytes | str]) -> ShownActivity:
    """Return a trial's reply and commits. `read` gives an evidence file, or a sentence on why it is not shown."""
    found = {name: read(name) for name in (REPLY_FILE, COMMITS_FILE) if name in outcome.files}
    notes = {name: data for name, data in found.items() if isinstance(data, str)}
    texts = {name: data.decode(errors="replace") for name, data in found.items() if isinstance(data, bytes)}
    reply = texts.get(REPLY_FILE, "").replace("\r\n", "\n")
    commits = _split_commits(record, outcome, texts.get(COMMITS_FILE, ""))
    citable: dict[int | None, str] = {None: reply, **dict(enumerate(commits or (), 1))}
    if commits is None:
        commits = [texts[COMMITS_FILE]]
    if left := len(commits[_MAX_COMMITS:]):
        notes[COMMITS_FILE] = f"And {format_count(left, 'more commit')}, left to the record."
    return ShownActivity(
        reply=_show_reply(outcome, reply, notes.get(REPLY_FILE, "")),
        commits=[_cut_commit(message) for message in commits[:_MAX_COMMITS]],
        commits_note=notes.get(COMMITS_FILE, ""),
        citable=citable,
    )


def _show_reply(outcome: TrialOutcome, text: str, note: str) -> ShownReply | None:
    has_checks = bool(outcome.grade and outcome.grade.checks)
    if not has_checks and _is_only_a_log(outcome):
        return None
    if note:
        return ShownReply(note=note)
    if not text.strip():
        if ENDED_EARLY_FLAG in outcome.flags:
            return ShownReply(note="None: the trial was ended once it had loaded the skill.")
        return ShownReply(note="The agent gave none.") if has_checks else None
    if (left := len(text) - _MAX_REPLY_LENGTH) > 0:
        text, note = text[:_MAX_REPLY_LENGTH], f"And {format_count(left, 'more character')}, left to the record."
    html = render_reply(text)
    return ShownReply(html, "" if html else text, note)


def _is_only_a_log(outcome: TrialOutcome) -> bool:
    """Return whether the reply is a command's output, which the card has anyway, and the work is in the diff."""
    outputs = [blob for name, blob in outcome.files.items() if name.endswith(".stdout.txt")]
    return outcome.files.get(REPLY_FILE) in outputs and "delivered.diff" in outcome.files


def _split_commits(record: Record, outcome: TrialOutcome, text: str) -> list[str] | None:
    """Return the messages in the evidence file of commits, or None if it cannot be told where each ends."""
    if "\n---\n" not in text:
        return [text.removesuffix("\n")] if text else []
    # A message may itself hold the line that lies between two, so the stored list settles it.
    try:
        activity = load_activity(outcome.activity, UntrustedBlobStore(record.folder / "blobs"))
    except (BadInput, CheckFailed, OSError, ValueError, TypeError, RecursionError):
        return None
    return list(map(str, activity.commits or ())) if activity.format_commits() == text else None


def _cut_commit(message: str) -> str:
    if (left := len(message) - _MAX_COMMIT_LENGTH) <= 0:
        return message
    return f"{message[:_MAX_COMMIT_LENGTH]}\n[… {format_count(left, 'character')} left to the record …]"
