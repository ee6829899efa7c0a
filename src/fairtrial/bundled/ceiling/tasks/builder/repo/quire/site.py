"""The sources of a site, as they are when a command starts."""

import json
import tomllib
from datetime import date
from pathlib import Path
from typing import Any

from .facts import Facts
from .pages import Page, parse, target
from .util import SiteError, walk


class Site:
    def __init__(self, root: Path, today: date, drafts: bool = False) -> None:
        self.root = root
        try:
            settings = tomllib.loads((root / "site.toml").read_text("utf-8"))
        except tomllib.TOMLDecodeError as error:
            raise SiteError(f"site.toml: {error}") from error
        self.pages = self._load(today, drafts)
        self.facts = Facts(
            {
                "file": self._file,
                "data": self._data,
                "setting": settings.get,
                "page": self.pages.get,
                "link": self._link,
                "section": self._section,
                "today": lambda _: today,
            }
        )

    def text(self, path: str) -> str | None:
        raw: bytes | None = self.facts.get("file", path)
        return None if raw is None else raw.decode()

    def template(self, name: str) -> str:
        theme = self.facts.get("setting", "theme")
        for folder in ["templates", f"themes/{theme}"] if theme else ["templates"]:
            if (self.root / folder / name).is_file():
                return self.text(f"{folder}/{name}") or ""
        raise SiteError(f"no template {name}")

    def _load(self, today: date, drafts: bool) -> dict[str, Page]:
        folder = self.root / "content"
        found: dict[str, Page] = {}
        for path in walk(folder):
            if path.endswith(".md"):
                page = parse(path.removesuffix(".md"), (folder / path).read_text("utf-8"))
                if page.visible(today, drafts):
                    other = found.setdefault(target(page.meta["url"]), page)
                    if other is not page:
                        raise SiteError(f"{other.name} and {page.name} have the same address")
        return {page.name: page for page in found.values()}

    def _file(self, path: str) -> bytes | None:
        file = self.root / path
        return file.read_bytes() if file.is_file() else None

    def _data(self, name: str) -> Any:
        raw = self._file(f"data/{name}.json")
        try:
            return None if raw is None else json.loads(raw)
        except ValueError as error:
            raise SiteError(f"data/{name}.json: {error}") from error

    def _link(self, name: str) -> tuple[str, str] | None:
        page = self.pages.get(name)
        return (page.meta["url"], page.meta["title"]) if page else None

    def _section(self, folder: str) -> list[Page]:
        """A folder's pages without their bodies, so that mending a typo does not render every list again."""
        pages = [page._replace(body="") for name, page in self.pages.items() if name.rpartition("/")[0] == folder]
        return sorted(pages, key=lambda page: page.meta.get("date", date.min), reverse=True)
