"""Asks the judge about delivered work, each time in a fresh sandbox, and checks and combines its answers."""

import json
import re
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, median_low
from typing import Any, NamedTuple, get_args

from fairtrial.core.text import shorten_to_line
from fairtrial.judge.view import JudgeView
from fairtrial.model.experiment import Rubric
from fairtrial.model.outcome import Citation, Judgement, JudgeReason, RequirementMark

_ANSWER_OBJECT_START = re.compile(r'\{\s*"(?:dimensions|requirements|architecture)"')
_CITATION = re.compile(r"(.+):(\d{1,9})(?:-(\d{1,9}))?")
_MAX_ANSWER_CHARACTERS, _MAX_CITATIONS = 500_000, 8
_MARKS_WORST_FIRST: tuple[RequirementMark, ...] = ("fail", "partial", "pass")


class InvalidAnswerError(Exception):
    """The judge's answer is malformed, or cites a line that it was not shown.

    The message goes back to the judge, so it never quotes the answer, which may quote the work.
    """


class JudgeAnswer(NamedTuple):
    """One answer from the judge: a score and reason for each item of the rubric, and a note on the architecture."""

    reasons: tuple[JudgeReason, ...]
    architecture: str


def parse_answer(text: str, rubric: Rubric, repeat: int, view: JudgeView | None) -> JudgeAnswer:
    """Parse the judge's reply, or raise InvalidAnswerError. Citations are checked against `view`, or else not read."""
    found, reasons = _parse_final_json_object(text), []
    for name, dimension in rubric.dimensions.items():
        item, (low, high) = _get_rubric_item(found, "dimensions", name), dimension.scale
        if type(score := item.get("score")) not in (int, float) or score not in range(low, high + 1):
            raise InvalidAnswerError(f"the score of {name} is not a whole number from {low} to {high}")
        reasons.append(_parse_reason(item, repeat, name, int(score), score == low, view))
    for name in rubric.requirements:
        item = _get_rubric_item(found, "requirements", name)
        if (mark := item.get("verdict")) not in get_args(RequirementMark):
            raise InvalidAnswerError(f"the verdict on {name} is not pass, partial or fail")
        reasons.append(_parse_reason(item, repeat, name, mark, mark == "fail", view))
    note = found.get("architecture")
    return JudgeAnswer(tuple(reasons), shorten_to_line(note, 1000) if isinstance(note, str) else "")


def _parse_final_json_object(text: str) -> dict[str, Any]:
    """Return the JSON object that ends the answer. One before it may be a quote from the work."""
    text = text[-_MAX_ANSWER_CHARACTERS:].rstrip().rstrip("`").rstrip()
    decoder = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys)
    for opening in list(_ANSWER_OBJECT_START.finditer(text))[-50:]:
        try:
            found, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        if end == len(text):
            return dict(found)
    raise InvalidAnswerError("it does not end in one JSON object of the form asked for")


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is there twice")
    return found


def _get_rubric_item(found: dict[str, Any], kind: str, name: str) -> Any:
    if not (isinstance(table := found.get(kind), dict) and isinstance(table.get(name), dict)):
        raise InvalidAnswerError(f"its {kind} have no object for {name}")
    return table[name]


def _parse_reason(
    item: dict[str, Any], repeat: int, name: str, given: int | RequirementMark, lowest: bool, view: JudgeView | None
) -> JudgeReason:
    text, cited = item.get("reason"), item.get("citations", [])
    if not (isinstance(text, str) and text.strip() and isinstance(cited, list)):
        raise InvalidAnswerError(f"{name} has no reason, or its citations are not a list")
    citations = tuple(_parse_citation(each, name, view) for each in cited) if view else ()
    # The lowest score needs no citation, since what is absent has no line to cite.
    if view and not (citations or lowest) and any(shown.lines for shown in view.files.values()):
        raise InvalidAnswerError(f"{name} cites no line")
    return JudgeReason(
        repeat=repeat, about=name, given=given, text=shorten_to_line(text, 500), citations=citations[:_MAX_CITATIONS]
    )


def _parse_citation(cited: Any, name: str, view: JudgeView) -> Citation:
    match = _CITATION.fullmatch(cited.strip()) if isinstance(cited, str) else None
    if match is None:
        raise InvalidAnswerError(f"a citation for {name} is not PATH:LINE or PATH:FIRST-LAST")
    shown, first, last = view.files.get(match[1].removeprefix("./")), int(match[2]), int(match[3] or match[2])
    if shown is None or not 1 <= first <= last <= len(shown.lines):
        raise InvalidAnswerError(f"'{name}' cites a file, or a line up to {last}, that was not shown")
    return Citation(path=shown.path.encode(errors="replace").decode(), first=first, last=last)


def combine_repeats(rubric: Rubric, reasons: Sequence[JudgeReason], architecture: str) -> Judgement:
    """Combine the judge's repeated answers into one Judgement: mean scores, median marks, and their agreement."""
    shares: dict[str, list[float]] = {name: [] for name in (*rubric.dimensions, *rubric.requirements)}
    for reason in reasons:
        if isinstance(reason.given, int):
            low, high = rubric.dimensions[reason.about].scale
            shares[reason.about].append((reason.given - low) / (high - low))
        else:
            shares[reason.about].append(_MARKS_WORST_FIRST.index(reason.given) / 2)
    same = [one == other for given in shares.values() for one, other in combinations(given, 2)]
    return Judgement(
        score=round(fmean(map(fmean, shares.values())), 9),
        dimensions={name: round(fmean(shares[name]), 9) for name in rubric.dimensions},
        requirements={name: _MARKS_WORST_FIRST[int(2 * median_low(shares[name]))] for name in rubric.requirements},
        agreement=round(fmean(same), 9) if same else None,
        reasons=tuple(reasons),
        architecture=architecture,
    )
