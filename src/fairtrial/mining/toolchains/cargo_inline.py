"""Collects what a suite needs to put a commit's tests into an agent's Rust source files."""

import re
from collections.abc import Iterator

from fairtrial.core.rust_tests import split_inline_tests
from fairtrial.mining.change import CommitChange
from fairtrial.mining.rust_changes import list_parent_modules

INLINE_FOLDER = "inline"  # in .fairtrial/
_IMPORT = re.compile(r"(?<!\]\n)^use ([\w\s:,{}*]+);", re.MULTILINE)  # at the top level, and under no condition
_FEATURE = re.compile(r'(?<!not\()feature\s*=\s*"([^"]+)"')
_START_OF_ITEM = re.compile(r"\n\s*\n(?=\s*(?:#\[|//|(?:pub\S* )?(?:fn|impl|mod|use|struct|enum)\b))")


def collect_inline_tests(change: CommitChange, paths: list[str], *, old: bool = False) -> dict[str, bytes]:
    """Return the tests in these source files after the commit, or before it if `old`, by their names in .fairtrial/."""
    tests = {path: split_inline_tests(change.read_text(path, old=old))[1] for path in paths}
    return {f"{INLINE_FOLDER}/{path}": text.encode() for path, text in tests.items() if text}


def list_imports_for_tests(text: str) -> dict[str, str]:
    """Return the imports of a file's code that its tests may rely on through `use super::*`, by the name each gives.

    A trait is used without its name, so everything from another crate counts.
    """
    code, tests = split_inline_tests(text)
    words, found = set(re.findall(r"\w+", tests)), {}
    for statement in _IMPORT.findall(code) if tests else ():
        for path in _flatten_import(statement):
            name = re.split(r"::| ", path)[-1]
            if name in words or (name not in "*_" and not path.startswith(("crate::", "self::", "super::"))):
                found[name] = path
    return found


def list_mentioned_features(change: CommitChange, path: str) -> set[str]:
    """Return the features that a changed file, or an item that the commit changed in it, is conditional on."""
    new, old = change.read_text(path), set(_START_OF_ITEM.split(change.read_text(path, old=True)))
    texts = [item for item in _START_OF_ITEM.split(new) if item not in old]
    texts += re.findall(r"(?m)^#!\[cfg\(.*|^(?:#\[.*\n)+mod \w+ \{", new)
    while not path.endswith(("lib.rs", "main.rs")):
        name, parents = list_parent_modules(path)
        declaration = re.compile(rf"(?m)^((?:[#/].*\n)*)(?:pub\S* )?mod {re.escape(name)};")
        found = [(parent, match) for parent in parents if (match := declaration.search(change.read_text(parent)))]
        if not found:
            break
        path = found[0][0]
        texts.append(found[0][1][1])
    conditions = (line for text in texts for line in re.findall(r"(?m)^(?!\s*//).*\bcfg!?\((.*)", text))
    return {feature for condition in conditions for feature in _FEATURE.findall(condition)}


def _flatten_import(statement: str) -> Iterator[str]:
    """Yield `a::b` and `a::c as d` for `a::{b, c as d}`."""
    prefixes = [""]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", " ".join(statement.split())):
        path = prefixes[-1] + text.strip()
        if mark == "{":
            prefixes.append(path)
            continue
        if text.strip():
            yield re.sub(r"::self\b", "", path)
        if mark == "}" and len(prefixes) > 1:
            prefixes.pop()
