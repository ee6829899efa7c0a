"""Tells which kind of treatment a path holds, and reads it."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairtrial.config.inputs import InputReader, parse_json
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.mcp import find_mcp_servers, read_mcp_servers
from fairtrial.config.plugins import MANIFEST_FILE, is_plugin_folder, load_plugin_contents, read_plugins
from fairtrial.config.skills import (
    EVALS_FOLDER,
    SKILL_FILE,
    NoSkillFound,
    find_skill_folders,
    read_skills,
    skill_name,
    without_evals,
)
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import SecretScanMode, refuse_secrets
from fairtrial.core.text import format_count, join_names, try_decode_text_file
from fairtrial.core.untrusted_json import as_dict
from fairtrial.scaffold.compare.guidance import is_rules_folder, read_instruction_file, read_rules_folder
from fairtrial.scaffold.compare.imports import INSTRUCTION_FILE_NAMES, PROSE_SUFFIXES, find_project_folder
from fairtrial.scaffold.compare.treatment import MCP_FILE, Treatment, add_link_targets
from fairtrial.scaffold.evals import find_eval_paths
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry, load_tree

# What an agent's own folder may hold beside its skills.
_OTHER_PARTS = ("CLAUDE.md", "AGENTS.md", "rules", "commands", "agents", "hooks", ".mcp.json")
_OTHER_EVAL_PLACES = (".", "eval", "test", "tests")
_EVAL_FILE_NAMES = ("evals.json", "trigger-evals.json", "trigger-eval.json")
_KINDS = (
    "an instruction file (such as AGENTS.md), a folder of rules, a skill, a folder of skills, a plugin or an MCP file"
)


def find_given_path(given: Path, repo: Path | None) -> Path | None:
    """Return the absolute path of what an option names, looking here and then in the repository, or None."""
    given = Path(os.path.expanduser(given))
    found = next((path for path in (given, (repo or Path()) / given) if os.path.exists(path)), None)
    return found and Path(os.path.abspath(found))


def find_treatment_folder(path: Path) -> Path | None:
    """Return the folder that `path` is or stands for, as a SKILL.md stands for its skill. None for any other file."""
    if path.name == SKILL_FILE:
        return path.parent
    if path.name == ".claude-plugin" or path.match(MANIFEST_FILE):
        return path.parent if path.is_dir() else path.parent.parent
    return path if path.is_dir() else None


def find_own_evals(treatment: Path) -> list[Path]:
    """List a treatment's folders of evals, and any evals.json that it or one of its skills keeps elsewhere."""
    skills = (file.parent for depth in range(1, 4) for file in treatment.glob("*/" * depth + SKILL_FILE))
    places = (folder / inner for folder in (treatment, *sorted(skills)) for inner in _OTHER_EVAL_PLACES)
    found = find_eval_paths(treatment)
    for file in (place / name for place in places for name in _EVAL_FILE_NAMES):
        if os.path.isfile(file) and not any(map(file.is_relative_to, found)):
            found.append(file)
    test_runs = find_test_runs(treatment)
    return [path for path in found if not any(map(path.is_relative_to, test_runs))]


def find_test_runs(treatment: Path) -> list[Path]:
    """List the experiments and skill-creator's workspaces inside a treatment. They hold answers, and copies of it."""
    found = []
    for parent, folders, files in os.walk(treatment):
        is_experiment = EXPERIMENT_FILE in files and "tasks" in folders
        is_workspace = parent.endswith("workspace") and any(name.startswith("iteration-") for name in folders)
        if (is_experiment or is_workspace) and SKILL_FILE not in files and parent != str(treatment):
            found.append(Path(parent))
            folders.clear()
        folders[:] = [name for name in folders if name not in (".git", ".venv", "node_modules")]
    return found


