"""Names the arms of a new experiment after the files or the models that they have."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from fairtrial.scaffold.compare.reading import find_treatment_folder
from fairtrial.scaffold.evals.task_files import make_slug

_MAX_LENGTH = 40


def name_variants(paths: Sequence[Path], taken: Collection[str]) -> list[str]:
    """Return a name for each variant that is not `taken`: the part of its path that tells it from the others."""
    words = [_list_words_from_the_end(path) for path in paths]
    for names in _list_possible_names(words):
        if all(names) and len(set(names)) == len(names) and set(taken).isdisjoint(names):
            return names
    return [f"variant-{number}" for number in range(1, len(paths) + 1)]


def name_models(big: str, small: str) -> tuple[str, str]:
    """Return the names of the arms of two models: their own if those differ, less the provider."""
    first, second = (make_slug(model.rpartition("/")[2], _MAX_LENGTH) for model in (big, small))
    return (first, second) if first and second and first != second else ("usual", "cheaper")


def _list_words_from_the_end(path: Path) -> list[str]:
    """Return a file's name less its suffix, or a folder's name, and then the name of each folder above it."""
    folder = find_treatment_folder(path)
    parts = folder.parts if folder else (*path.parent.parts, path.stem)
    return list(reversed(parts))


def _list_possible_names(words: list[list[str]]) -> Iterator[list[str]]:
    """Yield a name for each variant, the most readable first: one part of each path, and then several."""
    # A folder further up, such as the user's home, would tell the variants apart and say nothing of them.
    for depth in range(min(3, *map(len, words))):
        yield [make_slug(own[depth], _MAX_LENGTH) for own in words]
    for depth in (2, 3):
        yield [make_slug("-".join(reversed(own[:depth])), _MAX_LENGTH) for own in words]
