"""Finds a treatment in the tasks' own trees: itself, its older versions, and its copies, aliases and links."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.config.skills import SKILL_FILE
from fairtrial.scaffold.treatment import INSTRUCTION_FILE_NAMES, ComparedTreatment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import GitFailed, run_git
from fairtrial.trees.tree import Tree, implied_folders, read_entry_text

_MCP_FILES = ("mcp.json", ".mcp.json", "mcp-config.json", "opencode.json", "opencode.jsonc")
_MCP_SETTINGS_FILES = (".gemini/settings.json", ".codex/config.toml")
_README_OR_CONTRIBUTING = re.compile(r"(?i)(?:README|CONTRIBUTING)\b")
_MAX_POINTER_FILE_LENGTH = 400


def find_paths_in_history(treatment: ComparedTreatment, repository: Path) -> set[str]:
    """Where the repository keeps it, and kept it before any renaming."""
    paths = {str(path.relative_to(repository)) for path in treatment.origins if repository in path.parents}
    for path in list(paths):
        file = f"{path}/{SKILL_FILE}" if treatment.kind == "skills" else path
        with suppress(GitFailed):
            log = run_git(
                repository, "--literal-pathspecs", "log", "--follow", "--name-only", "-z", "--format=", "--", file
            )
            former = (os.fsdecode(name).strip("\n") for name in log.split(b"\0"))
            paths |= {name.removesuffix(f"/{SKILL_FILE}") for name in former if name}
    return paths


def find_last_change_time(treatment: ComparedTreatment, repository: Path) -> datetime:
    """Its last commit or, if it has changed since or is not committed, its files' time."""
    inside = [str(path) for path in treatment.origins if repository in path.parents]
    with suppress(GitFailed, ValueError):
        ask = ("--literal-pathspecs", "--no-optional-locks")
        if inside and not run_git(repository, *ask, "status", "--porcelain", "--untracked-files=all", "--", *inside):
            date = run_git(repository, *ask, "log", "-1", "--no-show-signature", "--format=%cI", "--", *inside)
            return datetime.fromisoformat(date.decode().strip())
    files = (file for path in treatment.origins for file in (path, *path.rglob("*")) if file.is_file())
    return datetime.fromtimestamp(max(file.stat().st_mtime for file in files)).astimezone()


def find_paths_to_remove(
    treatment: ComparedTreatment, agent: Agent, known: set[str], tree: Tree, blobs: BlobStore
) -> set[str]:
    """The files and folders to take out of `tree`. `known` is from `find_paths_in_history`."""
    links = {
        path: posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(blobs.read(entry.blob))))
        for path, entry in tree.items()
        if entry.kind == "link"
    }
    found = known | list_competing_instruction_files(treatment, agent)
    if treatment.kind == "instructions":
        found |= set(_find_instruction_copies(treatment, found, tree, blobs))
    else:
        found |= set(
            (_find_skill_copies if treatment.kind == "skills" else _find_mcp_configurations)(treatment, tree, blobs)
        )
    more, found = found, set()
    while more := {path for path in more - found if not is_readme_or_contributing(path)}:
        found |= more
        more = {end for pair in links.items() if not more.isdisjoint(pair) for end in pair}
    return found & (tree.keys() | implied_folders(tree))


def is_readme_or_contributing(path: str) -> bool:
    """A build may need it, whatever an instruction file links to."""
    return bool(_README_OR_CONTRIBUTING.match(posixpath.basename(path)))


def list_competing_instruction_files(treatment: ComparedTreatment, agent: Agent) -> set[str]:
    """All that the agent would load beside an instruction file or, for want of it, in its place."""
    if treatment.kind != "instructions":
        return set()
    loaded = {glob.lstrip("/") for glob in agent.instruction_files if "*" not in glob}
    return loaded | {"AGENTS.md", "AGENTS.override.md", "CLAUDE.md"}


def _find_instruction_copies(
    treatment: ComparedTreatment, found: set[str], tree: Tree, blobs: BlobStore
) -> Iterator[str]:
    entries = [*treatment.files.values(), *(tree[path] for path in found if path in tree and tree[path].kind != "link")]
    versions = {
        entry.blob: lines for entry in entries if (lines := _collect_long_lines(read_entry_text(entry, blobs) or ""))
    }
    names = {posixpath.basename(path) for path in found}
    for path, entry in tree.items():
        if entry.blob in versions:
            yield path
        elif entry.kind != "link" and (posixpath.basename(path) in INSTRUCTION_FILE_NAMES or path.endswith(".mdc")):
            text = read_entry_text(entry, blobs) or ""
            lines = _collect_long_lines(text)
            is_pointer = (
                "/" not in path and len(text) < _MAX_POINTER_FILE_LENGTH and any(name in text for name in names)
            )
            if is_pointer or any(2 * len(lines & version) > len(lines) for version in versions.values()):
                yield path


def _collect_long_lines(text: str) -> set[str]:
    return {line.strip() for line in text.split("\n") if len(line.strip()) > 12}


def _find_skill_copies(treatment: ComparedTreatment, tree: Tree, blobs: BlobStore) -> Iterator[str]:
    for path, entry in tree.items():
        folder, _, name = path.rpartition("/")
        if folder and name == SKILL_FILE:
            declared = re.search(r"(?m)^name:\s*[\"']?([\w-]+)", read_entry_text(entry, blobs) or "")
            if posixpath.basename(folder) in treatment.names or (declared and declared[1] in treatment.names):
                yield folder
        elif entry.kind == "link" and name in treatment.names and folder.endswith("skills"):
            yield path


def _find_mcp_configurations(treatment: ComparedTreatment, tree: Tree, blobs: BlobStore) -> Iterator[str]:
    names = "|".join(map(re.escape, treatment.names))
    for path, entry in tree.items():
        is_configuration = posixpath.basename(path) in _MCP_FILES or path in _MCP_SETTINGS_FILES
        if is_configuration and re.search(
            rf'"(?:{names})"\s*:|mcp_servers\."?(?:{names})\b', read_entry_text(entry, blobs) or ""
        ):
            yield path
