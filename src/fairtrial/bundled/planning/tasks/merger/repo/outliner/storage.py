"""Reading and writing outline files."""

import os
import re

from .links import linked
from .model import ROOT, Item, Outline, OutlineError

HEADER = re.compile(r"outline 1\nnext ([0-9]{1,9})\n((?:mark [\w-]+ [0-9]{1,9}\n)*)\n")
ROW = re.compile(r"((?:  )*)([0-9]{1,9}) (?:= ([0-9]{1,9})|\[([ x])\]( !sorted)?((?: #[\w-]+)*) \| (.+))")


def parse(source: str) -> Outline:
    header = HEADER.match(source)
    if not header:
        raise OutlineError("not an outline")
    doc = Outline()
    doc.next_id = int(header[1])
    doc.marks = {line.split()[1]: int(line.split()[2]) for line in header[2].splitlines()}
    path = [doc.items[ROOT]]
    for line in filter(None, source[header.end() :].split("\n")):
        if line.lstrip(" ").startswith("> ") and path[-1].text:
            path[-1].note.append(line.lstrip(" ")[2:])
            continue
        row = ROW.fullmatch(line)
        if not row or len(row[1]) // 2 >= len(path):
            raise OutlineError(f"bad line: {line}")
        del path[len(row[1]) // 2 + 1 :]
        item = Item(int(row[2]), row[7] or "", row[4] == "x", bool(row[5]), int(row[3]) if row[3] else None)
        item.tags = {word[1:] for word in (row[6] or "").split()}
        if item.id in doc.items or item.id >= doc.next_id or path[-1].target is not None:
            raise OutlineError(f"bad line: {line}")
        doc.attach(item, path[-1].id)
        path.append(item)
    for number in doc.marks.values():
        doc.real(number)
    mirrors = {item.id: item.target for item in doc.walk() if item.target is not None}
    for number in [*mirrors.values(), *(n for i in doc.walk() for text in [i.text, *i.note] for n in linked(text))]:
        doc.real(number)
    for number, target in mirrors.items():
        if doc.shows(target, number):
            raise OutlineError(f"mirror {number} shows itself")
    return doc


def dump(doc: Outline) -> str:
    lines = ["outline 1", f"next {doc.next_id}", *(f"mark {name} {n}" for name, n in sorted(doc.marks.items())), ""]
    depth = {ROOT: -1}
    for item in list(doc.walk())[1:]:
        depth[item.id] = depth[item.parent] + 1
        indent = "  " * depth[item.id]
        if item.target is not None:
            lines.append(f"{indent}{item.id} = {item.target}")
            continue
        flags = " !sorted" * item.sorted + "".join(f" #{tag}" for tag in sorted(item.tags))
        lines.append(f"{indent}{item.id} [{'x' if item.done else ' '}]{flags} | {item.text}")
        lines.extend(f"{indent}  > {line}" for line in item.note)
    return "\n".join(lines) + "\n"


def load(path: str) -> Outline:
    try:
        with open(path, encoding="utf-8") as file:
            return parse(file.read())
    except (OSError, UnicodeError, OutlineError) as error:
        raise OutlineError(f"{path}: {error}") from error


def save(doc: Outline, path: str) -> None:
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="utf-8") as file:
            file.write(dump(doc))
        os.replace(draft, path)
    except (OSError, UnicodeError) as error:
        if os.path.exists(draft):
            os.remove(draft)
        raise OutlineError(f"{path}: {error}") from error
