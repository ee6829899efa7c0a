"""Finds where a text gives a fix away: it quotes the new code, or names that code's private parts.

Calibration's warnings: signs that a task is too easy, or asks for what it never said.
"""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.definitions import find_definitions
from fairtrial.leakcheck.edits import FileEdit, contains_whole_word, find_names_missing_from_tree, list_source_edits
from fairtrial.leakcheck.lexing import IDENTIFIER, blank_comments, is_code_like_name
from fairtrial.leakcheck.required_names import find_required_names
from fairtrial.model.experiment import Task
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore

_TOKEN = re.compile(r"""(?<!\w)"[^"\n]*"|(?<!\w)'[^'\n]*'|[\w$]+|[-+*/%<>=!&|^:~]+|[^\s`;]""")
_QUOTE_TOKENS = 8  # tokens in a row, which a sentence does not share with code by chance
_MIN_LINE_TOKENS = 4  # or a whole line of at least this many
_MIN_WHOLE_FIX_TOKENS = 3  # or every line of a fix, if they come to this many
_MAX_CHARACTERS = 200_000
_LOGIC_TOKEN = re.compile(r"[-+*/%<>=!&|^~]+|:=|if|for|while|return|\[")
# These say what the code offers or refuses, which an instruction may repeat.
_INTERFACE_LINE = re.compile(
    r"\s*(?:@|(?:import|from|package|raise|throw|export|def|async|class|func|function|type|interface)\b)"
)
_IMPORT_LINE = re.compile(r"(?:import|from)\b")

_Tokens = tuple[str, ...]


def _split_tokens(text: str) -> _Tokens:
    return tuple(token.replace("'", '"') for token in _TOKEN.findall(text))


def _ngrams(tokens: _Tokens, size: int) -> Iterator[_Tokens]:
    return (tokens[start : start + size] for start in range(len(tokens) - size + 1))


@lru_cache(maxsize=8)  # one treatment is held against every task
def _all_ngrams(text: str) -> set[_Tokens]:
    tokens = _split_tokens(text[:_MAX_CHARACTERS])
    return {run for size in range(_MIN_LINE_TOKENS, _QUOTE_TOKENS + 1) for run in _ngrams(tokens, size)}


@lru_cache(maxsize=8)
def _space_separated_tokens(text: str) -> str:
    return f" {' '.join(_split_tokens(text[:_MAX_CHARACTERS]))} "


class FixLeakDetector:
    """What a fix holds that neither the files that it changes nor its tests' interface would show."""

    def __init__(self, fix: list[FileEdit], tests: list[FileEdit]) -> None:
        self._fix, self._tests = fix, tests

    def find_quoted_lines(self, text: str) -> list[str]:
        """The lines of the fix that `text` quotes."""
        runs = _all_ngrams(text)
        found = (
            line
            for run, line in self._added_lines_by_ngram.items()
            if run in runs and f" {' '.join(run)} " not in self._public_tokens
        )
        return list(dict.fromkeys(found))

    def find_fully_quoted_fix(self, text: str) -> list[str]:
        """The fix's lines if `text` quotes them all, though each may be too short to count alone."""
        added = (edit.code_lines[index].strip() for edit in self._fix for index in edit.added_line_indices)
        lines = {
            line: _split_tokens(line.rstrip(":{, "))
            for line in added
            if IDENTIFIER.search(line) and not _IMPORT_LINE.match(line)
        }
        tokens = [token for run in lines.values() for token in run]
        if len(tokens) < _MIN_WHOLE_FIX_TOKENS or not any(map(_LOGIC_TOKEN.fullmatch, tokens)):
            return []
        quotes = [f" {' '.join(run)} " for run in lines.values()]
        is_whole = all(quote in _space_separated_tokens(text) for quote in quotes)
        return list(lines) if is_whole and not all(quote in self._public_tokens for quote in quotes) else []

    def find_internal_names(self, text: str) -> list[str]:
        """The names in `text` that the fix brings in for its own use."""
        return [
            word
            for word in dict.fromkeys(IDENTIFIER.findall(text))
            if word in self._internal_names and word not in self._old_names
        ]

    def is_fragment_of_fix(self, code: str) -> bool:
        """Whether `code` is a piece of the fix, less than a quote but more than a name, and is nowhere else."""
        if len(code) < 4 or not re.search(r"[=<>!?*+|&^\\\[]", code):
            return False
        seen = [*(edit.old for edit in self._fix), *(test.new for test in self._tests)]
        seen += [signature for _, _, signature in self._signatures]
        is_added = any(code in edit.code_lines[index] for edit in self._fix for index in edit.added_line_indices)
        return is_added and not any(code in text for text in seen)

    def find_leak(self, text: str) -> str | None:
        if lines := self.find_quoted_lines(text) or self.find_fully_quoted_fix(text):
            return lines[0]
        # One such name may be a library that the task prescribes.
        names = self.find_internal_names(text)
        return ", ".join(names) if len(names) > 1 or any(name.startswith("_") for name in names) else None

    @cached_property
    def _internal_names(self) -> set[str]:
        """Names in the added code that are no part of an interface."""
        added = {
            word for edit in self._fix for word in IDENTIFIER.findall(edit.added_bare_code) if is_code_like_name(word)
        }
        added = {word for word in added if not word.endswith("__")}
        added -= {word for test in self._tests for word in IDENTIFIER.findall(test.new)}
        public = (each for each in self._signatures if not _is_private_definition(*each))
        return added - {word for _, _, signature in public for word in IDENTIFIER.findall(signature)}

    @cached_property
    def _signatures(self) -> list[tuple[str, str, str]]:
        return [
            (edit.path, each.name, each.signature)
            for edit in self._fix
            for each in find_definitions(edit.path, edit.new)
        ]

    @cached_property
    def _old_names(self) -> set[str]:
        return {word for edit in self._fix for word in IDENTIFIER.findall(edit.old)}

    @cached_property
    def _public_tokens(self) -> str:
        """The old code, which the agent can read, and the signatures, which it may be told."""
        texts = [blank_comments(edit.path, edit.old) for edit in self._fix]
        texts += [signature for _, _, signature in self._signatures]
        return f" {' '.join(token for text in texts for token in _split_tokens(text))} "

    @cached_property
    def _added_lines_by_ngram(self) -> dict[_Tokens, str]:
        found: dict[_Tokens, str] = {}
        for edit in self._fix:
            shapes = edit.bare_code.split("\n")
            for index in edit.added_line_indices:
                line = edit.code_lines[index].strip()
                if _INTERFACE_LINE.match(line) or not IDENTIFIER.search(shapes[index]):
                    continue
                tokens = _split_tokens(line.rstrip(":{, "))
                runs = (
                    _ngrams(tokens, _QUOTE_TOKENS)
                    if len(tokens) > _QUOTE_TOKENS
                    else [tokens] * (len(tokens) >= _MIN_LINE_TOKENS)
                )
                found |= {
                    run: line for run in runs if any(map(_LOGIC_TOKEN.fullmatch, run)) or len(run) == _QUOTE_TOKENS
                }
        return found


