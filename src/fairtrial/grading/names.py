"""What a suite needs that only the fix supplies: names, options, messages. An instruction must state them."""

import posixpath
import re
from collections.abc import Container, Iterator
from typing import Literal, NamedTuple

from fairtrial.grading.reading.braces import brace_definitions
from fairtrial.grading.reading.definitions import Definition, guessed_definitions, python_definitions
from fairtrial.grading.reading.fix import Edit, holds
from fairtrial.grading.reading.lexing import language
from fairtrial.grading.reading.usage import Usage, usage_of
from fairtrial.trees.tree import Tree

_CONSTRUCTORS = ("__init__", "__new__", "constructor")
_OPTION = re.compile(r"\b_?(?:opts?|\w*[oO]ptions|config|cfg|settings|params|props)\??\.([A-Za-z_]\w*)\b(?!\()")
_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-+# \d.]*[a-zA-Z]|\$?\{[^{}]*\}|\\[nt]")
_RAISED = re.compile(r"\b(?:raise|throw new) (\w+(?:Error|Exception|Iteration|Exit))\b")
_NOTATION = re.compile(r"(?=.*[A-Za-z]{3})(?=.*[][<>=|])[^\s\\%{}]{8,80}")  # such as [=true|false]
_MOST_STRINGS = 2000


class Need(NamedTuple):
    # "signature" and "error" concern names that exist already, so they are stated but never missed.
    kind: Literal["name", "module", "option", "text", "signature", "error"]
    name: str  # what an instruction must hold
    path: str
    definition: Definition | None = None
    source: str = ""  # the module from which the tests import it


def definitions(path: str, text: str) -> list[Definition]:
    match language(path):
        case "python":
            return list(python_definitions(text))
        case "go" | "js":
            return list(brace_definitions(path, text))
    return list(guessed_definitions(text))


def needs(fix: list[Edit], tests: list[Edit], solved: Tree) -> list[Need]:
    parts = {part.removesuffix(".py") for path in solved if path.endswith(".py") for part in path.split("/")}
    usage = usage_of(tests, parts)
    found = [*_definitions(fix, usage), *_modules(fix, usage), *_options(fix, usage), *_texts(fix, tests)]
    expected = "\n".join(test.added_skeleton for test in tests)
    for edit in fix:
        found += [Need("error", e, edit.path) for e in _RAISED.findall(edit.added_skeleton) if holds(expected, e)]
    return list(dict.fromkeys(found))


def _definitions(fix: list[Edit], usage: Usage) -> Iterator[Need]:
    for edit in fix:
        old = {(each.owner, each.name): each for each in reversed(definitions(edit.path, edit.old))}
        now = {(each.owner, each.name): each for each in reversed(definitions(edit.path, edit.new))}
        for key, each in reversed(now.items()):
            called = each.owner if each.name in _CONSTRUCTORS else each.name
            is_used = called in (usage.members if each.owner and called == each.name else usage.names)
            if _is_hidden_method(edit.path, each, old, usage):
                continue
            is_field = (each.owner, each.name) in usage.keywords
            earlier = old.get(key)
            if earlier is None and (is_used or is_field):
                kind: Literal["name", "signature"] = "name" if called == each.name else "signature"
                yield Need(kind, called, edit.path, each, "" if each.owner else usage.sources.get(called, ""))
            elif earlier and is_used and earlier.signature != each.signature:
                yield Need("signature", called, edit.path, each._replace(doc=each.doc * (each.doc != earlier.doc)))
            for keyword in each.keywords:
                if (called, keyword) in usage.keywords and keyword not in (earlier.keywords if earlier else ()):
                    yield Need("name", keyword, edit.path, each._replace(doc="") if earlier else each)


def _is_hidden_method(path: str, each: Definition, old: Container[tuple[str, str]], usage: Usage) -> bool:
    """Such as Error(), on a private type of the fix's own that the tests never name."""
    is_private = each.owner.startswith("_") or (language(path) == "go" and each.owner[:1].islower())
    is_usual = each.name in ("Error", "String", "Unwrap", "Is") or each.name.endswith("__")
    return is_private and is_usual and ("", each.owner) not in old and each.owner not in usage.names


