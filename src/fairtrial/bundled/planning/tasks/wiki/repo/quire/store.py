"""The files of one wiki."""

import json
import os
from typing import Any, TypedDict

from .errors import NotFound
from .titles import slug


class Revision(TypedDict):
    time: str
    user: str
    summary: str
    text: str


class Page(TypedDict):
    title: str
    revisions: list[Revision]
    approved: int | None
    files: dict[str, str]


def read_json(path: str, default: Any) -> Any:
    try:
        with open(path, "rb") as file:
            return json.loads(file.read())
    except FileNotFoundError:
        return default


def write_file(path: str, text: str) -> None:
    if not os.path.isdir(folder := os.path.dirname(path)):
        os.makedirs(folder)
    with open(path + ".tmp", "wb") as file:
        file.write(text.encode())
    os.replace(path + ".tmp", path)


class Shelf:
    """A folder of pages."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, title: str) -> str:
        return f"{self.folder}/{slug(title)}.json"

    def __contains__(self, title: str) -> bool:
        return os.path.exists(self.path(title))

    def get(self, title: str) -> Page:
        page: Page | None = read_json(self.path(title), None)
        if page is None:
            raise NotFound(f"no such page: {title}")
        return page

    def put(self, page: Page) -> None:
        write_file(self.path(page["title"]), json.dumps(page))

    def remove(self, title: str) -> None:
        os.remove(self.path(title))

    def all(self) -> list[Page]:
        names = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        pages = [read_json(f"{self.folder}/{name}", None) for name in names if name.endswith(".json")]
        return sorted(pages, key=lambda page: page["title"])


class Wiki:
    """A wiki, as opened by one user at one time."""

    def __init__(self, root: str, user: str, now: str) -> None:
        self.root, self.user, self.now = root, user, now
        self.pages = Shelf(f"{root}/pages")
        self.trash = Shelf(f"{root}/trash")

    def load(self, table: str, default: Any) -> Any:
        return read_json(f"{self.root}/{table}.json", default)

    def save(self, table: str, value: object) -> None:
        write_file(f"{self.root}/{table}.json", json.dumps(value))
