"""Finds the names, options and messages that hidden tests need from a fix, which an instruction must state."""

import ast
import posixpath
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fairtrial.leakcheck.definitions import Definition, find_definitions, is_assignment_to_self
from fairtrial.leakcheck.edits import IDENTIFIER, FileEdit, contains_whole_word, detect_language, parse_python
from fairtrial.trees.tree import Tree

_BUILTIN_TYPE_ATTRIBUTES = {name for kind in (str, bytes, list, dict, set, int, float) for name in dir(kind)}
_JS_IMPORT = re.compile(
    r"""\bimport\s+([^;'"]{0,2000}?)\bfrom\s*["']([^"'\n]+)|(?:\{([\w\s,:]*)\}\s*=\s*)?\b(?:require|import)\(["']([^"'\n]+)"""
)
_DECLARATION = re.compile(r"\b(?:func|function|class|type|interface|var|let|const|def|fn)\s+(\w+)\b(?!\s*=\s*require)")
_GO_ASSIGNED_NAMES = re.compile(r"\b(\w+)(?:, (\w+))? :=")
_CONSTRUCTORS = ("__init__", "__new__", "constructor")
_JS_OPTION_USE = re.compile(r"\b_?(?:opts?|\w*[oO]ptions|config|cfg|settings|params|props)\??\.([A-Za-z_]\w*)\b(?!\()")
_FORMAT_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-+# \d.]*[a-zA-Z]|\$?\{[^{}]*\}|\\[nt]")
_RAISED_ERROR = re.compile(r"\b(?:raise|throw new) (\w+(?:Error|Exception|Iteration|Exit))\b")
_USAGE_SYNTAX = re.compile(r"(?=.*[A-Za-z]{3})(?=.*[][<>=|])[^\s\\%{}]{8,80}")  # such as [=true|false]
_MAX_STRINGS = 2000


@dataclass
class _TestUsage:
    """What the added tests use from the code under test."""

    names: set[str] = field(default_factory=set)  # of functions, classes and constants
    members: set[str] = field(default_factory=set)  # of methods, fields and options
    keywords: set[tuple[str, str]] = field(default_factory=set)  # what is called, and the argument's name
    modules: set[str] = field(default_factory=set)  # dotted in Python, and otherwise paths with no suffix
    sources: dict[str, str] = field(default_factory=dict)  # name -> the module from which it is imported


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
    usage = _find_test_usage(tests, parts)
    found = [*_required_definitions(fix, usage), *_required_modules(fix, usage), *_required_js_options(fix, usage)]
    found += _required_strings(fix, tests)
    test_code = "\n".join(test.added_bare_code for test in tests)
    for edit in fix:
        errors = _RAISED_ERROR.findall(edit.added_bare_code)
        found += [RequiredName("error", name, edit.path) for name in errors if contains_whole_word(test_code, name)]
    return list(dict.fromkeys(found))


def _required_definitions(fix: list[FileEdit], usage: _TestUsage) -> Iterator[RequiredName]:
    for edit in fix:
        old = {(each.owner, each.name): each for each in reversed(find_definitions(edit.path, edit.old))}
        now = {(each.owner, each.name): each for each in reversed(find_definitions(edit.path, edit.new))}
        for key, each in reversed(now.items()):
            called = each.owner if each.name in _CONSTRUCTORS else each.name
            is_used = called in (usage.members if each.owner and called == each.name else usage.names)
            if _is_internal_method(edit.path, each, old, usage):
                continue
            is_field = (each.owner, each.name) in usage.keywords
            earlier = old.get(key)
            if earlier is None and (is_used or is_field):
                kind: Literal["name", "signature"] = "name" if called == each.name else "signature"
                yield RequiredName(kind, called, edit.path, each, "" if each.owner else usage.sources.get(called, ""))
            elif earlier and is_used and earlier.signature != each.signature:
                changed_doc = "" if each.doc == earlier.doc else each.doc
                yield RequiredName("signature", called, edit.path, each._replace(doc=changed_doc))
            for keyword in each.keywords:
                if (called, keyword) in usage.keywords and keyword not in (earlier.keywords if earlier else ()):
                    yield RequiredName("name", keyword, edit.path, each._replace(doc="") if earlier else each)


def _is_internal_method(path: str, each: Definition, old: Container[tuple[str, str]], usage: _TestUsage) -> bool:
    """Return whether this is a standard method, such as Error(), of a new private type that the tests never name."""
    is_private = each.owner.startswith("_") or (detect_language(path) == "go" and each.owner[:1].islower())
    is_usual = each.name in ("Error", "String", "Unwrap", "Is") or each.name.endswith("__")
    return is_private and is_usual and ("", each.owner) not in old and each.owner not in usage.names


def _required_modules(fix: list[FileEdit], usage: _TestUsage) -> Iterator[RequiredName]:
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


