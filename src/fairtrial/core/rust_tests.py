"""Separates the tests that a Rust file holds from its code, and puts other tests in their place.

A mined task's hidden tests hold a copy of this file, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*
    |(?<!\w)[bc]?r(?P<hashes>\#*)".*?(?:"(?P=hashes)|\Z)
    |"(?:[^"\\]|\\.)*"?
    |'(?:[^'\\\n]|\\(?:u\{\w*\}|x\w\w|.))'  # a lifetime has no closing quote
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = "\f"  # stands for the start of a comment that belongs to the next item, and counts as white space
_BRACKET_OR_SEMICOLON = re.compile(r"[()\[\]{};]")
_SPACE = re.compile(r"[\s\ufeff]*")
_ATTRIBUTE_START = re.compile(r"#\s*(!?)\s*\[")
_TEST_ATTRIBUTE = re.compile(r"(\w*::)*(test|bench|rstest|test_case|quickcheck|proptest|wasm_bindgen_test)(\(|$)")
_VISIBILITY = r"(?:pub\b\s*(?:\([^)]*\))?\s*)?"
_ENDS_AT_SEMICOLON = re.compile(_VISIBILITY + r"(?:use|type|static|const(?!\s+(?:fn|unsafe|async|extern)\b))\b")
_MODULE = re.compile(_VISIBILITY + r"mod\s+(?:r#)?(\w+)\s*([{;])")
_INHERENT_IMPL = re.compile(r"impl\b(?:(?!\bfor\b)[^{;])*\{")
_MACRO_CALL = re.compile(r"[\w:]+!\s*\{")
_NAME = re.compile(r"\b(?:fn|mod|struct|enum|type|trait|static|const(?!\s+fn)|macro_rules!)\s+(\w+)|(\w+)\s*;$")
_MAX_DEPTH = 30


class _Item(NamedTuple):
    """One item, such as a function or a module. Its offsets take in its attributes and the comment above it."""

    start: int
    end: int
    attributes: tuple[str, ...]  # what is between each pair of square brackets, without white space
    code: str  # what follows the attributes, with comments and literals blanked


def split_inline_tests(text: str) -> tuple[str, str]:
    """Return a Rust file's code without its `#[cfg(test)]` items and `#[test]` functions, and those items.

    Tests inside a `mod` or an `impl` come wrapped in its first line and a closing brace. What is marked inside a
    function or a type stays in the code, as does an item that stands in for a `#[cfg(not(test))]` item of its name.
    """
    return _split(text, 0)


def replace_inline_tests(text: str, tests: str) -> str:
    """Return a Rust file with `tests`, which is from `split_inline_tests`, in place of its own tests."""
    return _add_tests(split_inline_tests(text)[0], tests)


def list_file_modules(text: str) -> list[tuple[str, bool]]:
    """Return the name of each top-level `mod NAME;`, and whether it is compiled only for tests."""
    items = _list_items(text)
    modules = ((item, _MODULE.match(item.code)) for item in items)
    return [(found[1], _is_test(item, items)) for item, found in modules if found and found[2] == ";"]


def _split(text: str, depth: int) -> tuple[str, str]:
    if "test" not in text and "bench" not in text:
        return text, ""
    if _is_all_tests(text):
        return "", text
    code, tests, done = [], [], 0
    items = _list_items(text)
    for item in items:
        if _is_test(item, items):
            start, end = _widen_to_lines(text, item, done)
            code.append(text[done:start])
            tests.append(text[start:end].strip("\r\n") + "\n")
            done = end
        elif depth < _MAX_DEPTH and (body := _find_body(item)):
            inner_code, inner_tests = _split(text[body], depth + 1)
            if inner_tests:
                code += [text[done : body.start], inner_code]
                conditions = re.findall(r"(?m)^\s*(#\[cfg\(.*\)\]\s*?\n)", text[item.start : body.start])
                first_line = text[item.end - len(item.code) : body.start]
                tests.append(f"{''.join(conditions)}{first_line}\n{inner_tests}}}\n")
                done = body.stop
    return "".join(code) + text[done:], "\n".join(tests)


def _add_tests(code: str, tests: str) -> str:
    if _is_all_tests(tests):
        return tests
    items = _list_items(tests)
    for item in items:
        start, end = _widen_to_lines(tests, item, 0)
        addition, own = tests[start:end].strip("\r\n") + "\n", _list_items(code)
        module, body = _MODULE.match(item.code), _find_body(item)
        same = [other for other in own if module and (found := _MODULE.match(other.code)) and found[1] == module[1]]
        same.sort(key=lambda other: not {*item.attributes} <= {*other.attributes})  # each platform may have its own
        if body and same and not _is_test(item, items) and (place := _find_body(same[0])):
            code = code[: place.start] + _add_tests(code[place], tests[body]) + code[place.stop :]
        elif item.code.startswith("use ") and any(other.code == item.code for other in own):
            continue  # the code has come to need this import too, and it cannot be there twice
        elif own and ("macro_use" in item.attributes or item.code.startswith("macro_rules")):
            code = f"{code[: own[0].start]}{addition}\n{code[own[0].start :]}"  # a macro is known only below itself
        else:
            code += f"\n{addition}"
    return code


def _blank_comments_and_literals(text: str) -> str:
    """Return text of the same length, in which comments are white space and literals hold only quotes."""
    parts, done = [], 0
    while found := _COMMENT_OR_LITERAL.search(text, done):
        start, end = found.span()
        if found[0] == "/*":
            depth, end = 0, len(text)
            for mark in re.compile(r"/\*|\*/").finditer(text, start):
                depth += 1 if mark[0] == "/*" else -1
                if depth == 0:
                    end = mark.end()
                    break
        if text[start] == "/":
            blank = ("" if text[start + 2 : start + 3] == "!" else _COMMENT_MARK).ljust(end - start)
        else:
            blank = '"' * (end - start)
        parts += [text[done:start], blank]
        done = end
    return "".join(parts) + text[done:]


def _list_items(text: str) -> list[_Item]:
    """Return the items of a file, or of the inside of a `mod` or an `impl`."""
    blanked = _blank_comments_and_literals(text)
    items, done = [], 0
    for _, end in _iterate_attributes(blanked, 0, inner=True):
        done = end
    while (first := _skip_space(blanked, done)) < len(blanked):
        attributes = list(_iterate_attributes(blanked, first, inner=False))
        keyword = _skip_space(blanked, attributes[-1][1]) if attributes else first
        end = _find_item_end(blanked, keyword)
        start = _find_comment_start(text, blanked, done, first)
        items.append(_Item(start, end, tuple(attribute for attribute, _ in attributes), blanked[keyword:end]))
        done = end
    return items


def _skip_space(blanked: str, position: int) -> int:
    found = _SPACE.match(blanked, position)
    return found.end() if found else position


def _iterate_attributes(blanked: str, position: int, *, inner: bool) -> Iterator[tuple[str, int]]:
    """Yield the text and the end of each `#[...]`, or each `#![...]` if `inner`, in the row at `position`."""
    while (found := _ATTRIBUTE_START.match(blanked, _skip_space(blanked, position))) and bool(found[1]) == inner:
        position = next(_iterate_top_level_ends(blanked, found.end() - 1), len(blanked))
        yield "".join(blanked[found.end() : position - 1].split()), position


def _iterate_top_level_ends(blanked: str, position: int) -> Iterator[int]:
    """Yield the offset after each closing bracket and semicolon that is inside no other brackets."""
    depth = 0
    for found in _BRACKET_OR_SEMICOLON.finditer(blanked, position):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth <= 0:
            yield found.end()


def _find_item_end(blanked: str, start: int) -> int:
    ends_at_brace = not _ENDS_AT_SEMICOLON.match(blanked, start)
    for end in _iterate_top_level_ends(blanked, start):
        is_argument = blanked.startswith((">", ","), _skip_space(blanked, end))  # as in Array<{ N + 1 }>
        if blanked[end - 1] == ";" or (blanked[end - 1] == "}" and ends_at_brace and not is_argument):
            return end
    return len(blanked)


def _find_comment_start(text: str, blanked: str, limit: int, start: int) -> int:
    """Return the start of the comments that belong to the item at `start`, or `start` if it has none."""
    for comment in reversed([at for at in range(limit, start) if blanked[at] == _COMMENT_MARK and text[at] == "/"]):
        is_doc = text.startswith(("///", "/**"), comment)
        ends_a_line_of_code = limit > 0 and "\n" not in text[limit:comment]
        if is_doc or not (ends_a_line_of_code or "\n" in blanked[comment:start].replace("\n", "", 1)):
            start = comment
    return start


def _widen_to_lines(text: str, item: _Item, limit: int) -> tuple[int, int]:
    """Return an item's span with its line ending and the blank lines beside it, if it has its lines to itself."""
    line_start = text.rfind("\n", 0, item.start) + 1
    rest = re.compile(r"[ \t]*(//.*)?(\r?\n|\Z)").match(text, item.end)
    if text[line_start : item.start].strip() or not rest:
        return item.start, item.end
    above = len(text[:line_start].rstrip())
    if above == 0:
        below = re.compile(r"([ \t]*\r?\n)*").match(text, rest.end())
        return max(line_start, limit), (below or rest).end()
    return max(text.index("\n", above) + 1, limit), rest.end()


