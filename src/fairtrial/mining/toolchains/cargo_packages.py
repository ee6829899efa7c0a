"""Reads a tree's Cargo.toml files: each package's name, workspace, targets, features and dependencies."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename, dirname, join, normpath
from typing import Any

from fairtrial.mining.change import CommitChange, filter_under
from fairtrial.trees.tree import Tree, parent_paths

VENDOR_MARK = ".cargo-checksum.json"  # in each package that `cargo vendor` copied
_TARGET_FOLDERS = {"bin": "src/bin", "test": "tests", "bench": "benches", "example": "examples"}


@dataclass(frozen=True)
class Manifest:
    """One Cargo.toml, of a package, a workspace or both. A key of the wrong type reads as absent."""

    folder: str
    keys: dict[str, Any]

    @property
    def path(self) -> str:
        """The manifest's path in the tree."""
        return join(self.folder, "Cargo.toml")

    @property
    def name(self) -> str:
        """The package's name, or "" for a manifest that is only a workspace's."""
        return str(get_table(self.keys, "package").get("name", ""))

    @property
    def features(self) -> set[str]:
        """The features that can be switched on, an optional dependency's own among them."""
        declared = get_table(self.keys, "features")
        optional = {name for name, keys in self.list_dependencies() if keys.get("optional")}
        return {*declared, *(name for name in optional if f"'dep:{name}'" not in str(declared))}

    @property
    def test_settings(self) -> list[object]:
        """All that the manifest says for the sake of tests alone."""
        tables = [self.keys, *_list_tables(self.keys, "target")]
        needed = [table["dev-dependencies"] for table in tables if "dev-dependencies" in table]
        return [self.keys.get("test"), get_table(self.keys, "package").get("autotests"), needed]

    def list_dependencies(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the name and keys of each dependency of any kind, for any platform, and of each patch."""
        owners = [self.keys, get_table(self.keys, "workspace"), *_list_tables(self.keys, "target")]
        tables = [get_table(owner, key) for owner in owners for key in owner if key.endswith("dependencies")]
        for table in (*tables, *_list_tables(self.keys, "patch")):
            yield from ((name, get_table(table, name)) for name in table)

    def list_declared_targets(self, kind: str, tree: Tree) -> dict[str, dict[str, Any]]:
        """Return the keys of each target in a list such as [[test]], by the path of its first file."""
        found = {}
        for keys in get_list(self.keys, kind, dict):
            stem = f"{_TARGET_FOLDERS[kind]}/{keys.get('name')}"
            usual = [f"{stem}.rs", f"{stem}/main.rs", *(["src/main.rs"] if kind == "bin" else [])]
            paths = [self.locate(path) for path in ([keys["path"]] if "path" in keys else usual)]
            if path := next((path for path in paths if path in tree), None):
                found[path] = keys
        return found

    def list_integration_tests(self, tree: Tree) -> dict[str, dict[str, Any]]:
        """Return the keys of each integration test that `cargo test` runs, by the path of its first file."""
        finds_its_own = get_table(self.keys, "package").get("autotests") is not False
        targets = {path: dict[str, Any]() for path in self._list_usual_targets("test", tree) if finds_its_own}
        targets |= self.list_declared_targets("test", tree)
        return {path: keys for path, keys in targets.items() if keys.get("test") is not False}

    def list_required_files(self, tree: Tree) -> set[str]:
        """Return the source files without which Cargo would not load the manifest, or not build a dependency."""
        library, build = get_table(self.keys, "lib").get("path"), get_table(self.keys, "package").get("build")
        paths = {self.locate(path) for path in (library or "src/lib.rs", build or "build.rs", "src/main.rs")}
        paths.update(self._list_usual_targets("bin", tree))
        paths.update(*(self.list_declared_targets(kind, tree) for kind in _TARGET_FOLDERS))
        if build is True:
            paths.add(self.locate("build.rs"))
        return paths & tree.keys()

    def locate(self, path: object) -> str:
        """Return the path in the tree of one that the manifest gives."""
        found = normpath(join(self.folder, str(path)))
        return "" if found == "." else found

    def _list_usual_targets(self, kind: str, tree: Tree) -> list[str]:
        folder = join(self.folder, _TARGET_FOLDERS[kind])
        pattern = re.compile(re.escape(folder) + r"/[^/]+(/main)?\.rs")
        return sorted(filter(pattern.fullmatch, filter_under(folder, tree)))


def read_manifests(change: CommitChange, *, old: bool = False) -> dict[str, Manifest]:
    """Return the manifests after the commit, or before it if `old`, by folder. Malformed ones are left out."""
    tree = change.before if old else change.after
    paths = [path for path in sorted(tree) if basename(path) == "Cargo.toml"]
    own = (path for path in paths if join(dirname(path), VENDOR_MARK) not in tree)
    return {dirname(p): Manifest(dirname(p), keys) for p in own if (keys := read_toml(change, p, old=old))}


def read_toml(change: CommitChange, path: str, *, old: bool = False) -> dict[str, Any]:
    """Return a TOML file's keys, or none if it is missing or malformed."""
    try:
        return tomllib.loads(change.read_text(path, old=old))
    except (ValueError, RecursionError):
        return {}


def find_package(manifests: dict[str, Manifest], path: str) -> Manifest | None:
    """Return the package that a file belongs to, or None."""
    nearest = next((manifests[folder] for folder in (*parent_paths(path), "") if folder in manifests), None)
    return nearest if nearest and nearest.name else None


def find_workspace_folder(manifests: dict[str, Manifest], package: Manifest) -> str:
    """Return the folder of a package's workspace, where its Cargo.lock belongs. That may be its own."""
    if "workspace" in (keys := get_table(package.keys, "package")):
        return package.locate(keys["workspace"])
    for folder in (*parent_paths(package.path), ""):
        if folder in manifests and "workspace" in (root := manifests[folder]).keys:
            excluded = map(root.locate, get_list(get_table(root.keys, "workspace"), "exclude", str))
            if not any(filter_under(other, [package.path]) for other in excluded):
                return folder
    return package.folder


def get_table(keys: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the table of this name, or an empty one."""
    return found if isinstance(found := keys.get(name), dict) else {}


def get_list(keys: dict[str, Any], name: str, kind: type) -> list[Any]:
    """Return the values of one type in the list of this name."""
    return [each for each in found if isinstance(each, kind)] if isinstance(found := keys.get(name), list) else []


def _list_tables(keys: dict[str, Any], name: str) -> list[dict[str, Any]]:
    outer = get_table(keys, name)
    return [get_table(outer, inner) for inner in outer]
