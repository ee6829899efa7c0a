"""Finds the headers of the items in a Rust or Java file, each with the type that holds it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_RUST_ITEM = re.compile(
    r'(?:pub(?: ?\([^)]*\))? )?(?:(?:default|const|async|unsafe|extern(?: "[^"]*")?) )*'
    r"(?P<kind>fn|struct|enum|union|trait|type|const|static|mod|macro_rules!) (?:mut )?(?P<name>\w+)"
)
_RUST_IMPL = re.compile(r"(?:unsafe )?impl (?:!?(?:\w+::)*(?P<trait>\w+) for )?(?:&(?:'\w+ )?|dyn )?(?:\w+::)*(\w+)")
_RUST_FIELD_OR_VARIANT = re.compile(r"(?:pub(?: ?\([^)]*\))? )?(\w+)")
_JAVA_TYPE = re.compile(r"(?:[\w-]+ )*?@?(?P<kind>class|interface|enum|record) (?P<name>\w+)")
_JAVA_MEMBER = re.compile(r"([\w$]+) ?(?:\(|$)")
_ANNOTATIONS = re.compile(r"(?:\s+|#!?\[(?:[^][]|\[[^][]*\])*\]|@(?!interface)[\w.]+(?:\((?:[^()]|\([^()]*\))*\))?)*")
_PUNCTUATION = re.compile(r"[-=]>|[][(){}<>;,=]")
_MAX_DEPTH = 20


class Header(NamedTuple):
    """Where an item's signature is in its file, and who may use the item."""

    name: str
    owner: str
    annotations_start: int
    start: int
    end: int
    is_private: bool  # code outside its crate or its package cannot use it


class _Holder(NamedTuple):
    """The item inside whose braces other items are found."""

    kind: str = "mod"
    name: str = ""
    is_private: bool = False
    depth: int = 0


def find_headers(bare_code: str, language: str) -> Iterator[Header]:
    """Yield the header of each type, function, field and constant. Comments and strings must be blanked already."""
    return _find_headers(bare_code, range(len(bare_code)), language, _Holder())


def _find_headers(code: str, span: range, language: str, holder: _Holder) -> Iterator[Header]:
    is_list = holder.kind in ("struct", "union", "enum")  # its items end at commas
    position = span.start
    while position < span.stop and holder.depth < _MAX_DEPTH:
        annotations = _ANNOTATIONS.match(code, position, span.stop)
        start = annotations.end() if annotations else position
        header_end, end = _find_item_end(code, start, span.stop, ends_at_comma=is_list)
        head = _remove_generics(" ".join(code[start:header_end].split()))
        kind, name, is_private = (_read_rust_head if language == "rust" else _read_java_head)(head, holder)
        owner = "" if holder.kind == "mod" else holder.name
        if kind == "trait impl":  # its methods are the trait's, and need no stating
            trait, _, owner = name.partition(" ")
            yield Header(trait, owner, position, start, header_end, False)
        elif name and kind != "impl":
            yield Header(name, owner, position, start, header_end, is_private)
        is_holder = kind in ("mod", "impl", "struct", "union", "enum", "trait", "class", "interface", "record")
        if is_holder and code.startswith("{", header_end):
            inner = _Holder(kind, name, is_private and kind != "mod", holder.depth + 1)
            yield from _find_headers(code, range(header_end + 1, end - 1), language, inner)
        is_list = is_list and code[end - 1 : end] != ";"  # a Java enum's methods follow its constants
        position = max(end, position + 1)


def _find_item_end(code: str, start: int, stop: int, *, ends_at_comma: bool) -> tuple[int, int]:
    """Return where an item's header ends, which is at its body or its value, and where the whole item ends."""
    depth = angles = 0
    header_end = None
    for found in _PUNCTUATION.finditer(code, start, stop):
        mark = found[0]
        if depth == 0 and header_end is None:
            angles = max(angles + (mark == "<") - (mark == ">"), 0)
            if mark == "{" or (mark == "=" and not angles):
                header_end = found.start()
        depth += (mark in "([{") - (mark in ")]}")
        closes_body = mark == "}" and header_end is not None and code[header_end] == "{"
        if depth <= 0 and (mark == ";" or closes_body or (mark == "," and ends_at_comma and not angles)):
            return found.start() if header_end is None else header_end, found.end()
    return stop if header_end is None else header_end, stop


def _remove_generics(head: str) -> str:
    head, count = head.replace("->", ""), 1
    while count:
        head, count = re.subn(r"<[^<>]*>", " ", head)
    return " ".join(head.split())


def _read_rust_head(head: str, holder: _Holder) -> tuple[str, str, bool]:
    """Return an item's kind, its name and whether it is private. The name is "" if it defines nothing."""
    is_private = holder.is_private or not (head.startswith("pub ") or holder.kind in ("enum", "trait"))
    if holder.kind in ("struct", "union", "enum"):
        found = _RUST_FIELD_OR_VARIANT.match(head)
        return "field", found[1] if found else "", is_private
    if found := _RUST_IMPL.match(head):
        return ("trait impl", f"{found['trait']} {found[2]}", False) if found["trait"] else ("impl", found[2], False)
    if found := _RUST_ITEM.match(head):
        return found["kind"], found["name"], is_private and found["kind"] != "macro_rules!"
    return "", "", False


def _read_java_head(head: str, holder: _Holder) -> tuple[str, str, bool]:
    """Return an item's kind, its name and whether it is private. The name is "" if it defines nothing."""
    modifiers = head.partition("(")[0].split()
    is_constant = holder.kind == "enum" and len(modifiers) == 1
    is_open = {"public", "protected"} & {*modifiers} or holder.kind == "interface" or is_constant
    is_private = holder.is_private or "private" in modifiers or not is_open
    if found := _JAVA_TYPE.match(head):
        return found["kind"], found["name"], is_private
    found = _JAVA_MEMBER.search(head) if holder.name and head != "static" else None
    return "member", found[1] if found else "", is_private
