import importlib
import sys
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from .site import Site
from .util import SiteError


class Context:
    """What a plugin may know."""

    def __init__(self, site: Site, lookup: Callable[[str], Any]) -> None:
        self._site = site
        self._lookup = lookup

    def value(self, path: str) -> Any:
        return deepcopy(self._lookup(path))

    def read(self, path: str) -> str | None:
        return self._site.text(path)


class Plugins:
    def __init__(self, site: Site) -> None:
        self._site = site
        sys.path.insert(0, str(site.root / "plugins"))

    def call(self, name: str, args: list[str], lookup: Callable[[str], Any]) -> str:
        if self._site.text(f"plugins/{name}.py") is None:
            raise SiteError(f"no plugin {name}")
        try:
            return str(importlib.import_module(name).render(Context(self._site, lookup), *args))
        except Exception as error:
            raise SiteError(f"plugin {name}: {error}") from error
