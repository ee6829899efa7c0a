import gzip
from pathlib import Path

from .util import remove, walk, write

COMPRESSIBLE = (".html", ".css", ".js")
WORTH_COMPRESSING = 1024


class Output:
    def __init__(self, root: Path) -> None:
        self.folder = root / "public"

    def has(self, path: str) -> bool:
        return (self.folder / path).is_file()

    def put(self, path: str, raw: bytes) -> None:
        write(self.folder / path, raw)
        if path.endswith(COMPRESSIBLE) and len(raw) >= WORTH_COMPRESSING:
            write(self.folder / f"{path}.gz", gzip.compress(raw, mtime=0))

    def prune(self, wanted: set[str]) -> None:
        for path in walk(self.folder):
            if wanted.isdisjoint({path, path.removesuffix(".gz")}):
                remove(self.folder, path)