def _is_private_definition(path: str, name: str, signature: str) -> bool:
    if path.endswith(".go"):
        return not name[0].isupper()
    is_local = bool(re.match(r"(?:async )?(?:function|const|let|var|private) ", signature))
    return is_local or (name.startswith("_") and not name.endswith("__"))


class InstructionChecker:
    """Holds an instruction against a task's correct references and its suite."""

    def __init__(self, task: Task, blobs: BlobStore) -> None:
        self._name, self._blobs = task.name, blobs
        self.repo = tree.load_tree(task.repo, blobs)
        suite = tree.load_tree(task.suite.tests, blobs) if task.suite and task.suite.tests else {}
        self.suite = {path: entry for path, entry in suite.items() if not path.startswith(".")}  # those only run it
        self.tests = list_source_edits(self.repo if task.suite and task.suite.overlay else {}, self.suite, blobs)
        correct = (reference.changes for reference in task.references if reference.kind == "correct")
        self.solved_trees = [tree.apply_changes(self.repo, tree.load_changes(changes, blobs)) for changes in correct]
        self.fixes: list[list[FileEdit]] = [list_source_edits(self.repo, solved, blobs) for solved in self.solved_trees]

    def find_warnings(self, instruction: str) -> Iterator[StoredFinding]:
        if names := self.find_unstated_names(instruction):
            yield StoredFinding(
                code="unstated-name",
                message=f"{self._name}: the suite needs {join_names([shorten_to_line(name, 80) for name in names])}, which "
                "neither the instruction nor the tree holds, so valid work could fail. Put it in instruction.md.",
            )
        if leak := self.find_leak(instruction):
            yield StoredFinding(
                code="instruction-leaks",
                message=f"{self._name}: the instruction repeats part of a reference's change ({shorten_to_line(leak, 80)}), "
                "which may make the task easy for every arm. In instruction.md, say what is wanted and not how.",
            )

    def find_unstated_names(self, instruction: str) -> list[str]:
        """What every correct reference supplies and the suite uses, but the agent is never shown."""
        each = [
            {
                need.name
                for need in find_required_names(fix, self.tests, solved)
                if need.kind not in ("signature", "error")
            }
            for fix, solved in zip(self.fixes, self.solved_trees, strict=True)
        ]
        said = " ".join(instruction.replace("\\", "").split())
        wanted = [
            name for name in set.intersection(*each or [set()]) if not contains_whole_word(said, " ".join(name.split()))
        ]
        return sorted(
            find_names_missing_from_tree(
                wanted, self.repo, self._blobs, [edit.path for fix in self.fixes for edit in fix]
            )
        )

    def find_leak(self, instruction: str) -> str | None:
        return next(filter(None, (FixLeakDetector(fix, self.tests).find_leak(instruction) for fix in self.fixes)), None)
