"""A stand-in for a treatment that is as long, and says nothing about programming."""

import itertools
import re

from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.text import decode_text_file
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry

# Lists of coprime lengths, so that no sentence comes twice in 1,001.
_SHAM_PLACES = (
    "In the valley",
    "Near the coast",
    "On the plateau",
    "Along the river",
    "Beyond the ridge",
    "By the lake",
    "In the north",
)
_SHAM_SUBJECTS = (
    *("the morning mist", "a light wind", "the winter frost", "a low cloud", "the evening rain", "a thin haze"),
    *("the summer heat", "an early snow", "the autumn light", "a passing shower", "the spring dew"),
)
_SHAM_PREDICATES = (
    *("lingers over the meadows", "comes and goes", "settles on the hedges", "reaches the orchards", "fades by noon"),
    *("returns most years", "covers the lower slopes", "crosses the marshes", "is a familiar sight"),
    *("arrives from the west", "lasts for some hours", "touches the old pines", "drifts toward the hills"),
)
_FRONT_MATTER = re.compile(r"(?s)---\n.*?\n---\n")


def generate_neutral_text(length: int) -> str:
    text = ""
    parts = zip(*map(itertools.cycle, (_SHAM_PLACES, _SHAM_SUBJECTS, _SHAM_PREDICATES, "    \n")), strict=False)
    while len(text) < length:
        place, thing, doing, end = next(parts)
        text += f"{place}, {thing} {doing}.{end}"
    return text[: length - 1] + "\n" if length else ""


def build_sham_files(files: Tree, blobs: BlobStore, *, is_skill: bool) -> Tree:
    """A sham skill keeps its name and description, so that it is offered and chosen as the real one is."""
    sham = {}
    for path, entry in files.items():
        if not is_skill or path.partition("/")[2] == SKILL_FILE:
            text = decode_text_file(blobs.read(entry.blob), path)
            head = found[0] if is_skill and (found := _FRONT_MATTER.match(text)) else ""
            sham[path] = TreeEntry("file", blobs.put((head + generate_neutral_text(len(text) - len(head))).encode()))
    return sham
