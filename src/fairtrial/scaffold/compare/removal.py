"""Finds the versions and copies of a treatment in the tasks' trees, which must go so that the control lacks it.

For an instruction file, those are its older versions, copies, links and imported guidance. For rules, skills, MCP
servers or a plugin, they are their folders, copies and configurations. With `--compare-model`, nothing is removed.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.config.skills import SKILL_FILE
from fairtrial.scaffold.compare.imports import INSTRUCTION_FILE_NAMES
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import GitFailed, run_git
from fairtrial.trees.tree import Tree, implied_folders, read_entry_text

_MCP_FILES = ("mcp.json", ".mcp.json", "mcp-config.json", "opencode.json", "opencode.jsonc")
_MCP_SETTINGS_FILES = (".gemini/settings.json", ".codex/config.toml")
_MAX_POINTER_LENGTH = 400


def find_paths_in_history(treatment: Treatment, repository: Path) -> set[str]:
    """Return the paths at which the repository keeps the treatment, or kept it before a rename."""
    paths = {str(path.relative_to(repository)) for path in treatment.origins if repository in path.parents}
    command = ("--literal-pathspecs", "log", "--follow", "--name-only", "-z", "--format=")
    for path in list(paths) if treatment.kind != "plugin" else ():
        file = f"{path}/{SKILL_FILE}" if treatment.kind == "skills" else path
        with suppress(GitFailed):
            log = run_git(repository, *command, "--", file)
            former = (os.fsdecode(name).strip("\n") for name in log.split(b"\0"))
            paths |= {name.removesuffix(f"/{SKILL_FILE}") for name in former if name}
    return paths


def find_paths_to_remove(treatment: Treatment, agent: Agent, known: set[str], tree: Tree, blobs: BlobStore) -> set[str]:
    """Return the paths to remove from a task's tree so that it holds no version, copy or link of the treatment.

    `known` is from `find_paths_in_history`.
    """
    links = {
        path: posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(blobs.read(entry.blob))))
        for path, entry in tree.items()
        if entry.kind == "link"
    }
    found = known | list_competing_files(treatment, agent)
    if treatment.is_guidance:
        found |= set(_instruction_copies(treatment, found, tree, blobs))
    if treatment.skills:
        found |= set(_find_skill_copies(treatment, tree, blobs))
    if treatment.servers:
        found |= set(_find_mcp_configurations(treatment, tree, blobs))
    # Follow links both ways, until nothing is added.
    more, found = found, set()
    while more := {path for path in more - found if not is_readme_or_contributing(path)}:
        found |= more
        more = {end for pair in links.items() if not more.isdisjoint(pair) for end in pair}
    return found & (tree.keys() | implied_folders(tree))


def is_readme_or_contributing(path: str) -> bool:
    """Return whether `path` is a README or CONTRIBUTING file. These are never removed, as a build may need them."""
    return bool(re.match(r"(?i)(?:README|CONTRIBUTING)\b", posixpath.basename(path)))


def list_competing_files(treatment: Treatment, agent: Agent) -> set[str]:
    """Return the instruction files that the agent would load beside, or in place of, the one under test."""
    if treatment.kind != "instructions":
        return set(treatment.files) if treatment.kind == "rules" else set()
    loaded = {glob.lstrip("/") for glob in agent.instruction_files if "*" not in glob}
    return loaded | {"AGENTS.md", "AGENTS.override.md", "CLAUDE.md", *treatment.files}


def _instruction_copies(treatment: Treatment, found: set[str], tree: Tree, blobs: BlobStore) -> Iterator[str]:
    """Yield the files that equal an instruction treatment, mostly repeat its lines, or only point to it."""
    entries = [*treatment.files.values(), *(tree[path] for path in found if path in tree and tree[path].kind != "link")]
    versions = {e.blob: lines for e in entries if (lines := _list_long_lines(read_entry_text(e, blobs) or ""))}
    names = {name for name in map(posixpath.basename, found) if "." in name}  # a folder's name may be any word
    for path, entry in tree.items():
        if entry.blob in versions:
            yield path
        elif entry.kind != "link" and (posixpath.basename(path) in INSTRUCTION_FILE_NAMES or path.endswith(".mdc")):
            text = read_entry_text(entry, blobs) or ""
            lines = _list_long_lines(text)
            is_pointer = "/" not in path and len(text) < _MAX_POINTER_LENGTH and any(name in text for name in names)
            if is_pointer or any(2 * len(lines & version) > len(lines) for version in versions.values()):
                yield path


def _list_long_lines(text: str) -> set[str]:
    return {line.strip() for line in text.split("\n") if len(line.strip()) > 12}


def _find_skill_copies(treatment: Treatment, tree: Tree, blobs: BlobStore) -> Iterator[str]:
    for path, entry in tree.items():
        folder, _, name = path.rpartition("/")
        if folder and name == SKILL_FILE:
            declared = re.search(r"(?m)^name:\s*[\"']?([\w-]+)", read_entry_text(entry, blobs) or "")
            if posixpath.basename(folder) in treatment.skills or (declared and declared[1] in treatment.skills):
                yield folder
        elif entry.kind == "link" and name in treatment.skills and folder.endswith("skills"):
            yield path


def _find_mcp_configurations(treatment: Treatment, tree: Tree, blobs: BlobStore) -> Iterator[str]:
    names = "|".join(map(re.escape, treatment.servers))
    pattern = rf'"(?:{names})"\s*:|mcp_servers\."?(?:{names})\b'
    for path, entry in tree.items():
        is_configuration = posixpath.basename(path) in _MCP_FILES or path in _MCP_SETTINGS_FILES
        if is_configuration and re.search(pattern, read_entry_text(entry, blobs) or ""):
            yield path
