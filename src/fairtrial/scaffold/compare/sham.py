"""Builds the sham of a treatment: neutral text of the same length.

A third arm with it tells the effect of the advice from that of more text. Both arms are compared with the control and
share alpha, and the run has half as many trials again. MCP servers and plugins have no sham.
"""

import itertools

from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.errors import BadInput
from fairtrial.core.front_matter import split_front_matter
from fairtrial.core.text import decode_text_file
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry

# Lists of coprime lengths, so that no sentence comes twice in 1,001.
_SHAM_PLACES = (
    *("In the valley", "Near the coast", "On the plateau", "Along the river", "Beyond the ridge", "By the lake"),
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
_WITHOUT_SHAM = {"mcp": "an MCP server is tools", "plugin": "a plugin may have hooks and tools"}


def require_sham_possible(treatment: Treatment) -> None:
    """Raise BadInput if the treatment is more than text."""
    if why := _WITHOUT_SHAM.get(treatment.kind):
        raise BadInput(f"--sham replaces text, and {why}, for which no text stands in. Leave it out.")


def build_sham_files(treatment: Treatment, blobs: BlobStore) -> Tree:
    """Return a placebo copy of a treatment's files, with neutral text of the same length in place of theirs."""
    files = treatment.inlined  # neutral text imports nothing, so it must be as long as all that the original loads
    if treatment.kind == "skills":
        files = {path: entry for path, entry in treatment.files.items() if path.partition("/")[2] == SKILL_FILE}
    sham = {}
    for path, entry in files.items():
        text = decode_text_file(blobs.read(entry.blob), path)
        # A skill or a rule keeps its front matter, so that it is offered and loaded as the real one is.
        head = "" if treatment.kind == "instructions" else text.removesuffix(split_front_matter(text)[1])
        sham[path] = TreeEntry("file", blobs.put((head + _generate_neutral_text(len(text) - len(head))).encode()))
    return sham


def _generate_neutral_text(length: int) -> str:
    """Return `length` characters of sentences about the weather."""
    text = ""
    parts = zip(*map(itertools.cycle, (_SHAM_PLACES, _SHAM_SUBJECTS, _SHAM_PREDICATES, "    \n")), strict=False)
    while len(text) < length:
        place, thing, doing, end = next(parts)
        text += f"{place}, {thing} {doing}.{end}"
    return text[: length - 1] + "\n" if length else ""
