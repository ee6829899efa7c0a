"""A first instruction for a commit: what its message wants, and what its tests need."""

import re

from fairtrial.leakcheck.edits import list_source_edits
from fairtrial.leakcheck.instructions import FixLeakDetector
from fairtrial.leakcheck.required_names__1_names import find_required_names
from fairtrial.mining.commit_message import extract_request
from fairtrial.mining.instruction__1_interface import describe_required_interface
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree

_FILLER_WORD = re.compile(
    r"(?i)wip|fix(?:e[sd]|up)?|bugs?|updated?s?|changes?|tests?|more|some|minor|small|misc|stuff|things?|work|progress"
    r"|clean|up|cleanup|lint|typos?|oops|again|review|comments?|feedback|address(?:ed)?|code|add(?:ed)?|issues?|tmp"
    r"|refactor|tweaks?|improve(?:ments?)?|an?|the|and|in|to|for|of|it|this|that|few|try|pr|ci|commit|initial|from"
    r"|two|with|as|well|also|sync|simplify|linting|changelog|authors|readme|docs"
)


class NoInstructionError(Exception):
    """The commit does not say what was wanted."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def find_meaningful_words(text: str) -> list[str]:
    return [word for word in re.findall(r"\w+", text) if not (_FILLER_WORD.fullmatch(word) or word.isdigit())]


def draft_instruction(message: str, repo: Tree, solved: Tree, tests: Tree, blobs: BlobStore) -> str:
    """`tests` holds the changed test files, at their paths in the tree."""
    fix = [edit for edit in list_source_edits(repo, solved, blobs) if edit.path not in tests]
    suite = list_source_edits(repo, tests, blobs)
    secrets, needed = FixLeakDetector(fix, suite), find_required_names(fix, suite, solved)
    paragraphs = extract_request(message, secrets)
    said = find_meaningful_words(" ".join(paragraphs))
    # One word is enough only if it is the thing to add, as in "Add subfactorial()".
    if len(said) < 2 and not any(need.name in said for need in needed):
        raise NoInstructionError("its message does not say what was wanted, or only by giving the fix away")
    text = "\n\n".join(filter(None, [*paragraphs, describe_required_interface(needed, secrets)]))
    return f"{text}\n"
