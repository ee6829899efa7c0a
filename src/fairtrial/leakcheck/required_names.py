"""Finds the names, options and messages that hidden tests need from a fix, which an instruction must state."""

import posixpath
import re
from collections.abc import Container, Iterator
from typing import Literal, NamedTuple

from fairtrial.leakcheck.checked_strings import list_checked_strings
from fairtrial.leakcheck.definitions import Definition, find_definitions
from fairtrial.leakcheck.edits import (
    FileEdit,
    contains_whole_word,
    detect_language,
    is_auxiliary_path,
    is_code_like_name,
)
from fairtrial.leakcheck.names_in_use import NamesInUse, find_names_in_use
from fairtrial.trees.tree import Tree

_CONSTRUCTORS = ("__init__", "__new__", "constructor")
_JS_OPTION_USE = re.compile(r"\b_?(?:opts?|\w*[oO]ptions|config|cfg|settings|params|props)\??\.([A-Za-z_]\w*)\b(?!\()")
_JS_LOCAL_DEFINITION = re.compile(r"(?:async )?(?:function|const|let|var|class|interface|type)\b")
_JS_EXPORTS = re.compile(r"\bexport (?:type )?\{[^}]*|\bexport default .*|\bexports\b[.\w]* ?= ?(?:\{[^}]*|.*)")
_FORMAT_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-+# \d.]*[a-zA-Z]|\$?\{[^{}]*\}|\\[nt]")
_RAISED_ERROR = re.compile(r"\b(?:raise|throw new) (\w+(?:Error|Exception|Iteration|Exit))\b")
_USAGE_SYNTAX = re.compile(r"(?=.*[A-Za-z]{3})(?=.*[][<>=|])[^\s\\%{}]{8,80}")  # such as [=true|false]
_MAX_STRINGS = 2000


class RequiredName(NamedTuple):
    """A name or text that the hidden tests rely on and only the fix supplies."""

    # "signature" and "error" concern names that exist already, so no warning is given if they are left out.
    kind: Literal["name", "module", "option", "text", "signature", "error"]
    name: str  # what an instruction must hold
    path: str
    definition: Definition | None = None
    source: str = ""  # the module from which the tests import it


def find_required_names(fix: list[FileEdit], tests: list[FileEdit], solved: Tree) -> list[RequiredName]:
    """Return what the tests use that the fix adds: definitions, modules, options, strings and error types."""
    parts = {part.removesuffix(".py") for path in solved if path.endswith(".py") for part in path.split("/")}
    usage = find_names_in_use(tests, parts)
    # An example's names and texts are its own, unless the tests are of the example.
    fix = [edit for edit in fix if not is_auxiliary_path(edit.path) or _is_mentioned_by_tests(edit.path, tests)]
    found = [each for edit in fix for each in _required_definitions(edit, tests, usage)]
    found += [*_required_modules(fix, usage), *_required_js_options(fix, usage), *_required_strings(fix, tests)]
    test_code = "\n".join(test.added_bare_code for test in tests)
    for edit in fix:
        errors = _RAISED_ERROR.findall(edit.added_bare_code)
        found += [RequiredName("error", name, edit.path) for name in errors if contains_whole_word(test_code, name)]
    return list(dict.fromkeys(found))


def _is_mentioned_by_tests(path: str, tests: list[FileEdit]) -> bool:
    return any(posixpath.dirname(path) in f"{test.path} {test.new.replace('.', '/')}" for test in tests)


