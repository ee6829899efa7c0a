"""A first instruction for a commit."""

import re

from fairtrial.trees.blobs import Blobs
from fairtrial.trees.tree import Tree


class NoInstruction(Exception):
    """The commit does not say what was wanted."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def draft_instruction(message: str, repo: Tree, solved: Tree, tests: Tree, blobs: Blobs) -> str:
    text = re.sub(r"(?m)^[\w-]+-by:.*$|https?://\S+|\(?#\d+\)?", "", message).strip()
    if len(text.split()) < 2:
        raise NoInstruction("its message does not say what was wanted")
    return text + "\n"
