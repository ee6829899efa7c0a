"""Git can convert line endings, which changes the hashes by which inputs are frozen."""

from collections.abc import Sequence
from pathlib import Path

from fairtrial.core.hashing import digest
from fairtrial.core.text import format_count, join_names


def disable_line_ending_conversion(folder: Path) -> None:
    """Tell git not to convert the files in a new experiment, unless that would override a project's own rules."""
    if not any((folder / name).exists() for name in (".gitattributes", ".git")):
        (folder / ".gitattributes").write_bytes(
            b"# Inputs are frozen by their hash, so git must not convert their line endings.\n* -text\n"
        )


def differs_only_in_line_endings(data: bytes, frozen: str) -> bool:
    """Tell whether `data` lacks the hash `frozen`, and would have it with other line endings."""
    unix = data.replace(b"\r\n", b"\n")
    return frozen != digest(data) and frozen in (digest(unix), digest(unix.replace(b"\n", b"\r\n")))


def explain_line_ending_change(names: Sequence[str]) -> str:
    return (
        f"Only the line endings have changed in {format_count(len(names), 'file')}, as when git converts them. "
        "Convert them back, or clone again with `git clone -c core.autocrlf=false`. To prevent it, the author can put "
        "`* -text` in a .gitattributes beside experiment.toml, run `git add --renormalize .` and commit. "
        f"See {join_names(names, 2)}."
    )
