"""Checks a task's instruction: that it does not give the fix away, and that it says what the tests need."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck import edits
from fairtrial.leakcheck.definitions import Definition, find_definitions
from fairtrial.leakcheck.edits import IDENTIFIER, FileEdit, contains_whole_word, list_source_edits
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
_MIN_INSTRUCTION_WORDS = 5
_FIX_LINES_PER_WORD = 2
_FILLER_WORD = re.compile(
    r"(?i)wip|fix(?:e[sd]|up)?|bugs?|updated?s?|changes?|tests?|more|some|minor|small|misc|stuff|things?|work|progress"
    r"|clean|up|cleanup|lint|typos?|oops|again|review|comments?|feedback|address(?:ed)?|code|add(?:ed)?|issues?|tmp"
    r"|refactor|tweaks?|improve(?:ments?)?|an?|the|and|in|to|for|of|it|this|that|few|try|pr|ci|commit|initial|from"
    r"|two|with|as|well|also|sync|simplify|linting|changelog|authors|readme|docs"
)
INTERFACE_HEADING = "The work is checked by tests that rely on the following."
IMPLEMENTATION_WORDING = re.compile(
    r"(?i)^(?:(?:this (?:commit|change|patch|pr)|the fix|we|i|so|now|instead|just|simply|also|then),? )*"
    r"(?!(?-i:[A-Z]{4})|used to\b)"  # a keyword, or the old behaviour
    r"(?:use|replace|copy|copie|extract|move|guard|wrap|strip|call|switch|swap|refactor|restructure|rewrite|inline"
    r"|cache|store|introduce|initiali[sz]e|materiali[sz]e|cast|hoist|reorder|clone)[sd]?\b(?![(.])"
    r"|^to (?:fix|address|solve|avoid) (?:this|it|that)\b"
    r"|^(?:when|if) [^,]*, (?:we )?(?:materiali[sz]e|copy|cache|cast|clone)\b"
    r"|^internally\b|\bimplemented (?:by|with|using)"
    r"|^(?:fix(?:ed)?|solved?)(?: this| it)? by\b|^the (?:fix|solution) is\b|^(?:fix|solution):"
)

_Tokens = tuple[str, ...]


def _split_tokens(text: str) -> _Tokens:
    """Split prose and code alike into words, operators and quoted strings, so that the two can be compared."""
    return tuple(token.replace("'", '"') for token in _TOKEN.findall(text))


def _join_tokens(tokens: Iterable[str]) -> str:
    """Join tokens with a space around each, so that a search for a substring matches only whole tokens."""
    return f" {' '.join(tokens)} "


def _ngrams(tokens: _Tokens, size: int) -> Iterator[_Tokens]:
    return (tokens[start : start + size] for start in range(len(tokens) - size + 1))


@lru_cache(maxsize=8)  # one treatment is compared with every task
def _index_text(text: str) -> tuple[set[_Tokens], str]:
    """Return a text's n-grams of each size that can count as a quote, and its joined tokens."""
    tokens = _split_tokens(text[:_MAX_CHARACTERS])
    sizes = range(_MIN_LINE_TOKENS, _QUOTE_TOKENS + 1)
    return {ngram for size in sizes for ngram in _ngrams(tokens, size)}, _join_tokens(tokens)


def _identifiers(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in IDENTIFIER.findall(text)}


