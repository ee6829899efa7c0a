import hashlib
import json
from pathlib import Path
from typing import Any


class SiteError(Exception):
    """A fault that the site's editor can mend."""


def digest(value: object) -> str:
    raw = value if isinstance(value, bytes) else encode(value)
    return hashlib.sha256(raw).hexdigest()[:20]


def encode(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=repr).encode()


def read_table(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one if the file is missing or damaged."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def write(path: Path, raw: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.part")
    partial.write_bytes(raw)
    partial.replace(path)


def remove(root: Path, name: str) -> None:
    """Remove a file, and the folders below root that this leaves empty."""
    (root / name).unlink(missing_ok=True)
    for parent in Path(name).parents[:-1]:
        folder = root / parent
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def walk(root: Path) -> list[str]:
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