def _modules(fix: list[Edit], usage: Usage) -> Iterator[Need]:
    for edit in (edit for edit in fix if edit.is_new):
        module = re.sub(r"/(?:__init__|index)$", "", posixpath.splitext(edit.path)[0])
        if language(edit.path) == "python":
            is_used = any(f"/{module}".endswith("/" + used.replace(".", "/")) for used in usage.modules if used)
        elif language(edit.path) == "go":
            module = posixpath.dirname(edit.path)
            is_used = module in usage.modules
        else:
            is_used = not usage.modules.isdisjoint([module, f"{module}/index"])
        if is_used:
            yield Need("module", posixpath.basename(module), edit.path)


def _options(fix: list[Edit], usage: Usage) -> Iterator[Need]:
    """JavaScript declares an option nowhere: it reads it, or takes it apart in a list of parameters."""
    for edit in (edit for edit in fix if language(edit.path) == "js"):
        unpacked = re.findall(r"(?:[(,]|const|let) ?\{([^{}:]*)\}\s*[=:)]", edit.added_skeleton)
        names = [*_OPTION.findall(edit.added_skeleton), *re.findall(r"(?:^|,)\s*(\w+)", ",".join(unpacked))]
        yield from (Need("option", n, edit.path) for n in names if n in usage.members and not holds(edit.old, n))


def _texts(fix: list[Edit], tests: list[Edit]) -> Iterator[Need]:
    """Strings that both the fix and the tests spell out: messages, flags, keys."""
    asserted = list(dict.fromkeys(_plain(text) for test in tests for text in test.added_strings))[:_MOST_STRINGS]
    phrases = [text for text in asserted if is_phrase(text)]
    everything, endings = "\n".join(asserted), "\n".join(phrases) + "\n"
    for edit in fix:
        imports = "\n".join(re.findall(r'(?m)^(?:import .*|.* from ["\'].*|.*require\(.*|\t(?:\w+ )?"\S+")$', edit.new))
        for text in list(dict.fromkeys(edit.added_strings))[:_MOST_STRINGS]:
            pieces = [_plain(piece).strip() for piece in _PLACEHOLDER.split(text)]
            shared = [piece for piece in pieces if is_phrase(piece) and piece in everything]
            shared += [start for piece in pieces[1:] if (start := _start_that_ends_one(piece, endings))]
            if shared:
                yield Need("text", max(shared, key=len), edit.path, Definition("", "", text))
            elif inner := [phrase for phrase in phrases if phrase in _plain(text)]:
                longest = (each for each in inner if not any(each in other for other in inner if other != each))
                yield from (Need("text", each.strip(), edit.path) for each in longest)
            elif re.fullmatch(r"-{0,2}[A-Za-z][\w.:-]{2,}", text) and holds(everything, text):
                is_exact = text in asserted or text.startswith("-") or "_" in text
                if is_exact and not (holds(edit.old, text) or text in imports or text.startswith("__")):
                    yield Need("text", text, edit.path)
            elif _NOTATION.fullmatch(text) and text in everything and text not in edit.old and text not in imports:
                yield Need("text", text, edit.path)


def _start_that_ends_one(piece: str, lines: str) -> str:
    """A test may quote a message across a blank, and stop before its end."""
    starts = (piece[: word.end()] for word in re.finditer(r"\w+", piece[:200]))
    return max((start for start in starts if is_phrase(start) and f"{start}\n" in lines), key=len, default="")


def _plain(text: str) -> str:
    """Without the escapes of a string or a regular expression."""
    return re.sub(r"\\+(?=\W)", "", text).removeprefix("^").removesuffix("$")


def is_phrase(text: str) -> bool:
    return "\n" not in text and len(text) >= 8 and len(re.findall(r"(?<!\S)[A-Za-z]{2,}", text)) >= 2
