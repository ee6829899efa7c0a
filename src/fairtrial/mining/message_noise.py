"""Removes what a squashed or merged branch's message says about the making of the change, and not about the change."""

import re

from fairtrial.leakcheck.words import find_meaningful_words, find_stems

_STEP_MARKER = re.compile(r"[*-] +")
_KIND_PREFIX = re.compile(r"(?i)(?:fix|feat|perf|bug(?:fix)?|types)(?:\([^)]*\))?!?: *")
# A step about something other than the product. What follows it explains that, and goes with it.
_SIDE_WORK = re.compile(
    r"(?i)(?:chore|style|build|ci|tests?|docs?|deps|refactor|lint|release|bench)(?:\([^)]*\))?!?:|\[?autofix|\[pre-commit"
    r"|(?:fixup|squash|amend)!|merged? (?:branch|pull|remote|tag|from|main|master|origin|upstream|in\b)|revert \""
    r"|(?:refactor|undo|reproduce|reformat|format code|rebase|prepare"
    r"|release|bump|run (?:cargo|go|black|ruff|prettier))\b"
    r"|(?:update|create|delete) \S+\.\w+$|v?\d+\.\d+\S*$|(?:apply|applied|address\w*|implement)\b.*\b(?:suggest|review"
    r"|feedback|comment|automated|remark)|(?:fix\w*|resolv\w+) (?:merge )?conflict"
    r"|.*\b(?:(?:doc)?tests?|testing|lint\w*|clippy|eslint|mypy|ruff|flake8|prettier|(?:go|rust)?fmt|typo+s?"
    r"|spelling|change ?log|release notes?|readme|(?:js|java|rust)?docs?|docstrings?|documentation"
    r"|bench\w*|fuzz\w*|coverage|ci|nits?|msrv"
    r"|version bump|type (?:annotations|hints)|code review|(?:update|add|fix|include)\w* (?:history|comments?))\b"
)
_MAX_STEP_WORDS = 16
_MIN_STEP_WORDS, _MIN_STEP_WORDS_BESIDE_NOTES = 2, 4
_MAX_TRUSTED_STEPS = 8


def remove_noise(body: str, *, has_notes: bool) -> str:
    """Return a message's body without the subjects of commits such as "fix lint", or the text under them.

    With `has_notes`, a changelog describes the final state, so a long list of steps goes too: some undo others.
    """
    paragraphs = re.split(r"\n[ \t]*\n", body.strip("\n"))
    steps = [_read_step(text, "\n".join(paragraphs[:index])) for index, text in enumerate(paragraphs)]
    if any(step and text.startswith("* ") for step, text in zip(steps, paragraphs, strict=True)):
        # In a squash, every subject has this mark.
        steps = [step if text.startswith("* ") else "" for step, text in zip(steps, paragraphs, strict=True)]
    min_words = _MIN_STEP_WORDS_BESIDE_NOTES if has_notes else _MIN_STEP_WORDS
    reverted = set(re.findall(r'\bRevert "(.*)"', body))
    is_long = has_notes and sum(map(bool, steps)) > _MAX_TRUSTED_STEPS
    kept, is_side_work = [], False
    for paragraph, step in zip(paragraphs, steps, strict=True):
        if not step:
            if not is_side_work:
                kept.append(paragraph)
            continue
        wanted = step[found.end() :] if (found := _KIND_PREFIX.match(step)) else step
        is_side_work = step in reverted or bool(_SIDE_WORK.match(wanted))
        if not (is_side_work or is_long) and len(find_meaningful_words(wanted)) >= min_words:
            kept.append(paragraph.replace(step, wanted))
    return "\n\n".join(kept)


def count_explained_steps(body: str) -> int:
    """Count the commits of a squashed branch that change the product and have a body of their own."""
    return len(re.findall(r"(?m)^\* .*\n\n(?![*-]|[\w-]+-[Bb]y:)\S", remove_noise(body, has_notes=False)))


def is_side_work(line: str) -> bool:
    """Return whether a short item of a list is about tests, documents, style or the making of the commit."""
    return len(line.split()) <= _MAX_STEP_WORDS // 2 and bool(_SIDE_WORK.match(line) or not find_meaningful_words(line))


def remove_repeats(paragraphs: list[str]) -> list[str]:
    """Return the paragraphs without those that add no word to an earlier one."""
    kept: list[str] = []
    for text in filter(None, paragraphs):
        stems, is_code = _find_words(text), "\n" in text or text.startswith((" ", "\t"))
        if text not in kept and (is_code or not stems or not any(stems <= _find_words(other) for other in kept)):
            kept.append(text)
    return kept


def _find_words(text: str) -> set[str]:
    """Return a text's stems, with the small words and the numbers that could reverse or narrow its meaning."""
    return find_stems(text) | set(re.findall(r"\b(?:not?|without|only|before|after|\d+)\b", text.lower()))


def _read_step(paragraph: str, above: str) -> str:
    """Return a paragraph's text if it looks like the subject of one commit of the branch, and otherwise ""."""
    line = paragraph.rstrip()
    is_introduced = above.rstrip().endswith(":") or above.count("```") % 2
    if "\n" in line or line.startswith((" ", "\t", "`" * 3, "---")) or is_introduced:
        return ""
    if marker := _STEP_MARKER.match(line):
        return line[marker.end() :]
    is_trailer = re.match(r"(?i)[\w-]+-by: ", line)
    return "" if is_trailer or line.endswith((".", ":", "?")) or len(line.split()) > _MAX_STEP_WORDS else line
