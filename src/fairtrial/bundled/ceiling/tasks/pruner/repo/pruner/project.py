"""Finds and parses the application's modules."""

import ast
import io
import tokenize
from pathlib import Path


class PrunerError(Exception):
    """Bad input."""


def lineage(name: str) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


class Module:
    def __init__(self, name: str, path: Path | None) -> None:
        self.name = name
        self.path = path  # None for a namespace package
        self.package = name if path is None or path.stem == "__init__" else name.rpartition(".")[0]
        raw = path.read_bytes() if path else b""
        try:
            self.encoding = tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
            self.text = raw.decode(self.encoding)
            self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError) as error:
            raise PrunerError(f"{path}: {error}") from error
        self.lazy_annotations = any(
            isinstance(node, ast.ImportFrom)
            and node.module == "__future__"
            and any(alias.name == "annotations" for alias in node.names)
            for node in self.tree.body
        )

    def origin(self, node: ast.ImportFrom) -> str:
        """The absolute name of the module that `node` imports from."""
        if not node.level:
            return node.module or ""
        base = self.package.rsplit(".", node.level - 1)[0]
        return f"{base}.{node.module}" if node.module else base


class Project:
    def __init__(self, root: Path, entries: list[str]) -> None:
        self.paths: dict[str, Path | None] = {}
        self.data: list[Path] = []
        self._parsed: dict[str, Module] = {}
        for path in sorted(root.rglob("*")):
            parts = path.relative_to(root).with_suffix("").parts
            if not path.is_file() or "__pycache__" in parts:
                continue
            if path.suffix != ".py" or any("." in part for part in parts):
                self.data.append(path)
                continue
            name = ".".join(parts).removesuffix(".__init__")
            for package in lineage(name):
                self.paths.setdefault(package, None)
            self.paths[name] = self.paths[name] or path
        self.entries = [f"{name}.__main__" if f"{name}.__main__" in self else name for name in entries]
        for name in self.entries:
            if not self.paths.get(name):
                raise PrunerError(f"no module named {name}")

    def __contains__(self, name: str) -> bool:
        return name in self.paths

    def module(self, name: str) -> Module:
        if name not in self._parsed:
            self._parsed[name] = Module(name, self.paths[name])
        return self._parsed[name]