def _find_body(item: _Item) -> slice | None:
    """Return where the inside of a `mod` or of an inherent `impl` is, or None for any other item."""
    found = _MODULE.match(item.code) or _INHERENT_IMPL.match(item.code)
    if found and found[0].endswith("{") and item.code.endswith("}"):
        return slice(item.end - len(item.code) + found.end(), item.end - 1)
    return None


def _is_all_tests(text: str) -> bool:
    """Return whether a file, or the inside of a module, starts with `#![cfg(test)]`."""
    attributes = _iterate_attributes(_blank_comments_and_literals(text), 0, inner=True)
    return any(_needs_cfg_test(attribute) for attribute, _ in attributes)


def _is_test(item: _Item, neighbours: list[_Item]) -> bool:
    if any(_TEST_ATTRIBUTE.match(attribute) for attribute in item.attributes):
        return True
    if any(map(_needs_cfg_test, item.attributes)):
        replaced = [_get_name(other) for other in neighbours if "cfg(not(test))" in other.attributes]
        return _get_name(item) not in filter(None, replaced)
    if found := _MODULE.match(item.code):
        return _is_all_tests(item.code[found.end() :])
    if found := _MACRO_CALL.match(item.code):  # such as proptest! { ... }
        inside = _list_items(item.code[found.end() : -1])
        return bool(inside) and all("test" in each.attributes for each in inside)
    return False


def _get_name(item: _Item) -> str:
    found = _NAME.search(item.code)
    return found[1] or found[2] if found else ""


def _needs_cfg_test(attribute: str) -> bool:
    """Return whether an attribute is `cfg(test)`, or `cfg(all(...))` with `test` among its own conditions."""
    if not attribute.startswith("cfg(all("):
        return attribute == "cfg(test)"
    conditions, count = attribute[len("cfg(all(") : -2], 1
    while count:
        conditions, count = re.subn(r"\([^()]*\)", "", conditions)
    return "test" in conditions.split(",")