@dataclass(frozen=True)
class TreatmentReader:
    """Reads treatments into a blob store."""

    blobs: BlobStore
    flag: str = "--compare"  # the option that names it
    hidden: Sequence[Path] = ()  # evals that were named. Like its own, they hold answers and are never copied
    guidance_only: bool = False  # as for `GuidanceFiles`
    skills_only: bool = False  # take a plugin as the folder of skills that it also is

    def read(self, path: Path) -> Treatment:
        """Read the treatment at `path`, which is absolute. Raise BadInput if it is none."""
        return _leave_out_env_files(self._read_by_kind(path))

    def _read_by_kind(self, path: Path) -> Treatment:
        if folder := find_treatment_folder(path):
            if is_plugin_folder(folder) and path.name != SKILL_FILE and not self.skills_only:
                return self._read_plugin(folder)
            try:
                return self._read_skills(folder)
            except NoSkillFound:
                if _has_plugin_parts(folder) and folder.name != ".claude" and not self.skills_only:
                    return self._read_plugin(folder)
                if is_rules_folder(folder) and not self.skills_only:
                    return read_rules_folder(folder, self.flag, self.blobs, guidance_only=self.guidance_only)
                raise BadInput(f"{self.flag}: {folder} holds no {SKILL_FILE}. {_suggest_part(folder)}") from None
            except BadInput as error:
                if _list_plugins(folder):  # a marketplace, whose plugins were never meant to be loaded together
                    raise BadInput(f"{error} {_suggest_part(folder)}") from None
                raise
        if path.suffix == ".json":
            return self._read_mcp_file(path)
        if path.name in INSTRUCTION_FILE_NAMES or path.suffix.lower() in PROSE_SUFFIXES:
            return read_instruction_file(path, self.flag, self.blobs, guidance_only=self.guidance_only)
        raise BadInput(f"{self.flag}: {path} is of no known kind. Name {_KINDS}.")

    def _open_inputs(self, path: Path) -> InputReader:
        sources = InputReader(path.parent, self.blobs)
        if path.is_dir():
            own = (*find_own_evals(path), *find_test_runs(path))
            sources.private_paths = [*self.hidden, *(each.resolve() for each in own)]
        return sources

    def _read_skills(self, path: Path) -> Treatment:
        sources = self._open_inputs(path)
        trees = {
            name: load_tree(tree, self.blobs) for name, tree in read_skills([path.name], sources, self.flag).items()
        }
        names = _name_skill_folders(sources)
        folders = {name: folder for folder, name in names.items()}
        skills = {name: folders.get(name, path) for name, tree in trees.items() if SKILL_FILE in tree}
        notes = list(_describe_other_parts(path)) if not self.skills_only else []
        if (path / SKILL_FILE).exists():
            if not _read_skill_text(path).strip():
                raise BadInput(f"{self.flag}: {path / SKILL_FILE} is empty, so there is nothing to test.")
            for shared in _find_shared_folders(path):
                stored = sources.store_folder(str(shared), path, self.flag)
                trees.setdefault(shared.name, load_tree(stored, self.blobs))
                notes.append(f"The skill refers to ../{shared.name}/, so that goes with it.")
        files = {f"{name}/{inner}": e for name, tree in trees.items() for inner, e in without_evals(tree).items()}
        if tested := [name for name, folder in skills.items() if (folder / EVALS_FOLDER).is_dir()]:
            notes.append(f"The evals/ of {join_names(tested, 3)} is left out of the arms, since it holds answers.")
        label = f"the skill{'s' if len(skills) > 1 else ''} {join_names(list(skills), 3)}"
        return Treatment("skills", label, files, add_link_targets(names), skills, notes=tuple(notes))

    def _read_mcp_file(self, path: Path) -> Treatment:
        servers = read_mcp_servers([path.name], self._open_inputs(path), self.flag)
        # Only the servers: the file may hold other settings of the user's.
        data = json.dumps({"mcpServers": servers}, indent=2) + "\n"
        refuse_secrets(data, SecretScanMode.SETTINGS, str(path), 'Write it as "${NAME}", and export that variable.')
        label = f"the MCP server{'s' if len(servers) > 1 else ''} {join_names(list(servers), 3)}"
        files = {MCP_FILE: TreeEntry("file", self.blobs.put(data.encode()))}
        return Treatment("mcp", label, files, add_link_targets([path]), servers=servers)

    def _read_plugin(self, path: Path) -> Treatment:
        (plugin,) = read_plugins([path.name], self._open_inputs(path), self.flag)
        tree, contents = load_tree(plugin.files, self.blobs), load_plugin_contents(plugin, self.blobs)
        own = [part for part in contents.skills if Path(part.path).name == SKILL_FILE]
        skills = {part.names[-1]: (path / part.path).parent for part in own}
        parts = {
            "commands": len(contents.skills) > len(own),
            "agents": contents.agents,
            "hooks": contents.hook_events,
            "MCP servers": contents.servers,
        }
        notes = []
        if (path / EVALS_FOLDER).is_dir() or any((folder / EVALS_FOLDER).is_dir() for folder in skills.values()):
            notes.append(f"The evals/ of {plugin.name} is left out of the arms, since it holds answers.")
        return Treatment(
            "plugin",
            f"the plugin {plugin.name}",
            {f"{plugin.name}/{name}": entry for name, entry in tree.items()},
            add_link_targets([path]),
            skills,
            _read_plugin_servers(tree, self.blobs),
            other_parts=tuple(name for name, found in parts.items() if found),
            notes=tuple(notes),
        )


