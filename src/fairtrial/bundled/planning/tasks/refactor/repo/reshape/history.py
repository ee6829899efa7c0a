"""Earlier versions of a file, kept in `.reshape/` beside it."""

import json
from pathlib import Path

from .errors import Refused


def _load(path: Path) -> tuple[Path, list[list[str]]]:
    journal = path.parent / ".reshape" / f"{path.name}.json"
    return journal, json.loads(journal.read_text()) if journal.exists() else []


def commit(path: Path, before: bytes, after: bytes) -> None:
    journal, steps = _load(path)
    journal.parent.mkdir(exist_ok=True)
    journal.write_text(json.dumps([*steps, [before.hex(), after.hex()]]))
    path.write_bytes(after)


def undo(path: Path) -> None:
    journal, steps = _load(path)
    if not steps or not path.exists() or path.read_bytes().hex() != steps[-1][1]:
        raise Refused("nothing to undo, or the file has changed since")
    path.write_bytes(bytes.fromhex(steps.pop()[0]))
    journal.write_text(json.dumps(steps))
