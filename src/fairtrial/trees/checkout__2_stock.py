"""Trees that many trials share, each loaded and built once."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from fairtrial.core.cache__1_cache import load_or_build
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.git__1_git import init_repository


class TreeCache:
    def __init__(self, root: Path, blobs: BlobStore) -> None:
        self._root, self.blobs = root, blobs
        self.tree: Callable[[str], trees.Tree] = lru_cache(maxsize=8)(lambda name: trees.load_tree(name, blobs))

    def checkout(self, name: str) -> Path:
        """The tree as a folder that nobody may change."""
        return self._built(name, "", lambda _: None)

    def checkout_as_repository(self, name: str) -> Path:
        """The same, as a git repository with one commit."""
        return self._built(name, "-git", init_repository)

    def _built(self, name: str, suffix: str, finish: Callable[[Path], None]) -> Path:
        folder = self._root / (name[:16] + suffix)
        load_or_build(folder, Path.is_dir, lambda draft: finish(checkout_tree(self.tree(name), draft, self.blobs)))
        return folder
