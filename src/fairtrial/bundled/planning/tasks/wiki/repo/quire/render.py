"""From source to HTML."""

import re

from . import pages
from .access import may
from .errors import BadInput
from .store import Wiki
from .titles import TEMPLATE, parse, resolve, slug

REDIRECT = re.compile(r"#REDIRECT \[\[([^\[\]|#\n]+)\]\]\s*")
CODE = re.compile(r"(^```\n.*?^```$|`[^`\n]+`)", re.M | re.S)
MARKUP = (
    r"^== (?P<heading>[^\n]+) ==$"
    r"|!\[\[(?P<file>[^\[\]\n]+)\]\]"
    r"|\[\[(?P<link>[^\[\]|\n]+)(?:\|(?P<label>[^\[\]\n]+))?\]\]"
    r"|\{\{(?P<include>[^{}\n]+)\}\}"
    r'|[<>&"]'
)
CLASSIC = MARKUP + r"|(?P<plain>!)?\b(?P<word>(?:[A-Z][a-z]+){2,})\b"


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


class Renderer:
    """Renders one page for the wiki's user, and collects in `used` the titles on which the result depends."""

    def __init__(self, wiki: Wiki) -> None:
        self.wiki = wiki
        self.used: set[str] = set()
        self.open: list[str] = []

    def page(self, title: str) -> str:
        text = pages.shown_text(pages.read(self.wiki, title))
        if redirect := REDIRECT.fullmatch(text):
            try:
                if self.available(target := resolve(redirect[1], title)):
                    title, text = target, pages.shown_text(self.wiki.pages.get(target))
            except BadInput:
                pass
        return f"<h1>{escape(title)}</h1>\n{self.body(title, text)}"

    def available(self, title: str) -> bool:
        self.used.add(title)
        return title in self.wiki.pages and may(self.wiki, "read", title)

    def body(self, title: str, text: str) -> str:
        pattern = re.compile(CLASSIC if text.startswith("#classic\n") else MARKUP, re.M)
        self.open.append(title)
        html = "".join(
            f"<code>{escape(part.strip('`'))}</code>" if index % 2 else pattern.sub(self.element, part)
            for index, part in enumerate(CODE.split(text.removeprefix("#classic\n")))
        )
        self.open.pop()
        return html

    def element(self, match: re.Match[str]) -> str:
        found, here = match.groupdict(), self.open[-1]
        try:
            if heading := found["heading"]:
                return f'<h2 id="{slug(heading)}">{escape(heading)}</h2>'
            if found["file"]:
                owner, _, name = found["file"].rpartition("::")
                return self.file(resolve(owner, here), name)
            if found["link"]:
                target, _, section = found["link"].partition("#")
                return self.link(resolve(target, here), section, found["label"] or found["link"])
            if found["include"]:
                return self.include(found["include"].strip(), here)
            if word := found.get("word"):
                return word if found["plain"] else self.link(word, "", word)
        except BadInput:
            pass
        return escape(match[0])

    def link(self, title: str, section: str, label: str) -> str:
        href = f"/{slug(title)}.html" + (f"#{slug(section)}" if section else "")
        style = "" if self.available(title) else ' class="missing"'
        return f'<a href="{href}"{style}>{escape(label)}</a>'

    def file(self, title: str, name: str) -> str:
        if self.available(title) and name in self.wiki.pages.get(title)["files"]:
            return f'<img src="/files/{slug(title)}/{name}">'
        return f'<span class="missing">{escape(name)}</span>'

    def include(self, name: str, here: str) -> str:
        if ":" in name or name.startswith(("/", "../")):
            title = resolve(name.removeprefix(":"), here)
        else:
            title = parse(TEMPLATE + name)
        if not self.available(title) or title in self.open:
            return '<span class="missing"></span>'
        return self.body(title, pages.shown_text(self.wiki.pages.get(title)))


def uses(wiki: Wiki, title: str) -> set[str]:
    renderer = Renderer(wiki)
    renderer.page(title)
    return renderer.used