def _required_definitions(edit: FileEdit, tests: list[FileEdit], usage: NamesInUse) -> Iterator[RequiredName]:
    old, now = _group_definitions(edit.path, edit.old), _group_definitions(edit.path, edit.new)
    has_overloads = detect_language(edit.path) in ("java", "js", "rust")
    for key, alike in now.items():
        earlier = old.get(key, [])
        added = [each for each in alike if all(each.signature != other.signature for other in earlier)]
        for each in (added if has_overloads else []) or alike[:1]:
            is_constructor = each.name in (*_CONSTRUCTORS, each.owner)
            called = each.owner if is_constructor else each.name
            is_used = called in (usage.members if each.owner and not is_constructor else usage.names)
            if each.signature.startswith("impl"):  # which a test may use through an operator
                is_used, is_constructor, called = each.owner in usage.names, True, each.owner
            if _is_internal_method(edit.path, each, old, usage) or not _is_within_reach(edit, each, tests):
                continue
            doc = "" if any(each.doc == other.doc for other in earlier) else each.doc
            if not earlier and (is_used or (each.owner, each.name) in usage.keywords):
                is_override = each.owner and "(" in each.signature and any(name == each.name for _, name in old)
                kind: Literal["name", "signature"] = "signature" if is_constructor or is_override else "name"
                yield RequiredName(kind, called, edit.path, each, "" if each.owner else usage.sources.get(called, ""))
            elif earlier and is_used and each in added and _changes_how_it_is_used(edit.path, each, earlier):
                yield RequiredName("signature", called, edit.path, each._replace(doc=doc))
            for keyword in each.keywords:
                if (called, keyword) in usage.keywords and not any(keyword in other.keywords for other in earlier):
                    yield RequiredName("name", keyword, edit.path, each._replace(doc="") if earlier else each)


def _changes_how_it_is_used(path: str, each: Definition, earlier: list[Definition]) -> bool:
    """Return whether a new signature matters to a caller, as a Python field's annotation or Java's `final` does not."""
    if detect_language(path) == "python":
        return "(" in each.signature
    return all(each.signature.replace("final ", "") != other.signature.replace("final ", "") for other in earlier)


def _group_definitions(path: str, text: str) -> dict[tuple[str, str], list[Definition]]:
    """Return a file's definitions by owner and name. Overloads share both."""
    groups: dict[tuple[str, str], list[Definition]] = {}
    for each in find_definitions(path, text):
        groups.setdefault((each.owner, each.name), []).append(each)
    return groups


def _is_within_reach(edit: FileEdit, each: Definition, tests: list[FileEdit]) -> bool:
    """Return whether some test could use a definition. If none could, they use something else of that name."""
    language, folder = detect_language(edit.path), posixpath.dirname(edit.path)
    users = [test for test in tests if contains_whole_word(test.added_bare_code, each.name)]
    if each.owner and not any(contains_whole_word(test.bare_code, each.owner) for test in tests):
        is_familiar = (
            contains_whole_word(edit.old, each.name)
            and users
            and all(contains_whole_word(test.old, each.name) for test in users)
        )
        owners = (other for other in find_definitions(edit.path, edit.new) if other.name == each.owner)
        is_local = language == "js" and any(_is_unexported_type(edit, other) for other in owners)
        if language == "js" and "(" not in each.signature and (is_familiar or is_local):
            return False
    if language == "java":
        if re.match(r"(?:\w+ )*private ", each.signature):
            return False
        if each.owner and each.is_private and not is_code_like_name(each.name):
            return any(contains_whole_word(test.bare_code, each.owner) for test in users)
    if language == "rust" and each.is_private and re.search(r"\bmod ", each.signature):
        return any(f"{each.name}::" in test.added_bare_code for test in users)
    if language == "rust" and each.is_private:
        is_shared = each.signature.startswith("pub")
        return any(test.path == edit.path or (is_shared and test.path.startswith(f"{folder}/")) for test in users)
    if language == "js" and not each.owner and _JS_LOCAL_DEFINITION.match(each.signature):
        exports = " ".join(_JS_EXPORTS.findall(edit.bare_code))
        return edit.path.endswith(".d.ts") or contains_whole_word(exports, each.name)
    return True


def _is_unexported_type(edit: FileEdit, each: Definition) -> bool:
    """Return whether this is a TypeScript type that is not exported, and that no exported signature names."""
    others = (other for other in find_definitions(edit.path, edit.new) if other.signature.startswith("export "))
    is_named = any(contains_whole_word(other.signature, each.name) for other in others)
    return each.signature.startswith(("interface ", "type ")) and not is_named and not edit.path.endswith(".d.ts")


def _is_internal_method(path: str, each: Definition, old: Container[tuple[str, str]], usage: NamesInUse) -> bool:
    """Return whether this is a standard method, such as Error(), of a new private type that the tests never name."""
    is_private = each.owner.startswith("_") or (detect_language(path) == "go" and each.owner[:1].islower())
    is_usual = each.name in ("Error", "String", "Unwrap", "Is") or each.name.endswith("__")
    return is_private and is_usual and ("", each.owner) not in old and each.owner not in usage.names


