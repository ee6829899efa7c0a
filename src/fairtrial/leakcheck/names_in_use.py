"""Collects the names and modules that a change's new tests use from the code under test."""

import ast
import posixpath
import re
from dataclasses import dataclass, field

from fairtrial.leakcheck.definitions import is_assignment_to_self
from fairtrial.leakcheck.edits import IDENTIFIER, FileEdit, detect_language, parse_python

_BUILTIN_TYPE_ATTRIBUTES = {name for kind in (str, bytes, list, dict, set, int, float) for name in dir(kind)}
_JS_IMPORT = re.compile(
    r"""\bimport\s+([^;'"]{0,2000}?)\bfrom\s*["']([^"'\n]+)|(?:\{([\w\s,:]*)\}\s*=\s*)?\b(?:require|import)\(["']([^"'\n]+)"""
)
_DECLARATION = re.compile(r"\b(?:func|function|class|type|interface|var|let|const|def|fn)\s+(\w+)\b(?!\s*=\s*require)")
_GO_ASSIGNED_NAMES = re.compile(r"\b(\w+)(?:, (\w+))? :=")


@dataclass
class NamesInUse:
    """What the added tests use from the code under test."""

    names: set[str] = field(default_factory=set)  # of functions, classes and constants
    members: set[str] = field(default_factory=set)  # of methods, fields and options
    keywords: set[tuple[str, str]] = field(default_factory=set)  # what is called, and the argument's name
    modules: set[str] = field(default_factory=set)  # dotted in Python, and otherwise paths with no suffix
    sources: dict[str, str] = field(default_factory=dict)  # name -> the module from which it is imported


def find_names_in_use(tests: list[FileEdit], own_modules: set[str]) -> NamesInUse:
    """Collect what the added tests use. `own_modules` tells the project's Python imports from those of libraries."""
    usage = NamesInUse()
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


def _add_python_usage(test: FileEdit, own_modules: set[str], usage: NamesInUse) -> None:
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


def _add_rust_or_java_usage(test: FileEdit, usage: NamesInUse) -> None:
    # A member is also reached through its type, imported, or implemented by the test.
    usage.members |= set(re.findall(r"(?:::|\bfn |@Override\s[^(;{]*\s)(\w+)", test.bare_code))
    for module, names in re.findall(r"\buse ((?:\w+::)+)(\w+|\{[^{}]*\});", test.bare_code):
        if not module.startswith(("super::", "self::")):
            usage.sources |= dict.fromkeys(IDENTIFIER.findall(names), module.removesuffix("::"))
    if re.search(r"\bimport static [\w.]+\.\*", test.bare_code):
        usage.members |= set(re.findall(r"\b[A-Z][A-Z_\d]+\b", test.bare_code))


def _add_non_python_usage(test: FileEdit, usage: NamesInUse) -> None:
    code = test.bare_code
    own = {*_DECLARATION.findall(code), *(name for pair in _GO_ASSIGNED_NAMES.findall(code) for name in pair)}
    usage.members |= {a or b for a, b in re.findall(r"\.\s*([A-Za-z_$][\w$]*)|\b([A-Za-z_]\w*):(?!=)", code)}
    if detect_language(test.path) in ("rust", "java"):
        _add_rust_or_java_usage(test, usage)
    if detect_language(test.path) != "js":
        usage.names |= set(IDENTIFIER.findall(code)) - own
        for path in re.findall(r'(?m)^(?:import |\t)(?:\w+ )?"([\w./-]+)"$', test.new):
            usage.modules |= {path.split("/", start)[-1] for start in range(path.count("/") + 1)}
        return
    usage.names |= set(re.findall(r"\.\s*([A-Za-z_$][\w$]*)", code))
    usage.members |= set(re.findall(r"[{,]\s*(\w+)(?=\s*[,}])", code)) - own  # as in `const { total } = cart()`
    for names, source, required, required_source in _JS_IMPORT.findall("\n".join(test.code_lines)):
        source = source or required_source
        if source.startswith("."):
            source = posixpath.normpath(posixpath.join(posixpath.dirname(test.path), source))
        source = re.sub(r"\.[cm]?[jt]sx?$", "", source)
        usage.modules.add(source)
        for name in IDENTIFIER.findall(names or required):
            usage.names.add(name)
            usage.sources[name] = source