class FixLeakDetector:
    """Finds where a text reveals parts of a fix that neither the old code nor the tests' interface would show."""

    def __init__(self, fix: list[FileEdit], tests: list[FileEdit]) -> None:
        self._fix, self._tests = fix, tests

    def find_leak(self, text: str) -> str | None:
        """Return a line or the internal names of the fix that `text` gives away, or None."""
        if lines := self.find_quoted_lines(text) or self.find_fully_quoted_fix(text):
            return lines[0]
        # One such name may be a library that the task prescribes.
        names = self.find_internal_names(text)
        return ", ".join(names) if len(names) > 1 or any(name.startswith("_") for name in names) else None

    def find_quoted_lines(self, text: str) -> list[str]:
        """Return the lines of the fix that `text` quotes."""
        ngrams, _ = _index_text(text)
        quoted = ((ngram, line) for ngram, line in self._added_lines_by_ngram.items() if ngram in ngrams)
        return list(dict.fromkeys(line for ngram, line in quoted if _join_tokens(ngram) not in self._public_tokens))

    def find_fully_quoted_fix(self, text: str) -> list[str]:
        """Return the fix's lines if `text` quotes them all, though each may be too short to count alone."""
        added = (edit.code_lines[index].strip() for edit in self._fix for index in edit.added_line_indices)
        lines = list(dict.fromkeys(line for line in added if IDENTIFIER.search(line) and not _IMPORT_LINE.match(line)))
        by_line = [_split_tokens(line.rstrip(":{, ")) for line in lines]
        tokens = [token for each in by_line for token in each]
        if len(tokens) < _MIN_WHOLE_FIX_TOKENS or not any(map(_LOGIC_TOKEN.fullmatch, tokens)):
            return []
        quotes, (_, joined) = list(map(_join_tokens, by_line)), _index_text(text)
        is_whole = all(quote in joined for quote in quotes)
        return lines if is_whole and not all(quote in self._public_tokens for quote in quotes) else []

    def find_internal_names(self, text: str) -> list[str]:
        """Return the names in `text` that the fix introduces for its own use."""
        return [word for word in dict.fromkeys(IDENTIFIER.findall(text)) if word in self._internal_names]

    def is_fragment_of_fix(self, code: str) -> bool:
        """Return whether `code` is an expression, too short for a quote, that is found only in the fix's new lines."""
        if len(code) < 4 or not re.search(r"[=<>!?*+|&^\\\[]", code):
            return False
        seen = [*(edit.old for edit in self._fix), *(test.new for test in self._tests)]
        seen += [definition.signature for _, definition in self._definitions]
        is_added = any(code in edit.code_lines[index] for edit in self._fix for index in edit.added_line_indices)
        return is_added and not any(code in text for text in seen)

    @cached_property
    def _internal_names(self) -> set[str]:
        """The names in the added code that are not in the old code, the tests or a public signature."""
        known = [*(edit.old for edit in self._fix), *(test.new for test in self._tests)]
        known += [each.signature for path, each in self._definitions if not _is_private_definition(path, each)]
        added = _identifiers(edit.added_bare_code for edit in self._fix) - _identifiers(known)
        return {word for word in added if edits.is_code_like_name(word) and not word.endswith("__")}

    @cached_property
    def _definitions(self) -> list[tuple[str, Definition]]:
        return [(edit.path, each) for edit in self._fix for each in find_definitions(edit.path, edit.new)]

    @cached_property
    def _public_tokens(self) -> str:
        """The joined tokens of the old code, which the agent can read, and of the signatures, which it may be told."""
        texts = [edits.blank_comments(edit.path, edit.old) for edit in self._fix]
        texts += [definition.signature for _, definition in self._definitions]
        return _join_tokens(token for text in texts for token in _split_tokens(text))

    @cached_property
    def _added_lines_by_ngram(self) -> dict[_Tokens, str]:
        found: dict[_Tokens, str] = {}
        for edit in self._fix:
            bare_lines = edit.bare_code.split("\n")
            for index in edit.added_line_indices:
                line = edit.code_lines[index].strip()
                if _INTERFACE_LINE.match(line) or not IDENTIFIER.search(bare_lines[index]):
                    continue
                tokens = _split_tokens(line.rstrip(":{, "))
                if len(tokens) >= _QUOTE_TOKENS:
                    found |= dict.fromkeys(_ngrams(tokens, _QUOTE_TOKENS), line)
                elif len(tokens) >= _MIN_LINE_TOKENS and any(map(_LOGIC_TOKEN.fullmatch, tokens)):
                    found[tokens] = line
        return found


def _is_private_definition(path: str, definition: Definition) -> bool:
    name = definition.name
    if path.endswith(".go"):
        return not name[0].isupper()
    is_local = bool(re.match(r"(?:async )?(?:function|const|let|var|private) ", definition.signature))
    return is_local or (name.startswith("_") and not name.endswith("__"))


