"""Names the tasks and their checks, and writes each case as the files of a task's folder."""

import json
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from fairtrial.core.text import shorten_to_line
from fairtrial.scaffold.evals.cases import INDICATORS_LAYER, Case, CaseCheck
from fairtrial.scaffold.evals.values import TaskFiles

_MAX_NAME, _SHORT_NAME = 56, 44  # a check's name may have 60 characters, so a number still fits
_OPENING_WORDS = re.compile(r"^(?:the )?(?:(?:output|response|reply|answer|agent|assistant) )?", re.IGNORECASE)
_TRAILING_WORDS = re.compile(r"(?:-(?:a|an|and|as|at|by|for|from|in|is|of|on|or|that|the|to|with))+$")


def build_tasks(cases: Sequence[Case]) -> dict[str, TaskFiles]:
    """Return the files of each case's task, by the task's name."""
    has_groups = len({case.group for case in cases}) > 1
    by_name: dict[str, Case] = {}
    for case in cases:
        group = make_slug(case.group, 30) if has_groups else ""
        name = "-".join(filter(None, [group, make_slug(case.label, _SHORT_NAME)])) or "case"
        by_name[_make_unique(name, by_name)] = case
    check_names = _name_checks(by_name)
    return {name: _render_task(case, check_names) for name, case in by_name.items()}


def make_slug(text: str, most: int) -> str:
    """Return the first words of `text` in lower-case ASCII, joined by hyphens, in at most `most` characters."""
    plain = re.sub("['\u2019\u0300-\u036f]", "", unicodedata.normalize("NFKD", text[:1000]).lower())
    slug = "-".join(re.findall("[a-z0-9]+", plain))
    if len(slug) <= most:
        return slug
    return _TRAILING_WORDS.sub("", slug[: most + 1].rpartition("-")[0]) or slug[:most]


def is_mostly_latin(text: str) -> bool:
    """Tell whether a slug can stand for `text`. A few Latin words among those of another script would misname it."""
    letters = [letter for letter in unicodedata.normalize("NFKD", text[:1000]) if letter.isalpha()]
    return bool(letters) and 3 * sum(map(str.isascii, letters)) >= 2 * len(letters)


def _make_unique(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name[: _MAX_NAME - 2]}-{number}"
    return candidate


def _name_checks(cases: Mapping[str, Case]) -> dict[CaseCheck, str]:
    """Give each statement one name, which no other statement has, since the result pools checks by name."""
    choices: dict[CaseCheck, list[str]] = {}
    for task, case in cases.items():
        for number, check in enumerate(case.checks, 1):
            choices.setdefault(check, _list_possible_names(check, task, number))
    wanted_by = Counter(name for names in choices.values() for name in set(names))
    taken: set[str] = set()
    chosen = {}
    for check, names in choices.items():
        chosen[check] = _make_unique(next((name for name in names if wanted_by[name] == 1), names[-1]), taken)
        taken.add(chosen[check])
    return chosen


def _list_possible_names(check: CaseCheck, task: str, number: int) -> list[str]:
    """List names for a check, the most readable first."""
    words = _OPENING_WORDS.sub("", check.label)
    short = make_slug(words, _SHORT_NAME)
    if short in ("", "has", "lacks") or not is_mostly_latin(words):
        return [f"{make_slug(task, _SHORT_NAME)}-check-{number}"]
    own = make_slug(words, 32)
    return [short, make_slug(words, _MAX_NAME), f"{own}-in-{make_slug(task, _MAX_NAME - len(own) - 4)}"]


def _render_task(case: Case, check_names: Mapping[CaseCheck, str]) -> TaskFiles:
    lines = []
    for comment in filter(None, [f"From {case.source}.", *case.comments]):
        text = shorten_to_line(comment, 2000)
        lines += textwrap.wrap(text, 120, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)
    if case.env:
        lines += ["", "[env]", *(f"{name} = {_quote(value)}" for name, value in case.env.items())]
    has_scored = not all(check.is_indicator for check in case.checks)
    for check in case.checks:
        value = _quote(check.value) if isinstance(check.value, str) else f"[{', '.join(map(_quote, check.value))}]"
        lines += ["", f"[checks.{check_names[check]}]", f"{check.kind} = {value}"]
        if not check.expect:
            lines.append("expect = false")
        if check.is_indicator and not case.is_trigger and (has_scored or check.is_about_loading):
            lines.append(f'layer = "{INDICATORS_LAYER}"  # shown, and in no verdict')
    files = {"instruction.md": f"{case.prompt}\n".encode(), "task.toml": ("\n".join(lines) + "\n").encode()}
    return files | {f"repo/{path}": data for path, data in case.files.items()}


def _quote(text: str) -> str:
    """Return `text` as a TOML string, in single quotes where that spares it escapes."""
    if re.search(r'[\\"]', text) and "'" not in text and text.replace("\n", "").isprintable():
        return f"'''\n{text}'''" if "\n" in text else f"'{text}'"
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")  # TOML has all of JSON's escapes
