"""The program of a parser process: it measures, lexes or searches source code and other text, and never runs it."""

import ast
import json
import re
import resource
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

_MEMORY_LIMIT_BYTES = 2 << 30
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# These only wrap a definition. Any other decorator may register it, which is a use.
_INERT_DECORATORS = {"property", "cached_property", "staticmethod", "classmethod", "dataclass", "cache", "lru_cache"}


def measure_files(changed: dict[str, str]) -> Mapping[str, object]:
    """Count the functions, classes and complexity of the files, and list their unreferenced Python definitions."""
    import lizard

    # lizard would guess at Python that does not parse. This raises instead, and leaves the measures unknown.
    modules = [_parse_nodes(text) for path, text in changed.items() if _is_python(path)]
    complexities = [
        function.cyclomatic_complexity
        for path, text in changed.items()
        for function in lizard.analyze_file.analyze_source_code(path.lower(), text).function_list
    ]
    found: dict[str, object] = {
        "code.functions": len(complexities),
        "code.complexity": sum(complexities) / len(complexities) if complexities else None,
    }
    if len(modules) == len(changed):
        found["code.classes"] = sum(isinstance(node, ast.ClassDef) for module in modules for node in module)
        used = {name for module in modules for name in _referenced_names(module)}
        defined = (name for module in modules for name in _names_needing_a_reference(module))
        found["unreferenced"] = [name for name in defined if name not in used]
    return found


def _is_python(path: str) -> bool:
    return path.lower().endswith(".py")


def count_mentions(texts: dict[str, str]) -> Mapping[str, object]:
    """Count, for each name, how many of these files refer to it."""
    found: Counter[str] = Counter()
    for path, text in texts.items():
        try:
            found.update(set(_referenced_names(_parse_nodes(text)) if _is_python(path) else re.findall(r"\w+", text)))
        except SyntaxError:
            found.update(set(re.findall(r"\w+", text)))
    return found


def _parse_nodes(text: str) -> list[ast.AST]:
    return list(ast.walk(ast.parse(text)))


def _referenced_names(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.name
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
            yield node.value  # getattr and __all__


def _names_needing_a_reference(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the names of the functions and classes that are dead code unless something refers to them."""
    # A base class may call its subclass's methods from outside the tree.
    inherited = {child for node in nodes if isinstance(node, ast.ClassDef) and node.bases for child in node.body}
    for node in nodes:
        if not isinstance(node, _DEFINITIONS) or node in inherited:
            continue
        decorators = {ast.unparse(decorator).partition("(")[0].rpartition(".")[2] for decorator in node.decorator_list}
        is_test = isinstance(node, ast.ClassDef) and any(ast.unparse(base).endswith("TestCase") for base in node.bases)
        if decorators <= _INERT_DECORATORS and not is_test and not re.match(r"__\w+__$|test|Test|pytest_", node.name):
            yield node.name


def find_comments_and_strings(texts: dict[str, str]) -> Mapping[str, object]:
    """Return the kind, start and end of each comment, docstring and string in one text, keyed by its lexer's name."""
    from pygments.token import Comment, String

    ((lexer, text),) = texts.items()
    spans: list[list[Any]] = []
    depth = 0  # of interpolations, whose code counts as part of the string
    for start, token, value in _load_lexer(lexer).get_tokens_unprocessed(text + "\n"):
        if depth or (token in String and token not in (String.Affix, String.Symbol)):
            kind = "doc" if token is String.Doc else "string"
        elif token in Comment and token not in (Comment.Preproc, Comment.PreprocFile):
            kind = "comment"
        else:
            continue
        if token is String.Interpol:
            depth = max(depth + value.count("{") - value.count("}"), 0)
        if spans and spans[-1][0] == kind and spans[-1][2] == start:
            spans[-1][2] += len(value)
        elif not spans or spans[-1][2] <= start:
            spans.append([kind, start, start + len(value)])
    return {"spans": spans}


def search_texts(job: dict[str, Any]) -> Mapping[str, object]:
    """Return where a regular expression is first found in each text, or None where it is not."""
    pattern = re.compile(job["pattern"])
    return {"starts": [match.start() if (match := pattern.search(text)) else None for text in job["texts"]]}


@cache
def _load_lexer(name: str) -> Any:
    from pygments.lexer import inherit
    from pygments.lexers import get_lexer_by_name
    from pygments.lexers.javascript import JavascriptLexer
    from pygments.token import Text

    corrections = [
        (r"=>", Text, "slashstartsregex"),  # a regular expression may follow an arrow
        (r"\+\+|--|</(?=[\w.]*>)", Text),  # and none follows an increment, or starts in JSX's closing tag
        (r"'(?!(?:\\.|[^'\\\n])*')", Text),  # an apostrophe in JSX's text
    ]

    class CorrectedJavascriptLexer(JavascriptLexer):
        tokens = {"root": [*corrections, inherit]}

    return CorrectedJavascriptLexer() if name == "js" else get_lexer_by_name(name)


def main() -> None:
    """Answer each line of standard input, a job in JSON, with one line of JSON."""
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_LIMIT_BYTES, _MEMORY_LIMIT_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    jobs: dict[str, Callable[[Any], Mapping[str, object]]] = {
        "measure": measure_files,
        "mentions": count_mentions,
        "spans": find_comments_and_strings,
        "search": search_texts,
    }
    for line in sys.stdin.buffer:
        job, texts, seconds = json.loads(line)
        # CPU time, so that a busy machine changes no answer. It kills this process, even if the driver died first.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            answer = jobs[job](texts)
        except SyntaxError:
            answer = None
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
