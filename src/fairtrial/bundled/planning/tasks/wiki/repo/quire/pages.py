"""Reading and changing one page."""

import re

from . import journal
from .access import require
from .errors import BadInput, Conflict, NotFound
from .store import Page, Revision, Wiki


def read(wiki: Wiki, title: str) -> Page:
    require(wiki, "read", title)
    return wiki.pages.get(title)


def revision(page: Page, number: int) -> Revision:
    if not 1 <= number <= len(page["revisions"]):
        raise NotFound(f"{page['title']} has no revision {number}")
    return page["revisions"][number - 1]


def shown_text(page: Page) -> str:
    return revision(page, page["approved"] or len(page["revisions"]))["text"]


def edit(wiki: Wiki, title: str, text: str, summary: str) -> None:
    require(wiki, "write", title)
    if title in wiki.trash:
        raise Conflict(f"{title} is taken by a page in the trash")
    page = wiki.pages.get(title) if title in wiki.pages else Page(title=title, revisions=[], approved=None, files={})
    summary = " ".join(summary.split())
    page["revisions"].append(Revision(time=wiki.now, user=wiki.user, summary=summary, text=text))
    wiki.pages.put(page)
    journal.record(wiki, "edit", title, summary)


def revert(wiki: Wiki, title: str, number: int) -> None:
    edit(wiki, title, revision(read(wiki, title), number)["text"], f"back to revision {number}")


def delete(wiki: Wiki, title: str) -> None:
    require(wiki, "write", title)
    wiki.trash.put(wiki.pages.get(title))
    wiki.pages.remove(title)
    journal.record(wiki, "delete", title)


def restore(wiki: Wiki, title: str) -> None:
    require(wiki, "write", title)
    wiki.pages.put(wiki.trash.get(title))
    wiki.trash.remove(title)
    journal.record(wiki, "restore", title)


def attach(wiki: Wiki, title: str, name: str, content: str) -> None:
    require(wiki, "write", title)
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise BadInput(f"invalid file name: {name!r}")
    page = wiki.pages.get(title)
    page["files"][name] = content
    wiki.pages.put(page)
    journal.record(wiki, "attach", title, name)


def approve(wiki: Wiki, title: str) -> None:
    page = wiki.pages.get(title)
    page["approved"] = len(page["revisions"])
    wiki.pages.put(page)
    journal.record(wiki, "approve", title)


def is_pending(page: Page) -> bool:
    return page["approved"] not in (None, len(page["revisions"]))