class InstructionChecker:
    """Compares an instruction with a task's correct references and hidden tests, for leaks and for gaps."""

    def __init__(self, task: Task, blobs: BlobStore) -> None:
        self._name, self._blobs = task.name, blobs
        self.repo = tree.load_tree(task.repo, blobs)
        suite = tree.load_tree(task.suite.tests, blobs) if task.suite and task.suite.tests else {}
        self.suite = {path: entry for path, entry in suite.items() if not path.startswith(".")}  # dotfiles only run it
        is_overlay = bool(task.suite and task.suite.overlay)
        self.tests = list_source_edits(self.repo if is_overlay else {}, self.suite, blobs)
        correct = (reference.changes for reference in task.references if reference.kind == "correct")
        # A mined reference holds its commit's tests too. Whatever the suite is laid over is no part of the fix.
        hidden = {path: self.repo.get(path) for path in suite if is_overlay}
        changes = (tree.load_changes(name, blobs) for name in correct)
        self.solved_trees = [tree.apply_changes(self.repo, {**each, **hidden}) for each in changes]
        self.fixes: list[list[FileEdit]] = [list_source_edits(self.repo, solved, blobs) for solved in self.solved_trees]

    def find_warnings(self, instruction: str) -> Iterator[StoredFinding]:
        """Warn if the instruction omits a name that the tests need, or repeats part of a fix."""
        if names := self.find_unstated_names(instruction):
            listed = join_names([shorten_to_line(name, 80) for name in names])
            yield StoredFinding(
                code="unstated-name",
                message=f"{self._name}: the suite needs {listed}, which neither the instruction nor the tree holds, "
                "so valid work could fail. Put it in instruction.md.",
            )
        if leak := self.find_leak(instruction):
            yield StoredFinding(
                code="instruction-leaks",
                message=f"{self._name}: the instruction repeats part of a reference's change "
                f"({shorten_to_line(leak, 80)}), which may make the task easy for every arm. "
                "In instruction.md, say what is wanted and not how.",
            )

    def find_unstated_names(self, instruction: str) -> list[str]:
        """Return the names that the tests need from every correct fix, but neither instruction nor tree shows."""
        by_fix = []
        for fix, solved in zip(self.fixes, self.solved_trees, strict=True):
            required = find_required_names(fix, self.tests, solved)
            by_fix.append({each.name for each in required if each.kind not in ("signature", "error")})
        common = set.intersection(*by_fix) if by_fix else set()
        stated = " ".join(instruction.replace("\\", "").split())
        unstated = [name for name in common if not contains_whole_word(stated, " ".join(name.split()))]
        changed = [edit.path for fix in self.fixes for edit in fix]
        return sorted(edits.find_names_not_in_tree(unstated, self.repo, self._blobs, changed))

    def find_leak(self, instruction: str) -> str | None:
        """Return the first part of any correct fix that the instruction gives away, or None."""
        return next(filter(None, (FixLeakDetector(fix, self.tests).find_leak(instruction) for fix in self.fixes)), None)


def check_mined_instruction(task: str, instruction: str, checker: InstructionChecker) -> Iterator[StoredFinding]:
    """Warn if an instruction made from a commit message says how to do the task, or is too short."""
    subject = re.sub(r"^(?:Fix|In) [^:]*: ", "", instruction.partition("\n")[0])
    if IMPLEMENTATION_WORDING.search(subject) and not checker.find_leak(instruction):
        message = f"{task}: the instruction opens with how to do it. In instruction.md, say what is wanted."
        yield StoredFinding(code="instruction-leaks", message=message)
    lines = min((sum(len(set(edit.added_bare_code.split("\n"))) for edit in fix) for fix in checker.fixes), default=0)
    if _count_descriptive_words(instruction) < min(max(_MIN_INSTRUCTION_WORDS, lines / _FIX_LINES_PER_WORD), 20):
        message = (
            f"{task}: the instruction may be too short to say what the tests expect. "
            "Add to instruction.md, or have a model do so with: fairtrial mine --redraft MODEL"
        )
        yield StoredFinding(code="terse-instruction", message=message)


def _count_descriptive_words(instruction: str) -> int:
    """Count an instruction's meaningful words, leaving out signatures, which only say what to call a thing."""
    wanted, _, needed = instruction.partition(INTERFACE_HEADING)
    described = [line.partition("`. ")[2] for line in needed.split("\n")]
    return len(find_meaningful_words(" ".join([wanted, *described])))


def find_meaningful_words(text: str) -> list[str]:
    """Return the words of a text, less numbers and the filler of commit messages, such as "fix" and "the"."""
    return [word for word in re.findall(r"\w+", text) if not (_FILLER_WORD.fullmatch(word) or word.isdigit())]
