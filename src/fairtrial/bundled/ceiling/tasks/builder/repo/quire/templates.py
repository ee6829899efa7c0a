"""The template language's syntax."""

import re
from functools import cache
from typing import NamedTuple

from .util import SiteError

TAG = re.compile(r"(\{\{.*?\}\}|\{%.*?%\})")


class Node(NamedTuple):
    kind: str
    args: list[str]
    children: list["Node"]


@cache
def parse(text: str) -> list[Node]:
    stack: list[list[Node]] = [[]]
    for index, piece in enumerate(TAG.split(text)):
        if index % 2 == 0:
            stack[-1].append(Node("text", [piece], []))
        elif piece.startswith("{{"):
            stack[-1].append(Node("value", [piece[2:-2].strip()], []))
        else:
            match piece[2:-2].split():
                case ["for", name, "in", value]:
                    loop = Node("for", [name, value], [])
                    stack[-1].append(loop)
                    stack.append(loop.children)
                case ["end"] if len(stack) > 1:
                    stack.pop()
                case ["include" | "shared" as kind, name]:
                    stack[-1].append(Node(kind, [name], []))
                case ["call", name, *args]:
                    stack[-1].append(Node("call", [name, *args], []))
                case _:
                    raise SiteError(f"bad tag {piece}")
    if len(stack) > 1:
        raise SiteError("a loop has no end")
    return stack[0]
