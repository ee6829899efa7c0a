"""The log of changes, and the digests made from it."""

from typing import TypedDict

from .access import may
from .store import Wiki
from .titles import subject


class Change(TypedDict):
    time: str
    user: str
    action: str
    title: str
    summary: str


def entries(wiki: Wiki) -> list[Change]:
    log: list[Change] = wiki.load("changes", [])
    return log


def record(wiki: Wiki, action: str, title: str, summary: str = "") -> None:
    change = Change(time=wiki.now, user=wiki.user, action=action, title=title, summary=summary)
    wiki.save("changes", [*entries(wiki), change])


def visible(wiki: Wiki, start: int = 0) -> list[Change]:
    return [change for change in entries(wiki)[start:] if may(wiki, "read", change["title"])]


def watch(wiki: Wiki, title: str) -> None:
    watchers = wiki.load("watchers", {})
    mine = watchers.setdefault(wiki.user, {"titles": [], "seen": len(entries(wiki))})
    mine["titles"] = sorted({*mine["titles"], subject(title)})
    wiki.save("watchers", watchers)


def digest(wiki: Wiki) -> list[Change]:
    watchers = wiki.load("watchers", {})
    if (mine := watchers.get(wiki.user)) is None:
        return []
    news = [c for c in visible(wiki, mine["seen"]) if subject(c["title"]) in mine["titles"] and c["user"] != wiki.user]
    mine["seen"] = len(entries(wiki))
    wiki.save("watchers", watchers)
    return news
