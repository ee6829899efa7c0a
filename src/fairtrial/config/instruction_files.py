"""Forecasts which instruction files an agent loads from a tree, with the files that those import."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.agents.base import Agent
from fairtrial.core.front_matter import front_matter_value, split_front_matter
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, is_safe_relative_path, read_tree_text

# Claude Code takes no import from a comment or from code. An indented line may be either code or a list's item.
_NOT_PROSE = re.compile(
    r"<!--.*?(?:-->|\Z)|^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`|^(?: {4}|\t)[^\n]*", re.DOTALL | re.MULTILINE
)
_IMPORT = re.compile(r"(?<!\S)\*{0,2}@((?:\\ |[^\s\\#*])+)")
# It skips a file that is not text, and this is the part of its list that instructions are written in.
_TEXT_SUFFIXES = ("", ".md", ".txt")


@dataclass(frozen=True)
class InstructionFiles:
    """The instruction files in one tree, as one agent is expected to treat them."""

    hidden_by: dict[str, str | None]  # each file -> the file that is loaded in its place, or None if it is loaded
    imported_by: dict[str, str]  # each Markdown or text file that is imported, even if absent -> its first importer


def predict_instruction_files(agent: Agent, tree: Tree, blobs: BlobStore) -> InstructionFiles:
    """Return the agent's instruction files in `tree`. A file that it reaches by an import counts as loaded."""
    found = InstructionFiles(agent.predict_instruction_files(tree.keys()), {})
    importers = [path for path, hider in found.hidden_by.items() if hider is None]
    for _ in range(agent.import_depth):
        imports = [(target, path) for path in importers for target in _list_imports(tree, path, blobs)]
        importers = []
        for target, path in imports:
            if target not in found.imported_by:
                found.imported_by[target] = path
                if target in tree:
                    found.hidden_by[target] = None
                    importers.append(target)
    return found


def scope_of_rule(text: str) -> str:
    """Return the paths for which alone a rule is loaded, as its front matter writes them, or "" for any other file."""
    return front_matter_value(split_front_matter(text)[0], "paths")


def _list_imports(tree: Tree, path: str, blobs: BlobStore) -> Iterator[str]:
    text = read_tree_text(tree, path, blobs)
    # A link's imports may start from either end of it.
    if scope_of_rule(text) or (tree[path].kind == "link" and b"/" in blobs.read(tree[path].blob)):
        return
    for written in _IMPORT.findall(_NOT_PROSE.sub("\n", split_front_matter(text)[1])):
        named = written.replace("\\ ", " ").rstrip(".,;:!?")
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), named))
        suffix = posixpath.splitext(target)[1]
        # With no suffix and no such file, it is more likely a person's or a package's name.
        is_file = suffix in _TEXT_SUFFIXES and (suffix or target in tree)
        if is_file and is_safe_relative_path(target) and not named.startswith("~"):
            yield target
