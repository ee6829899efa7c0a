"""A frozen copy of the editor as it was, which makes the inputs and plays the edits in turn."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

ROOT = 0


class OutlineError(Exception):
    """Bad input, with a message for the user."""


@dataclass
class Item:
    id: int
    text: str = ""
    done: bool = False
    sorted: bool = False
    target: int | None = None
    tags: set[str] = field(default_factory=set)
    note: list[str] = field(default_factory=list)
    parent: int = ROOT
    children: list[int] = field(default_factory=list)


class Outline:
    def __init__(self) -> None:
        self.items: dict[int, Item] = {ROOT: Item(ROOT)}
        self.marks: dict[str, int] = {}
        self.next_id = 1

    def get(self, number: int) -> Item:
        if number == ROOT or number not in self.items:
            raise OutlineError(f"no item {number}")
        return self.items[number]

    def real(self, number: int) -> Item:
        item = self.get(number)
        if item.target is not None:
            raise OutlineError(f"{number} is a mirror")
        return item

    def walk(self, number: int = ROOT) -> Iterator[Item]:
        """The item and all that is under it, in file order."""
        stack = [number]
        while stack:
            item = self.items[stack.pop()]
            yield item
            stack.extend(reversed(item.children))

    def shows(self, outer: int, inner: int) -> bool:
        """Whether `inner` is on screen when `outer` is."""
        seen, stack = set(), [outer]
        while stack:
            item = self.items[stack.pop()]
            if item.id not in seen:
                seen.add(item.id)
                stack.extend(item.children if item.target is None else [item.target])
        return inner in seen

    def attach(self, item: Item, parent: int, index: int | None = None) -> None:
        siblings = self.items[parent].children
        siblings.insert(len(siblings) if index is None else index, item.id)
        item.parent = parent
        self.items[item.id] = item

    def detach(self, item: Item) -> None:
        self.items[item.parent].children.remove(item.id)


TOKEN = re.compile(r"`[^`]*`|\[\[([0-9]{1,9})\]\]")


def linked(text: str) -> list[int]:
    return [int(match[1]) for match in TOKEN.finditer(text) if match[1]]


def substitute(text: str, replacement: Callable[[int], str | None]) -> str:
    return TOKEN.sub(lambda match: (replacement(int(match[1])) if match[1] else None) or match[0], text)


def title(text: str) -> str:
    """A form of the text that is safe inside another."""
    return '"' + text.replace("`", "").replace("[", "(").replace("]", ")") + '"'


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


def resort(doc: Outline) -> None:
    for item in doc.items.values():
        if item.sorted:
            item.children.sort(key=lambda n: (doc.items[doc.items[n].target or n].text.casefold(), n))


def reopen(doc: Outline, item: Item) -> None:
    while item.id != ROOT:
        item.done = False
        item = doc.items[item.parent]


def place(doc: Outline, item: Item, how: str, anchor: int) -> None:
    if how not in ("under", "first", "after"):
        raise OutlineError(f"no such place: {how}")
    parent = doc.get(anchor).parent if how == "after" else anchor and doc.real(anchor).id
    if item.id == anchor or doc.shows(item.id, parent):
        raise OutlineError(f"{item.id} would be inside itself")
    doc.detach(item)
    siblings = doc.items[parent].children
    doc.attach(item, parent, siblings.index(anchor) + 1 if how == "after" else 0 if how == "first" else None)
    if item.target is None and not item.done:
        reopen(doc, item)


def create(doc: Outline, how: str, anchor: int, text: str = "", target: int | None = None) -> None:
    if anchor != ROOT:
        doc.get(anchor)
    item = Item(doc.next_id, text, target=target)
    doc.attach(item, ROOT)
    doc.next_id += 1
    place(doc, item, how, anchor)


def delete(doc: Outline, number: int) -> None:
    gone = {item.id: item for item in doc.walk(doc.get(number).id)}
    gone |= {item.id: item for item in doc.walk() if item.target in gone}
    doc.items = {n: item for n, item in doc.items.items() if n not in gone}
    doc.marks = {name: n for name, n in doc.marks.items() if n not in gone}
    titles = {n: title(item.text) for n, item in gone.items()}
    for item in doc.items.values():
        item.children = [n for n in item.children if n not in gone]
        item.text = substitute(item.text, titles.get)
        item.note = [substitute(line, titles.get) for line in item.note]


def wording(doc: Outline, words: list[str]) -> str:
    if not words:
        raise OutlineError("the text is missing")
    text = " ".join(words)
    for number in linked(text):
        doc.real(number)
    return text


def label(word: str) -> str:
    if not re.fullmatch(r"[\w-]+", word):
        raise OutlineError(f"bad name: {word}")
    return word


def num(word: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", word):
        raise OutlineError(f"not a number: {word}")
    return int(word)


def apply(doc: Outline, line: str) -> None:  # noqa: C901
    """Run one command. After an error the outline must not be saved."""
    match line.split():
        case []:
            pass
        case ["add", how, anchor, *words]:
            create(doc, how, num(anchor), wording(doc, words))
        case ["mirror", n, how, anchor]:
            create(doc, how, num(anchor), target=doc.real(num(n)).id)
        case ["move", n, how, anchor]:
            place(doc, doc.get(num(n)), how, num(anchor))
        case ["delete", n]:
            delete(doc, num(n))
        case ["text", n, *words]:
            doc.real(num(n)).text = wording(doc, words)
        case ["note", n, *words]:
            doc.real(num(n)).note.append(wording(doc, words))
        case ["unnote", n, index] if 0 < num(index) <= len(doc.real(num(n)).note):
            del doc.real(num(n)).note[num(index) - 1]
        case ["tag", n, name]:
            doc.real(num(n)).tags.add(label(name))
        case ["untag", n, name]:
            doc.real(num(n)).tags.discard(name)
        case ["done", n]:
            for item in doc.walk(doc.real(num(n)).id):
                item.done = item.target is None
        case ["reopen", n]:
            reopen(doc, doc.real(num(n)))
        case ["sort" | "unsort" as verb, n]:
            doc.real(num(n)).sorted = verb == "sort"
        case ["mark", name, n]:
            doc.marks[label(name)] = doc.real(num(n)).id
        case ["unmark", name] if name in doc.marks:
            del doc.marks[name]
        case _:
            raise OutlineError(f"bad command: {line.strip()}")
    resort(doc)
