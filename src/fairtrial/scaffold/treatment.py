"""Reads the treatment that `init --compare` names, builds its sham, and finds its copies in the tasks' trees."""

import itertools
import json
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from fairtrial.agents.base import Agent
from fairtrial.config.inputs import InputReader, read_limited_file
from fairtrial.config.mcp import read_mcp_servers
from fairtrial.config.skills import SKILL_FILE, NoSkillFound, find_skill_folders, read_skills, without_evals
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import SecretScanMode, refuse_secrets
from fairtrial.core.text import decode_text_file, join_names
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import GitFailed, run_git
from fairtrial.trees.tree import Tree, TreeEntry, implied_folders, load_tree, read_entry_text

MCP_FILE = "mcp.json"
_INSTRUCTION_FILE_NAMES = (
    *("AGENTS.md", "AGENT.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "CONVENTIONS.md"),
    *("copilot-instructions.md", ".cursorrules", ".windsurfrules", ".clinerules"),
)
_FILE_IMPORT = re.compile(r"(?m)^(.*?)(?<![\w`])@((?:\./)?[\w./-]+\.\w+)")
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
_FRONT_MATTER = re.compile(r"(?s)---\n.*?\n---\n")
_MCP_FILES = ("mcp.json", ".mcp.json", "mcp-config.json", "opencode.json", "opencode.jsonc")
_MCP_SETTINGS_FILES = (".gemini/settings.json", ".codex/config.toml")
_MAX_POINTER_LENGTH = 400


@dataclass(frozen=True)
class Treatment:
    """What `init --compare` tests: an instruction file, some skills, or an MCP configuration."""

    kind: Literal["instructions", "skills", "mcp"]
    label: str
    files: Tree  # an instruction file is under its own name, and each skill in a folder of its declared name
    origins: tuple[Path, ...]  # where its parts are, with and without links followed
    names: tuple[str, ...] = ()  # of skills or servers
    servers: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def rate_suitability(self, agent: Agent) -> int:
        """Rate how well an agent suits this treatment: 0 if it cannot use it, 2 if it is in its own format, else 1."""
        if self.kind == "instructions":
            return bool(agent.instruction_files) + self._is_native_file_of(agent)
        if self.kind == "mcp":
            return int(agent.supports_mcp)
        is_own = f"/{agent.skills_folder}/" in f"{self.origins[0]}/"
        return bool(agent.skills_folder) + is_own

    def name_files_for(self, agent: Agent) -> Tree:
        """Return the treatment's files, with an instruction file renamed to the name that `agent` reads."""
        if self.kind != "instructions" or self._is_native_file_of(agent):
            return self.files
        return {agent.instruction_files[0].lstrip("/"): self.files[self.label]}

    def _is_native_file_of(self, agent: Agent) -> bool:
        """Return whether `agent` reads this file name as a matter of course, and not only as a fallback."""
        glob, read = f"/{self.label}", agent.instruction_files
        return glob in read[:1] or (glob in read and glob not in agent.instruction_overrides)


def read_treatment(given: Path, repository: Path, blobs: BlobStore) -> Treatment:
    """Read the instruction file, skills or MCP configuration at `given`, looking here and then in the repository."""
    path = Path(os.path.abspath(next((p for p in (given, repository / given) if p.exists()), given)))
    if not path.exists():
        raise BadInput(f"--compare: there is no {given}, here or in {repository}. Fix the path.")
    if path.is_dir() or path.name == SKILL_FILE:
        return _read_skills_treatment(path if path.is_dir() else path.parent, blobs)
    if path.suffix == ".json":
        return _read_mcp_treatment(path, blobs)
    if path.name in _INSTRUCTION_FILE_NAMES or path.suffix.lower() in (".md", ".mdc", ".markdown", ".txt"):
        return _read_instruction_treatment(path, blobs)
    raise BadInput(
        f"--compare: {given} is of no known kind. Name an instruction file (such as AGENTS.md), a skill's folder, "
        "a folder of skills, or an MCP configuration (.json)."
    )


def _add_link_targets(paths: list[Path]) -> tuple[Path, ...]:
    """Return each path both as it is and with a final symbolic link followed."""
    return tuple(dict.fromkeys(each for path in paths for each in (path.parent.resolve() / path.name, path.resolve())))


def _read_instruction_treatment(path: Path, blobs: BlobStore) -> Treatment:
    read, others = [path], []

    def expand(file: Path) -> str:
        """Return a file's text with imports such as `@AGENTS.md` inlined, since those files leave every tree."""

        def replace(found: re.Match[str]) -> str:
            target = file.parent / found[2]
            if not target.is_file():
                return found[0]
            if target.name not in _INSTRUCTION_FILE_NAMES:
                others.append(found[2])
                return found[0]
            if target.resolve() in map(Path.resolve, read):
                return found[1]
            read.append(Path(os.path.abspath(target)))
            return f"{found[1]}\n{expand(target)}".strip("\n") + "\n"

        data = read_limited_file(file, str(file), limits.CONFIG_BYTES)
        return _FILE_IMPORT.sub(replace, decode_text_file(data, str(file)))

    if not (text := expand(path)).strip():
        raise BadInput(f"--compare: {path} is empty, so there is nothing to test.")
    files = {path.name: TreeEntry("file", blobs.put(text.encode()))}
    note = f"{path.name} imports {join_names(others)}, which is not copied: each task has its own version, or none."
    return Treatment("instructions", path.name, files, _add_link_targets(read), notes=(note,) if others else ())


def _read_skills_treatment(path: Path, blobs: BlobStore) -> Treatment:
    sources = InputReader(path.parent, blobs)
    try:
        stored = read_skills([path.name], sources, "--compare")
    except NoSkillFound:
        raise BadInput(
            f"--compare: {path} holds no {SKILL_FILE}. Name a skill's folder, a folder of skills, or a single file."
        ) from None
    folders = {name: load_tree(tree, blobs) for name, tree in stored.items()}
    kept = {name: without_evals(tree) for name, tree in folders.items()}
    files = {f"{name}/{inner}": entry for name, tree in kept.items() for inner, entry in tree.items()}
    names = [name for name, tree in folders.items() if SKILL_FILE in tree]
    # Each folder that was read is the one that was named, or one that a link in it leads to.
    read = {path.parent / name: load_tree(tree, blobs) for name, tree in sources.inputs.items() if name.endswith("/")}
    origins = [place / folder for place, tree in read.items() for folder in find_skill_folders(tree)]
    label = f"the skill{'s' if len(names) > 1 else ''} {join_names(names, 3)}"
    trimmed = [name for name in names if kept[name] != folders[name]]
    notes = [f"The evals/ of {name} is left out, since it holds answers." for name in trimmed]
    return Treatment("skills", label, files, _add_link_targets(origins), tuple(names), notes=tuple(notes))


def _read_mcp_treatment(path: Path, blobs: BlobStore) -> Treatment:
    servers = read_mcp_servers([path.name], InputReader(path.parent, blobs), "--compare")
    # Only the servers: the file may hold other settings of the user's.
    data = json.dumps({"mcpServers": servers}, indent=2) + "\n"
    refuse_secrets(data, SecretScanMode.SETTINGS, str(path), 'Write it as "${NAME}", and export that variable.')
    label = f"the MCP server{'s' if len(servers) > 1 else ''} {join_names(list(servers), 3)}"
    files = {MCP_FILE: TreeEntry("file", blobs.put(data.encode()))}
    return Treatment("mcp", label, files, _add_link_targets([path]), tuple(servers), servers)


def _generate_neutral_text(length: int) -> str:
    """Return `length` characters of sentences about the weather."""
    text = ""
    parts = zip(*map(itertools.cycle, (_SHAM_PLACES, _SHAM_SUBJECTS, _SHAM_PREDICATES, "    \n")), strict=False)
    while len(text) < length:
        place, thing, doing, end = next(parts)
        text += f"{place}, {thing} {doing}.{end}"
    return text[: length - 1] + "\n" if length else ""


def build_sham_files(files: Tree, blobs: BlobStore, *, is_skill: bool) -> Tree:
    """Return a placebo copy of a treatment's files, with neutral text of the same length in place of theirs."""
    # A sham skill keeps its name and description, so that it is offered and chosen as the real one is.
    sham = {}
    for path, entry in files.items():
        if not is_skill or path.partition("/")[2] == SKILL_FILE:
            text = decode_text_file(blobs.read(entry.blob), path)
            head = found[0] if is_skill and (found := _FRONT_MATTER.match(text)) else ""
            sham[path] = TreeEntry("file", blobs.put((head + _generate_neutral_text(len(text) - len(head))).encode()))
    return sham


def find_paths_in_history(treatment: Treatment, repository: Path) -> set[str]:
    """Return the paths at which the repository keeps the treatment, or kept it before a rename."""
    paths = {str(path.relative_to(repository)) for path in treatment.origins if repository in path.parents}
    command = ("--literal-pathspecs", "log", "--follow", "--name-only", "-z", "--format=")
    for path in list(paths):
        file = f"{path}/{SKILL_FILE}" if treatment.kind == "skills" else path
        with suppress(GitFailed):
            log = run_git(repository, *command, "--", file)
            former = (os.fsdecode(name).strip("\n") for name in log.split(b"\0"))
            paths |= {name.removesuffix(f"/{SKILL_FILE}") for name in former if name}
    return paths


def find_last_change_time(treatment: Treatment, repository: Path) -> datetime:
    """Return when the treatment last changed: its last commit or, if it has uncommitted changes, its files' time."""
    inside = [str(path) for path in treatment.origins if repository in path.parents]
    with suppress(GitFailed, ValueError):
        options = ("--literal-pathspecs", "--no-optional-locks")
        status = ("status", "--porcelain", "--untracked-files=all")
        if inside and not run_git(repository, *options, *status, "--", *inside):
            date = run_git(repository, *options, "log", "-1", "--no-show-signature", "--format=%cI", "--", *inside)
            return datetime.fromisoformat(date.decode().strip())
    files = (file for path in treatment.origins for file in (path, *path.rglob("*")) if file.is_file())
    return datetime.fromtimestamp(max(file.stat().st_mtime for file in files)).astimezone()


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
    if treatment.kind == "instructions":
        found |= set(_instruction_copies(treatment, found, tree, blobs))
    elif treatment.kind == "skills":
        found |= set(_find_skill_copies(treatment, tree, blobs))
    else:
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
        return set()
    loaded = {glob.lstrip("/") for glob in agent.instruction_files if "*" not in glob}
    return loaded | {"AGENTS.md", "AGENTS.override.md", "CLAUDE.md"}


def _instruction_copies(treatment: Treatment, found: set[str], tree: Tree, blobs: BlobStore) -> Iterator[str]:
    """Yield the files that equal an instruction treatment, mostly repeat its lines, or only point to it."""
    entries = [*treatment.files.values(), *(tree[path] for path in found if path in tree and tree[path].kind != "link")]
    versions = {e.blob: lines for e in entries if (lines := _list_long_lines(read_entry_text(e, blobs) or ""))}
    names = {posixpath.basename(path) for path in found}
    for path, entry in tree.items():
        if entry.blob in versions:
            yield path
        elif entry.kind != "link" and (posixpath.basename(path) in _INSTRUCTION_FILE_NAMES or path.endswith(".mdc")):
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
            if posixpath.basename(folder) in treatment.names or (declared and declared[1] in treatment.names):
                yield folder
        elif entry.kind == "link" and name in treatment.names and folder.endswith("skills"):
            yield path


def _find_mcp_configurations(treatment: Treatment, tree: Tree, blobs: BlobStore) -> Iterator[str]:
    names = "|".join(map(re.escape, treatment.names))
    pattern = rf'"(?:{names})"\s*:|mcp_servers\."?(?:{names})\b'
    for path, entry in tree.items():
        is_configuration = posixpath.basename(path) in _MCP_FILES or path in _MCP_SETTINGS_FILES
        if is_configuration and re.search(pattern, read_entry_text(entry, blobs) or ""):
            yield path
