"""Who may read and write what."""

from .errors import Denied
from .store import Wiki
from .titles import parent, subject

Rules = dict[str, dict[str, list[str]]]


def allowed(rules: Rules, title: str, right: str) -> list[str]:
    title = subject(title)
    while title:
        if right in rules.get(title, {}):
            return rules[title][right]
        title = parent(title)
    return ["*"]


def may(wiki: Wiki, right: str, title: str) -> bool:
    if wiki.user == "admin":
        return True
    rules = wiki.load("rules", {})
    return all({wiki.user, "*"} & set(allowed(rules, title, each)) for each in {"read", right})


def require(wiki: Wiki, right: str, title: str) -> None:
    if not may(wiki, right, title):
        raise Denied(f"{wiki.user} may not {right} {title}")


def set_rule(wiki: Wiki, title: str, right: str, users: list[str]) -> None:
    rules = wiki.load("rules", {})
    rules.setdefault(subject(title), {})[right] = users
    wiki.save("rules", rules)
