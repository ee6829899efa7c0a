import re
import tomllib
from datetime import date
from typing import Any, NamedTuple

from .util import SiteError

FRONT = re.compile(r"\+\+\+\n(.*?)^\+\+\+$\n?", re.S | re.M)
TYPES = {"title": str, "url": str, "layout": str, "aliases": list, "draft": bool, "date": date}


class Page(NamedTuple):
    name: str
    meta: dict[str, Any]
    body: str

    def visible(self, today: date, drafts: bool) -> bool:
        return (drafts or not self.meta.get("draft")) and self.meta.get("date", today) <= today


def parse(name: str, text: str) -> Page:
    front = FRONT.match(text)
    try:
        meta = tomllib.loads(front[1]) if front else {}
    except tomllib.TOMLDecodeError as error:
        raise SiteError(f"{name}: {error}") from error
    for key, kind in TYPES.items():
        if key in meta and type(meta[key]) is not kind:
            raise SiteError(f"{name}: {key} must be a {kind.__name__}")
    meta.setdefault("title", name)
    meta.setdefault("url", f"/{name}".removesuffix("/index") + "/")
    for url in meta["url"], *meta.get("aliases", []):
        if not isinstance(url, str) or not re.fullmatch(r"/([^/.][^/]*/)*([^/.][^/]*)?", url):
            raise SiteError(f"{name}: bad address {url!r}")
    return Page(name, meta, text[front.end() :] if front else text)


def target(url: str) -> str:
    """The file that the server sends for an address."""
    return url[1:] + ("index.html" if url.endswith("/") else "")
