"""The command line."""

import os
import sys

from .editing import apply, num
from .links import substitute, title
from .model import ROOT, Outline, OutlineError
from .storage import load, save

USAGE = "usage: outline.py new FILE | edit FILE | show FILE [NUMBER|BOOKMARK]"


def show(doc: Outline, numbers: list[int], indent: str = "") -> None:
    for number in numbers:
        item = doc.items[doc.items[number].target or number]
        text, *note = (substitute(s, lambda n: "->" + title(doc.items[n].text)) for s in [item.text, *item.note])
        tags = "".join(f" #{tag}" for tag in sorted(item.tags))
        print(f"{indent}[{'x' if item.done else ' '}] {text}{tags} ({number})")
        for line in note:
            print(f"{indent}    {line}")
        show(doc, item.children, indent + "  ")


def run(args: list[str]) -> int:
    match args:
        case ["new", path]:
            if os.path.exists(path):
                raise OutlineError(f"{path} exists")
            save(Outline(), path)
        case ["edit", path]:
            doc = load(path)
            for line in sys.stdin:
                apply(doc, line)
            save(doc, path)
        case ["show", path]:
            doc = load(path)
            show(doc, doc.items[ROOT].children)
        case ["show", path, start]:
            doc = load(path)
            show(doc, [doc.marks.get(start) or doc.get(num(start)).id])
        case _:
            raise OutlineError(USAGE)
    return 0


def main(args: list[str]) -> int:
    try:
        return run(args)
    except OutlineError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