def _required_js_options(fix: list[FileEdit], usage: _TestUsage) -> Iterator[RequiredName]:
    """Yield the new options that tests pass. JavaScript never declares one: it reads it, or destructures it."""
    for edit in (edit for edit in fix if detect_language(edit.path) == "js"):
        unpacked = ",".join(re.findall(r"(?:[(,]|const|let) ?\{([^{}:]*)\}\s*[=:)]", edit.added_bare_code))
        for name in (*_JS_OPTION_USE.findall(edit.added_bare_code), *re.findall(r"(?:^|,)\s*(\w+)", unpacked)):
            if name in usage.members and not contains_whole_word(edit.old, name):
                yield RequiredName("option", name, edit.path)


def _required_strings(fix: list[FileEdit], tests: list[FileEdit]) -> Iterator[RequiredName]:
    """Yield the strings that both the fix and the tests spell out, such as messages, flags and keys."""
    asserted = list(dict.fromkeys(_unescape(text) for test in tests for text in test.added_strings))[:_MAX_STRINGS]
    phrases = [text for text in asserted if is_phrase(text)]
    all_text, endings = "\n".join(asserted), "\n".join(phrases) + "\n"
    for edit in fix:
        imports = "\n".join(re.findall(r'(?m)^(?:import .*|.* from ["\'].*|.*require\(.*|\t(?:\w+ )?"\S+")$', edit.new))
        for text in list(dict.fromkeys(edit.added_strings))[:_MAX_STRINGS]:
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


def _find_test_usage(tests: list[FileEdit], own_modules: set[str]) -> _TestUsage:
    """Collect what the added tests use. `own_modules` tells the project's Python imports from those of libraries."""
    usage = _TestUsage()
    for test in tests:
        if detect_language(test.path) == "python":
            _add_python_usage(test, own_modules, usage)
        elif not test.path.endswith(".sh"):
            _add_non_python_usage(test, usage)
    # What only the old lines use was there already, and belongs to something else.
    added_words = {word for test in tests for word in IDENTIFIER.findall(test.added_bare_code)}
    usage.members &= added_words
    usage.names &= added_words
    return usage


def _add_python_usage(test: FileEdit, own_modules: set[str], usage: _TestUsage) -> None:
    nodes = list(ast.walk(module)) if (module := parse_python(test.new)) else []
    imported: dict[str, str] = {}
    libraries = set()
    for statement in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        for alias in statement.names:
            source = getattr(statement, "module", None) or ""
            whole = f"{source}.{alias.name}".strip(".")
            if whole.partition(".")[0] not in own_modules:
                libraries.add(alias.asname or alias.name)
                continue
            imported[alias.asname or alias.name] = whole
            usage.modules |= {whole, source}
            if source:
                usage.names.add(alias.name)
                usage.sources[alias.name] = source
    if not imported:  # a suite that only drives a program needs none of its names
        return
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)}
    own |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and is_assignment_to_self(node)}
    for node in nodes:
        if isinstance(node, ast.Attribute):
            holder = getattr(node.value, "id", "")
            if holder in imported:
                usage.sources.setdefault(node.attr, imported[holder])
            if holder in imported or (holder not in libraries and node.attr not in _BUILTIN_TYPE_ATTRIBUTES | own):
                usage.names.add(node.attr)
                usage.members.add(node.attr)
        elif isinstance(node, ast.Name) and "*" in imported and node.id not in own:
            usage.names.add(node.id)
        elif isinstance(node, ast.Call):
            called = getattr(node.func, "id", "") or getattr(node.func, "attr", "")
            usage.keywords |= {(called, keyword.arg) for keyword in node.keywords if keyword.arg}


def _add_non_python_usage(test: FileEdit, usage: _TestUsage) -> None:
    code = test.bare_code
    own = {*_DECLARATION.findall(code), *(name for pair in _GO_ASSIGNED_NAMES.findall(code) for name in pair)}
    usage.members |= {a or b for a, b in re.findall(r"\.\s*([A-Za-z_$][\w$]*)|\b([A-Za-z_]\w*):(?!=)", code)}
    if detect_language(test.path) != "js":
        usage.names |= set(IDENTIFIER.findall(code)) - own
        for path in re.findall(r'(?m)^(?:import |\t)(?:\w+ )?"([\w./-]+)"$', test.new):
            usage.modules |= {path.split("/", start)[-1] for start in range(path.count("/") + 1)}
        return
    usage.names |= set(re.findall(r"\.\s*([A-Za-z_$][\w$]*)", code))
    for names, source, required, required_source in _JS_IMPORT.findall("\n".join(test.code_lines)):
        source = source or required_source
        if source.startswith("."):
            source = posixpath.normpath(posixpath.join(posixpath.dirname(test.path), source))
        source = re.sub(r"\.[cm]?[jt]sx?$", "", source)
        usage.modules.add(source)
        for name in IDENTIFIER.findall(names or required):
            usage.names.add(name)
            usage.sources[name] = source
