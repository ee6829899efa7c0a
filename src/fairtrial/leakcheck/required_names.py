"""The names that tests take from the code that they test."""

import ast
import posixpath
import re
from dataclasses import dataclass, field

from fairtrial.leakcheck.edits import FileEdit
from fairtrial.leakcheck.lexing import IDENTIFIER, detect_language, parse_python

_BUILTIN_TYPE_ATTRIBUTES = {name for kind in (str, bytes, list, dict, set, int, float) for name in dir(kind)}
_JS_IMPORT = re.compile(
    r"""\bimport\s+([^;'"]{0,2000}?)\bfrom\s*["']([^"'\n]+)|(?:\{([\w\s,:]*)\}\s*=\s*)?\b(?:require|import)\(["']([^"'\n]+)"""
)
_DECLARED_NAME = re.compile(
    r"\b(?:func|function|class|type|interface|var|let|const|def|fn)\s+(\w+)\b(?!\s*=\s*require)"
)
_GO_ASSIGNED_NAMES = re.compile(r"\b(\w+)(?:, (\w+))? :=")


@dataclass
class _NamesUsedByTests:
    names: set[str] = field(default_factory=set)  # of functions, classes and constants
    members: set[str] = field(default_factory=set)  # of methods, fields and options
    keywords: set[tuple[str, str]] = field(default_factory=set)  # what is called, and the argument's name
    modules: set[str] = field(default_factory=set)  # dotted in Python, and otherwise paths with no ending
    sources: dict[str, str] = field(default_factory=dict)  # name -> the module from which it is imported


def _find_names_used_by_tests(tests: list[FileEdit], own_modules: set[str]) -> _NamesUsedByTests:
    """`own_modules` tells the project's Python imports from those of libraries."""
    usage = _NamesUsedByTests()
    for test in tests:
        if detect_language(test.path) == "python":
            _add_python_usage(test, own_modules, usage)
        elif not test.path.endswith(".sh"):
            _add_non_python_usage(test, usage)
    # What only the old lines use was there already, and belongs to something else.
    fresh = {word for test in tests for word in IDENTIFIER.findall(test.added_bare_code)}
    usage.members &= fresh
    usage.names &= fresh
    return usage


def _add_python_usage(test: FileEdit, own_modules: set[str], usage: _NamesUsedByTests) -> None:
    nodes = list(ast.walk(module)) if (module := parse_python(test.new)) else []
    imported: dict[str, str] = {}
    libraries = set()
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            source = getattr(node, "module", None) or ""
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
    own |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and _is_assignment_to_self(node)}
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


def _is_assignment_to_self(node: ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Store) and getattr(node.value, "id", "") == "self"


def _add_non_python_usage(test: FileEdit, usage: _NamesUsedByTests) -> None:
    shape = test.bare_code
    own = {*_DECLARED_NAME.findall(shape), *(name for pair in _GO_ASSIGNED_NAMES.findall(shape) for name in pair)}
    usage.members |= {a or b for a, b in re.findall(r"\.\s*([A-Za-z_$][\w$]*)|\b([A-Za-z_]\w*):(?!=)", shape)}
    if detect_language(test.path) != "js":
        usage.names |= set(IDENTIFIER.findall(shape)) - own
        for path in re.findall(r'(?m)^(?:import |\t)(?:\w+ )?"([\w./-]+)"$', test.new):
            usage.modules |= {path.split("/", start)[-1] for start in range(path.count("/") + 1)}
        return
    usage.names |= set(re.findall(r"\.\s*([A-Za-z_$][\w$]*)", shape))
    for names, source, required, required_source in _JS_IMPORT.findall("\n".join(test.code_lines)):
        source = source or required_source
        if source.startswith("."):
            source = posixpath.normpath(posixpath.join(posixpath.dirname(test.path), source))
        source = re.sub(r"\.[cm]?[jt]sx?$", "", source)
        usage.modules.add(source)
        for name in IDENTIFIER.findall(names or required):
            usage.names.add(name)
            usage.sources[name] = source
