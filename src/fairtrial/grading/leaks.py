"""Finds where a text gives a fix away: it quotes the new code, or names that code's private parts."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from fairtrial.grading.names import definitions
from fairtrial.grading.reading.fix import Edit
from fairtrial.grading.reading.lexing import WORD, looks_like_code, without_comments

_TOKEN = re.compile(r"""(?<!\w)"[^"\n]*"|(?<!\w)'[^'\n]*'|[\w$]+|[-+*/%<>=!&|^:~]+|[^\s`;]""")
_RUN = 8  # tokens in a row, which a sentence does not share with code by chance
_LINE = 4  # or a whole line of at least this many
_WHOLE = 3  # or every line of a fix, if they come to this many
_MOST_CHARACTERS = 200_000
_LOGIC = re.compile(r"[-+*/%<>=!&|^~]+|:=|if|for|while|return|\[")
# These say what the code offers or refuses, which an instruction may repeat.
_INTERFACE = re.compile(
    r"\s*(?:@|(?:import|from|package|raise|throw|export|def|async|class|func|function|type|interface)\b)"
)
_IMPORT = re.compile(r"(?:import|from)\b")

Run = tuple[str, ...]


def _tokens(text: str) -> Run:
    return tuple(token.replace("'", '"') for token in _TOKEN.findall(text))


def _runs(tokens: Run, size: int) -> Iterator[Run]:
    return (tokens[start : start + size] for start in range(len(tokens) - size + 1))


@lru_cache(maxsize=8)  # one treatment is held against every task
def _all_runs(text: str) -> set[Run]:
    tokens = _tokens(text[:_MOST_CHARACTERS])
    return {run for size in range(_LINE, _RUN + 1) for run in _runs(tokens, size)}


@lru_cache(maxsize=8)
def _spaced(text: str) -> str:
    return f" {' '.join(_tokens(text[:_MOST_CHARACTERS]))} "


class Secrets:
    """What a fix holds that neither the files that it changes nor its tests' interface would show."""

    def __init__(self, fix: list[Edit], tests: list[Edit]) -> None:
        self._fix, self._tests = fix, tests

    def quoted_in(self, text: str) -> list[str]:
        """The lines of the fix that `text` quotes."""
        runs = _all_runs(text)
        found = (line for run, line in self._lines.items() if run in runs and f" {' '.join(run)} " not in self._known)
        return list(dict.fromkeys(found))

    def quoted_whole_in(self, text: str) -> list[str]:
        """The fix's lines if `text` quotes them all, though each may be too short to count alone."""
        added = (edit.code[index].strip() for edit in self._fix for index in edit.added)
        lines = {line: _tokens(line.rstrip(":{, ")) for line in added if WORD.search(line) and not _IMPORT.match(line)}
        tokens = [token for run in lines.values() for token in run]
        if len(tokens) < _WHOLE or not any(map(_LOGIC.fullmatch, tokens)):
            return []
        quotes = [f" {' '.join(run)} " for run in lines.values()]
        is_whole = all(quote in _spaced(text) for quote in quotes)
        return list(lines) if is_whole and not all(quote in self._known for quote in quotes) else []

    def named_in(self, text: str) -> list[str]:
        """The names in `text` that the fix brings in for its own use."""
        return [word for word in dict.fromkeys(WORD.findall(text)) if word in self._internal and word not in self._old]

    def is_fragment(self, code: str) -> bool:
        """Whether `code` is a piece of the fix, less than a quote but more than a name, and is nowhere else."""
        if len(code) < 4 or not re.search(r"[=<>!?*+|&^\\\[]", code):
            return False
        seen = [*(edit.old for edit in self._fix), *(test.new for test in self._tests)]
        seen += [signature for _, _, signature in self._signatures]
        is_added = any(code in edit.code[index] for edit in self._fix for index in edit.added)
        return is_added and not any(code in text for text in seen)

    def given_away_by(self, text: str) -> str | None:
        if lines := self.quoted_in(text) or self.quoted_whole_in(text):
            return lines[0]
        # One such name may be a library that the task prescribes.
        names = self.named_in(text)
        return ", ".join(names) if len(names) > 1 or any(name.startswith("_") for name in names) else None

    @cached_property
    def _internal(self) -> set[str]:
        """Names in the added code that are no part of an interface."""
        added = {word for edit in self._fix for word in WORD.findall(edit.added_skeleton) if looks_like_code(word)}
        added = {word for word in added if not word.endswith("__")}
        added -= {word for test in self._tests for word in WORD.findall(test.new)}
        public = (each for each in self._signatures if not _is_private(*each))
        return added - {word for _, _, signature in public for word in WORD.findall(signature)}

    @cached_property
    def _signatures(self) -> list[tuple[str, str, str]]:
        return [
            (edit.path, each.name, each.signature) for edit in self._fix for each in definitions(edit.path, edit.new)
        ]

    @cached_property
    def _old(self) -> set[str]:
        return {word for edit in self._fix for word in WORD.findall(edit.old)}

    @cached_property
    def _known(self) -> str:
        """The old code, which the agent can read, and the signatures, which it may be told."""
        texts = [without_comments(edit.path, edit.old) for edit in self._fix]
        texts += [signature for _, _, signature in self._signatures]
        return f" {' '.join(token for text in texts for token in _tokens(text))} "

    @cached_property
    def _lines(self) -> dict[Run, str]:
        found: dict[Run, str] = {}
        for edit in self._fix:
            shapes = edit.skeleton.split("\n")
            for index in edit.added:
                line = edit.code[index].strip()
                if _INTERFACE.match(line) or not WORD.search(shapes[index]):
                    continue
                tokens = _tokens(line.rstrip(":{, "))
                runs = _runs(tokens, _RUN) if len(tokens) > _RUN else [tokens] * (len(tokens) >= _LINE)
                found |= {run: line for run in runs if any(map(_LOGIC.fullmatch, run)) or len(run) == _RUN}
        return found


def _is_private(path: str, name: str, signature: str) -> bool:
    if path.endswith(".go"):
        return not name[0].isupper()
    is_local = bool(re.match(r"(?:async )?(?:function|const|let|var|private) ", signature))
    return is_local or (name.startswith("_") and not name.endswith("__"))
