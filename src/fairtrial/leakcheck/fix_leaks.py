"""Finds where a text gives a fix away: by quoting its code, naming its private parts or spelling out its steps."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from fairtrial.leakcheck import edits
from fairtrial.leakcheck.definitions import Definition, find_definitions
from fairtrial.leakcheck.edits import IDENTIFIER, FileEdit
from fairtrial.leakcheck.words import find_stems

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
_STRING_PREFIX = re.compile(r'\b[bfr]{1,2}(?=")')  # a line that is only a message may be stated
_MAX_SMALL_FIX_LINES = 3
_CALLED_NAME = re.compile(r"\b(?!(?:if|for|while|switch|catch|return|function|not|and|or|in)\b)(\w+) ?\(")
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

    def find_unneeded_names(self, text: str) -> list[str]:
        """Return the names and files in `text` that the fix adds and the tests do without, such as a shared helper."""
        return [name for name in self._unneeded_names if edits.contains_whole_word(text, name)]

    @cached_property
    def _unneeded_names(self) -> list[str]:
        known = _identifiers([*(edit.old for edit in self._fix), *(test.new for test in self._tests)])
        names = [each.name for each in self._definitions if not each.owner and edits.is_code_like_name(each.name)]
        files = [edit.path.rpartition("/")[2] for edit in self._fix if edit.is_new]
        return [name for name in (*names, *files) if name.partition(".")[0] not in known]

    def find_described_line(self, text: str) -> str | None:
        """Return the line of a very small fix if `text` says it in words, as "close it first" does of `f.close()`."""
        calls, stems = self._calls_of_small_fix, find_stems(text)
        if not calls or not all(find_stems(name) <= stems for name in calls):
            return None
        name = next(iter(calls))  # whose line there has its strings blanked
        lines = (edit.code_lines[index].strip() for edit in self._fix for index in edit.added_line_indices)
        return next((line for line in lines if name in line), calls[name])

    @cached_property
    def _calls_of_small_fix(self) -> dict[str, str]:
        """The line of each call that the fix adds, by the function's name, if the fix is only a few lines."""
        lines = [line.strip() for edit in self._fix for line in edit.added_bare_code.split("\n")]
        lines = [line for line in lines if IDENTIFIER.search(line) and not _IMPORT_LINE.match(line)]
        if len(set(lines)) > _MAX_SMALL_FIX_LINES or any(map(_INTERFACE_LINE.match, lines)):
            return {}
        # What the file defines is its interface, and what the replaced lines called is no news.
        known = [*(edit.removed_bare_code for edit in self._fix), *(each.signature for each in self._definitions)]
        old = {name for text in known for name in _CALLED_NAME.findall(text)}
        return {
            name: line for line in lines for name in _CALLED_NAME.findall(line) if name not in old and find_stems(name)
        }

    def is_fragment_of_fix(self, code: str) -> bool:
        """Return whether `code` is an expression, too short for a quote, that is found only in the fix's new lines."""
        if len(code) < 4 or not re.search(r"[=<>!?*+|&^\\\[]", code):
            return False
        seen = [*(edit.old for edit in self._fix), *(test.new for test in self._tests)]
        seen += [definition.signature for definition in self._definitions]
        is_added = any(code in edit.code_lines[index] for edit in self._fix for index in edit.added_line_indices)
        return is_added and not any(code in text for text in seen)

    @cached_property
    def _internal_names(self) -> set[str]:
        """The names in the added code that are not in the old code, the tests or a public signature."""
        known = [*(edit.old for edit in self._fix), *(test.new for test in self._tests)]
        known += [each.signature for each in self._definitions if not _is_private_definition(each)]
        added = _identifiers(edit.added_bare_code for edit in self._fix) - _identifiers(known)
        return {word for word in added if edits.is_code_like_name(word) and not _is_standard_name(word)}

    @cached_property
    def _definitions(self) -> list[Definition]:
        return [each for edit in self._fix for each in find_definitions(edit.path, edit.new)]

    @cached_property
    def _public_tokens(self) -> str:
        """The joined tokens of the old code, which the agent can read, and of the signatures, which it may be told."""
        texts = [edits.blank_comments(edit.path, edit.old) for edit in self._fix]
        texts += [definition.signature for definition in self._definitions]
        return _join_tokens(token for text in texts for token in _split_tokens(text))

    @cached_property
    def _added_lines_by_ngram(self) -> dict[_Tokens, str]:
        found: dict[_Tokens, str] = {}
        for edit in self._fix:
            bare_lines = edit.bare_code.split("\n")
            for index in edit.added_line_indices:
                line = edit.code_lines[index].strip()
                if _INTERFACE_LINE.match(line) or not IDENTIFIER.search(_STRING_PREFIX.sub("", bare_lines[index])):
                    continue
                tokens = _split_tokens(line.rstrip(":{, "))
                if len(tokens) >= _QUOTE_TOKENS:
                    found |= dict.fromkeys(_ngrams(tokens, _QUOTE_TOKENS), line)
                elif len(tokens) >= _MIN_LINE_TOKENS and any(map(_LOGIC_TOKEN.fullmatch, tokens)):
                    found[tokens] = line
        return found


def _is_standard_name(word: str) -> bool:
    """Return whether a name is a special method's, or an error's that a caller would see."""
    return word.endswith("__") or (word.endswith(("Error", "Exception")) and word[0].isupper())


def _is_private_definition(definition: Definition) -> bool:
    return definition.is_private or bool(re.match(r"(?:async )?(?:function|const|let|var) ", definition.signature))
