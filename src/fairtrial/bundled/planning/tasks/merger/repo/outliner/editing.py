"""The commands of `edit`."""

import re

from .links import linked, substitute, title
from .model import ROOT, Item, Outline, OutlineError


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
