from html import escape
from typing import Any

from .markup import Html, blocks, convert
from .pages import Page
from .plugins import Plugins
from .site import Site
from .templates import Node, parse
from .util import SiteError

Scope = dict[str, Any]
ROOTS = {"site": "setting", "data": "data", "section": "section"}


class Renderer:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.facts = site.facts
        self.plugins = Plugins(site)

    def page(self, name: str) -> bytes:
        page: Page = self.facts.get("page", name)
        try:
            scope = {"page": page, "content": self._body(page, page.body)}
            return self._template(page.meta.get("layout", "page.html"), scope).encode()
        except RecursionError:
            raise SiteError(f"{name}: a template includes itself") from None
        except SiteError as error:
            raise SiteError(f"{name}: {error}") from error

    def redirect(self, name: str) -> bytes:
        url, _ = self.facts.get("link", name)
        return f'<meta http-equiv="refresh" content="0; url={escape(url)}">\n'.encode()

    def static(self, path: str) -> bytes:
        return bytes(self.facts.get("file", f"static/{path}"))

    def _body(self, page: Page, text: str) -> Html:
        return convert(self._expand(parse(text), {"page": page}), self.facts)

    def _summary(self, name: str) -> str:
        page: Page = self.facts.get("page", name)
        return self._body(page, next((block for block in blocks(page.body) if not block.startswith("#")), ""))

    def _template(self, name: str, scope: Scope) -> str:
        return self._expand(parse(self.site.template(name)), scope)

    def _expand(self, nodes: list[Node], scope: Scope) -> str:
        return "".join(self._node(node, scope) for node in nodes)

    def _node(self, node: Node, scope: Scope) -> str:
        first, *rest = node.args
        match node.kind:
            case "value":
                value = self._lookup(first, scope)
                return value if isinstance(value, Html) else escape("" if value is None else str(value))
            case "include":
                return self._template(first, scope)
            case "shared":
                return self.facts.once(f"shared {first}", lambda: self._template(first, {}))
            case "call":
                return self.plugins.call(first, rest, lambda path: self._lookup(path, scope))
            case "for":
                items = self._lookup(rest[0], scope) or []
                if isinstance(items, dict):
                    items = [{"key": key, "value": value} for key, value in items.items()]
                if not isinstance(items, list):
                    raise SiteError(f"cannot loop over {rest[0]}")
                return "".join(self._expand(node.children, scope | {first: item}) for item in items)
        return first

    def _lookup(self, path: str, scope: Scope) -> Any:
        root, *steps = path.split(".")
        value = scope.get(root)
        if root not in scope:
            if root == "today":
                value = self.facts.get("today")
            elif root in ROOTS and steps:
                value = self.facts.get(ROOTS[root], steps.pop(0))
        for step in steps:
            value = self._member(value, step)
        return value

    def _member(self, value: Any, key: str) -> Any:
        if not isinstance(value, Page):
            return value.get(key) if isinstance(value, dict) else None
        if key == "summary":
            return Html(self.facts.once(f"summary {value.name}", lambda: self._summary(value.name)))
        return value.meta.get(key)