def _leave_out_env_files(treatment: Treatment) -> Treatment:
    """Drop the .env files of an author's working copy, which would otherwise be in the record."""
    found = [path for path in treatment.files if re.search(r"(^|/)\.env(\.local)?$", path)]
    if not found:
        return treatment
    kept = replace(treatment, files={path: entry for path, entry in treatment.files.items() if path not in found})
    return kept.with_note(f"Left out, as it may hold secrets: {join_names(found)}. Pass variables with the key `env`.")


def _read_plugin_servers(plugin: Tree, blobs: BlobStore) -> dict[str, Any]:
    """Return the servers in a plugin's .mcp.json and manifest, whose hosts and variables the arms need."""
    documents = {
        name: parse_json(blobs.read(plugin[name].blob), name) for name in (".mcp.json", MANIFEST_FILE) if name in plugin
    }
    declared = as_dict(as_dict(documents.get(MANIFEST_FILE)).get("mcpServers"))
    return find_mcp_servers(documents.get(".mcp.json"), ".mcp.json") | find_mcp_servers(declared, MANIFEST_FILE)


def _has_plugin_parts(folder: Path) -> bool:
    """Return whether a folder is laid out as a plugin, which needs no manifest."""
    return any(any(folder.glob(pattern)) for pattern in ("commands/*.md", "agents/*.md", "hooks/hooks.json"))


def _name_skill_folders(sources: InputReader) -> dict[Path, str]:
    """Map the folder of each skill that `sources` has read to the skill's name."""
    found = {}
    # Each folder that was read is the one that was named, or one that a link in it leads to.
    for name, stored in sources.inputs.items():
        for inner in find_skill_folders(load_tree(stored, sources.blobs)) if name.endswith("/") else ():
            folder = sources.root / name / inner
            found[folder] = skill_name(_read_skill_text(folder), folder.name)
    return found


def _read_skill_text(folder: Path) -> str:
    return try_decode_text_file((folder / SKILL_FILE).read_bytes()) or ""


def _find_shared_folders(skill: Path) -> Iterator[Path]:
    """Yield the folders beside one skill that its SKILL.md names as `../NAME/`, and that are no skills themselves."""
    real = skill.resolve()
    if (real / ".git").exists():  # its neighbours are other projects
        return
    is_in_project = find_project_folder(real) != real
    for name in sorted(set(re.findall(r"(?<!\.\./)\.\./([\w-]+)/", _read_skill_text(skill), re.ASCII))):
        folder = real.parent / name
        is_shared = name.startswith("_") or (is_in_project and real.parent.name == "skills")
        is_plain = folder.is_dir() and not folder.is_symlink() and not any(folder.rglob(SKILL_FILE))
        if is_shared and is_plain and name.lstrip("_") != EVALS_FOLDER and not name.endswith("-workspace"):
            yield folder


def _list_plugins(folder: Path) -> list[str]:
    manifests = (found for depth in ("*", "*/*") for found in folder.glob(f"{depth}/{MANIFEST_FILE}"))
    return sorted(manifest.parent.parent.relative_to(folder).as_posix() for manifest in manifests)


def _describe_other_parts(folder: Path) -> Iterator[str]:
    """Yield notes on what a folder of skills holds beside them, since that is not tested."""
    if (folder / SKILL_FILE).exists():
        return
    if plugins := _list_plugins(folder):
        yield (
            f"Only the skills are taken from {format_count(len(plugins), 'plugin')} there. To test one whole, name its "
            f"folder, such as {plugins[0]}."
        )
    if parts := [
        part for part in _OTHER_PARTS if (folder / part).exists() and not any(folder.glob(f"{part}/**/{SKILL_FILE}"))
    ]:
        yield f"Only the skills are taken from {folder.name}, and not its {join_names(parts, 7)}."


def _suggest_part(folder: Path) -> str:
    if plugins := _list_plugins(folder):
        return f"Name one of its plugins: {join_names(plugins)}."
    if misspelt := [name for name in os.listdir(folder) if name.lower() == SKILL_FILE.lower()]:
        return f"Agents do not take {misspelt[0]} for one. Rename it."
    if (folder / "rules").is_dir():
        return f"To test its rules, name {folder / 'rules'}."
    return f"Name {_KINDS}."
