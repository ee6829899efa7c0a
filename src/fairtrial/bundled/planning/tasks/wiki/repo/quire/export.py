"""The public site."""

import json
import os

from . import journal
from .render import Renderer
from .store import Wiki, read_json, write_file
from .titles import slug


def export(wiki: Wiki, folder: str) -> None:
    public = Wiki(wiki.root, "guest", wiki.now)
    state = read_json(f"{folder}/.state", {"seen": 0, "uses": {}})
    log = journal.entries(wiki)
    news = log[state["seen"] :]
    changed = {change["title"] for change in news}
    if any(change["action"] == "allow" for change in news):
        changed |= {page["title"] for page in wiki.pages.all()}
    for title in sorted(changed | {title for title, used in state["uses"].items() if changed.intersection(used)}):
        renderer, path = Renderer(public), f"{folder}/{slug(title)}.html"
        if renderer.available(title):
            write_file(path, renderer.page(title))
            state["uses"][title] = sorted(renderer.used)
        elif state["uses"].pop(title, None) and os.path.exists(path):
            os.remove(path)
    write_file(f"{folder}/.state", json.dumps({"seen": len(log), "uses": state["uses"]}))