def _required_modules(fix: list[FileEdit], usage: NamesInUse) -> Iterator[RequiredName]:
    for edit in (edit for edit in fix if edit.is_new):
        module = re.sub(r"/(?:__init__|index)$", "", posixpath.splitext(edit.path)[0])
        if detect_language(edit.path) == "python":
            is_used = any(f"/{module}".endswith("/" + used.replace(".", "/")) for used in usage.modules if used)
        elif detect_language(edit.path) == "go":
            module = posixpath.dirname(edit.path)
            is_used = module in usage.modules
        else:
            is_used = not usage.modules.isdisjoint([module, f"{module}/index"])
        if is_used:
            yield RequiredName("module", posixpath.basename(module), edit.path)


def _required_js_options(fix: list[FileEdit], usage: NamesInUse) -> Iterator[RequiredName]:
    """Yield the new options that tests pass. JavaScript never declares one: it reads it, or destructures it."""
    for edit in (edit for edit in fix if detect_language(edit.path) == "js"):
        unpacked = ",".join(re.findall(r"(?:[(,]|const|let) ?\{([^{}:]*)\}\s*[=:)]", edit.added_bare_code))
        for name in (*_JS_OPTION_USE.findall(edit.added_bare_code), *re.findall(r"(?:^|,)\s*(\w+)", unpacked)):
            if name in usage.members and not contains_whole_word(edit.old, name):
                yield RequiredName("option", name, edit.path)


def _required_strings(fix: list[FileEdit], tests: list[FileEdit]) -> Iterator[RequiredName]:
    """Yield the strings that both the fix and the tests spell out, such as messages, flags and keys."""
    checked = (text for test in tests for text in list_checked_strings(test))
    asserted = list(dict.fromkeys(map(_unescape, checked)))[:_MAX_STRINGS]
    phrases = [text for text in asserted if is_phrase(text)]
    all_text, endings = "\n".join(asserted), "\n".join(phrases) + "\n"
    moved = {text for edit in fix for text in edit.reverse.added_strings}
    for edit in fix:
        imports = "\n".join(re.findall(r'(?m)^(?:import .*|.* from ["\'].*|.*require\(.*|\t(?:\w+ )?"\S+")$', edit.new))
        for text in [text for text in dict.fromkeys(edit.added_strings) if text not in moved][:_MAX_STRINGS]:
            pieces = [_unescape(piece).strip() for piece in _FORMAT_PLACEHOLDER.split(text)]
            shared = [piece for piece in pieces if is_phrase(piece) and piece in all_text]
            shared += [start for piece in pieces[1:] if (start := _longest_prefix_ending_a_line(piece, endings))]
            if shared:
                yield RequiredName("text", max(shared, key=len), edit.path, Definition("", "", text))
            elif inner := [phrase for phrase in phrases if phrase in _unescape(text)]:
                longest = (each for each in inner if not any(each in other for other in inner if other != each))
                yield from (RequiredName("text", each.strip(), edit.path) for each in longest)
            elif re.fullmatch(r"-{0,2}[A-Za-z][\w.:-]{2,}", text) and contains_whole_word(all_text, text):
                is_exact = text in asserted or text.startswith("-") or "_" in text
                if is_exact and not (contains_whole_word(edit.old, text) or text in imports or text.startswith("__")):
                    yield RequiredName("text", text, edit.path)
            elif _USAGE_SYNTAX.fullmatch(text) and text in all_text and text not in edit.old and text not in imports:
                yield RequiredName("text", text, edit.path)


def _longest_prefix_ending_a_line(piece: str, lines: str) -> str:
    """Return the longest start of `piece` that ends one of `lines`, as a test may quote only part of a message."""
    starts = (piece[: word.end()] for word in re.finditer(r"\w+", piece[:200]))
    return max((start for start in starts if is_phrase(start) and f"{start}\n" in lines), key=len, default="")


def _unescape(text: str) -> str:
    """Remove the backslashes and anchors of a string or a regular expression."""
    return re.sub(r"\\+(?=\W)", "", text).removeprefix("^").removesuffix("$")


def is_phrase(text: str) -> bool:
    """Return whether a text is one line of at least two words, as a message is."""
    return "\n" not in text and len(text) >= 8 and len(re.findall(r"(?<!\S)[A-Za-z]{2,}", text)) >= 2
