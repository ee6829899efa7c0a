"""Tells a commit's changes to Rust tests from its changes to code, though both may be in one file."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from posixpath import basename, dirname, join

from fairtrial.core.rust_tests import list_file_modules, replace_inline_tests, split_inline_tests

# Its attributes, then all up to the closing brace at the same indentation, or up to the end of its only line.
_FUNCTION = re.compile(
    r"^(?:[ \t]*#\[.*\n)*([ \t]*)(?:#\[.*\] *)?(?:pub\S* )?(?:async )?fn (\w+)(?:.*\}[ \t\r]*$|(?s:.*?)^\1\})",
    re.MULTILINE,
)


def list_parent_modules(path: str) -> tuple[str, list[str]]:
    """Return the name of the module that a Rust file holds, and the files that could declare it."""
    module = dirname(path) if basename(path) == "mod.rs" else path.removesuffix(".rs")
    folder = dirname(module)
    parents = [*(join(folder, name) for name in ("lib.rs", "main.rs", "mod.rs")), f"{folder}.rs"]
    return basename(module), [parent for parent in parents if parent != path]


def is_test_module(path: str, read_text: Callable[[str], str]) -> bool:
    """Return whether a Rust file is compiled only for tests, as `#[cfg(test)] mod checks;` makes checks.rs."""
    if basename(path) in ("lib.rs", "main.rs"):
        return False
    name, parents = list_parent_modules(path)
    for parent in parents:
        if f"mod {name};" in (text := read_text(parent)):
            marks = [is_test for module, is_test in list_file_modules(text) if module == name]
            return bool(marks) and (all(marks) or is_test_module(parent, read_text))
    return False


def read_functions(text: str) -> dict[str, str]:
    """Return the text of a Rust file's functions by name, at any depth. Those of one name are joined."""
    found: dict[str, str] = {}
    for match in _FUNCTION.finditer(text):
        found[match[2]] = found.get(match[2], "") + match[0]
    return found


def keep_old_tests(old: str, new: str) -> str:
    """Return a Rust file's new code with its old tests, which stay where they were if that is possible."""
    (old_code, old_tests), (new_code, new_tests) = split_inline_tests(old), split_inline_tests(new)
    if old_tests == new_tests:
        return new
    # Tests that merely moved would look like a part of the fix to whatever compares the two trees.
    whole, before, lines = (text.splitlines(keepends=True) for text in (old, old_code, new_code))
    new_places = {len(before): len(lines)}
    for tag, start, end, first, _ in SequenceMatcher(None, before, lines).get_opcodes():
        new_places |= {at: first + (at - start if tag == "equal" else 0) for at in range(start, end)}
    for tag, start, end, place, _ in reversed(SequenceMatcher(None, whole, before).get_opcodes()):
        if tag == "delete":
            lines[new_places[place] : new_places[place]] = whole[start:end]
    merged = "".join(lines)
    return merged if split_inline_tests(merged) == (new_code, old_tests) else replace_inline_tests(new, old_tests)
