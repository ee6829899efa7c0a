"""Edits that wait for their time."""

from . import pages
from .access import require
from .errors import Conflict, WikiError
from .store import Wiki


def version(wiki: Wiki, title: str) -> int:
    return len(wiki.pages.get(title)["revisions"]) if title in wiki.pages else 0


def add(wiki: Wiki, title: str, text: str, summary: str, due: str) -> None:
    require(wiki, "write", title)
    job = {"due": due, "user": wiki.user, "page": title, "base": version(wiki, title), "body": text, "note": summary}
    wiki.save("queue", [*wiki.load("queue", []), job])


def publish(wiki: Wiki) -> list[str]:
    queue, report = sorted(wiki.load("queue", []), key=lambda job: job["due"]), []
    while queue and queue[0]["due"] <= wiki.now:
        job = queue.pop(0)
        try:
            if version(wiki, job["page"]) != job["base"]:
                raise Conflict("edited in the meantime")
            pages.edit(Wiki(wiki.root, job["user"], wiki.now), job["page"], job["body"], job["note"])
            report.append(f"published\t{job['page']}")
        except WikiError as error:
            report.append(f"dropped\t{job['page']}\t{error}")
        wiki.save("queue", queue)
    return report
