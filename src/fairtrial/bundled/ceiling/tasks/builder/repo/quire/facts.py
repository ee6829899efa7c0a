"""What an output was made from. A fact has a key, KIND:NAME, and a value that is fixed for the length of a build."""

from collections.abc import Callable, Iterable
from typing import Any

from .util import SiteError, digest


class Facts:
    def __init__(self, probes: dict[str, Callable[[str], Any]]) -> None:
        self._probes = probes
        self._values: dict[str, Any] = {}
        self._results: dict[str, tuple[str, list[str]]] = {}
        self._trail: list[str] = []

    def get(self, kind: str, name: str = "") -> Any:
        key = f"{kind}:{name}"
        self._note([key])
        return self._value(key)

    def fingerprint(self, key: str) -> str:
        try:
            return digest(self._value(key))
        except SiteError:
            return "unreadable"  # Reported when something asks for the value.

    def trace(self, make: Callable[[], bytes]) -> tuple[bytes, list[str]]:
        """Make an output, and return it with the keys of the facts that went into it."""
        self._trail = []
        return make(), self._trail

    def once(self, name: str, make: Callable[[], str]) -> str:
        """Share a fragment, along with its facts, among all the outputs of this build."""
        if name not in self._results:
            start = len(self._trail)
            self._results[name] = make(), self._trail[start:]
        text, keys = self._results[name]
        self._note(keys)
        return text

    def _note(self, keys: Iterable[str]) -> None:
        self._trail.extend(key for key in keys if key not in self._trail)

    def _value(self, key: str) -> Any:
        if key not in self._values:
            kind, _, name = key.partition(":")
            self._values[key] = self._probes[kind](name)
        return self._values[key]
