"""The outline in memory."""

from collections.abc import Iterator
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
