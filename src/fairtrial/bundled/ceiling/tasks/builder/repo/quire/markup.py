import re
from html import escape

from .facts import Facts


class Html(str):
    """Text that needs no escaping."""


def blocks(text: str) -> list[str]:
    return [block.strip() for block in re.split(r"\n\s*\n", text) if block.strip()]


def convert(text: str, facts: Facts) -> Html:
    def link(match: re.Match[str]) -> str:
        found = facts.get("link", match[1])
        return f'<a href="{escape(found[0])}">{escape(found[1])}</a>' if found else match[1]

    parts = []
    for block in blocks(re.sub(r"\[\[([\w/.-]+)\]\]", link, text)):
        if heading := re.fullmatch(r"(#{1,6}) (.*)", block):
            level = len(heading[1])
            parts.append(f"<h{level}>{heading[2]}</h{level}>")
        else:
            parts.append(f"<p>{block}</p>")
    return Html("\n".join(parts))
