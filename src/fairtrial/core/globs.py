"""Matches paths against gitignore-style patterns, and names against plain wildcards."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def matching_paths(patterns: Sequence[str], paths: Iterable[str]) -> list[str]:
    """Return the paths that match the gitignore-style `patterns`."""
    if not patterns:
        return []
    return list(filter(_compile_path_patterns(tuple(patterns)).match_file, paths))


@lru_cache(maxsize=256)
def _compile_path_patterns(patterns: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    # A leading "./" is how shells anchor a path; gitignore spells it "/".
    return GitIgnoreSpec.from_lines(re.sub(r"^\./", "/", pattern) for pattern in patterns)


def path_to_pattern(path: str) -> str:
    """Return the gitignore-style pattern that matches this path from the top of the tree, with no wildcards."""
    return "/" + re.sub(r"[][*?\\]", r"\\\g<0>", path)


def name_matches(patterns: Sequence[str], name: str) -> bool:
    """Return whether a name matches any pattern. Only * and ? are special, because test IDs hold brackets."""
    exact, wild = _compile_name_patterns(tuple(patterns))
    return name in exact or (wild is not None and wild.fullmatch(name) is not None)


def escape_wildcards(name: str) -> str:
    r"""Return the pattern that matches only this name, by writing * as \* and ? as \?."""
    return re.sub(r"[*?]", r"\\\g<0>", name)


@lru_cache(maxsize=256)
def _compile_name_patterns(patterns: tuple[str, ...]) -> tuple[frozenset[str], re.Pattern[str] | None]:
    exact = frozenset(p for p in patterns if "*" not in p and "?" not in p)
    wild = [name_pattern_to_regex(pattern) for pattern in patterns if pattern not in exact]
    return exact, re.compile("|".join(wild), re.DOTALL) if wild else None


def name_pattern_to_regex(pattern: str) -> str:
    """Return the regular expression that matches, whole and with re.DOTALL, what `name_matches` does."""
    return "".join(map(_wildcard_to_regex, re.split(r"(\\?[*?])", pattern)))


def _wildcard_to_regex(part: str) -> str:
    return {"*": ".*", "?": ".", r"\*": r"\*", r"\?": r"\?"}.get(part) or re.escape(part)
