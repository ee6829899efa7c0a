"""Reads an instruction file or a folder of rules as a treatment, with the files that it imports."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from fairtrial.config.skills import EVALS_FOLDER, SKILL_FILE
from fairtrial.core.errors import BadInput
from fairtrial.core.front_matter import front_matter_value, split_front_matter
from fairtrial.core.text import join_names
from fairtrial.scaffold.compare.imports import GuidanceFiles, find_project_folder, is_in_project
from fairtrial.scaffold.compare.treatment import RULES_FOLDER, Treatment, add_link_targets
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry

_MAX_RULE_FILES = 1000


def read_instruction_file(path: Path, flag: str, blobs: BlobStore, *, guidance_only: bool) -> Treatment:
    """Read an instruction file, which the option `flag` names. For `guidance_only`, see `GuidanceFiles`."""
    # A link may lead to another project, which then holds the imports.
    top = path.parent if is_in_project(path, find_project_folder(path.parent)) else path.resolve().parent
    reader = GuidanceFiles({path.name: path}, top, find_project_folder(top), guidance_only=guidance_only)
    inlined = reader.inline_imports()
    if not inlined[path.name].strip():
        raise BadInput(f"{flag}: {path} is empty, so there is nothing to test.")
    return Treatment(
        "instructions",
        path.name,
        _store_texts(reader.copy_imports(), blobs),
        add_link_targets([path, *reader.imported]),
        notes=tuple(reader.describe_left_out(path.name)),
        inlined=_store_texts(inlined, blobs),
        as_one_file=_store_text(inlined[path.name], blobs),
    )


def is_rules_folder(folder: Path) -> bool:
    """Return whether a folder that holds no skill is one of rules: it is named so, or holds only Markdown files."""
    files = _list_files(folder)
    names = [path.name.lower() for path in files]
    is_markdown = [name.endswith(".md") for name in names]
    if SKILL_FILE.lower() in names or not any(name.endswith(".md") and name != "readme.md" for name in names):
        return False
    is_other_kind = not {"commands", "agents", ".claude"}.isdisjoint({folder.name, *(p.parent.name for p in files)})
    return "rule" in folder.name.lower() or (all(is_markdown) and not is_other_kind)


def read_rules_folder(folder: Path, flag: str, blobs: BlobStore, *, guidance_only: bool) -> Treatment:
    """Read the Markdown files in a folder, at any depth, as Claude Code's rules."""
    top = folder.parent.parent if folder.parent.name == ".claude" else folder.parent
    project = find_project_folder(folder)
    found = {path.relative_to(folder).as_posix(): path for path in _list_files(folder)}
    if len(found) > _MAX_RULE_FILES:
        raise BadInput(f"{flag}: {folder} holds more than {_MAX_RULE_FILES:,} files. Name a smaller folder.")
    kept = {n: p for n, p in found.items() if p.suffix == ".md" and os.path.isfile(p) and is_in_project(p, project)}
    rules = {f"{RULES_FOLDER}/{name}": path for name, path in kept.items()}
    reader = GuidanceFiles(rules, top, project, guidance_only=guidance_only)
    inlined = reader.inline_imports()
    if not any(text.strip() for text in inlined.values()):
        raise BadInput(f"{flag}: {folder} holds no rule with any text of its own project, so there is nothing to test.")
    label = f"the rules in {folder.relative_to(top).as_posix()}"
    treatment = Treatment(
        "rules",
        label,
        _store_texts(reader.copy_imports(), blobs),
        add_link_targets([folder, *kept.values(), *reader.imported]),
        notes=tuple(reader.describe_left_out(label)),
        inlined=_store_texts(inlined, blobs),
        as_one_file=_store_text("\n".join(map(_state_rule_scope, inlined.values())), blobs),
    )
    if others := [name for name, path in found.items() if name not in kept and path not in reader.imported]:
        return treatment.with_note(f"Left out, as not .md files of this project: {join_names(others)}.")
    return treatment


def _list_files(folder: Path) -> list[Path]:
    """List a folder's files at any depth, less hidden ones and its evals/. It stops once there are too many."""
    found: list[Path] = []
    project, visited = find_project_folder(folder), set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if len(found) > _MAX_RULE_FILES:
            break
        if not real.is_relative_to(project):
            found.append(Path(parent))  # so that it is named as left out
        if real in visited or not real.is_relative_to(project):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != EVALS_FOLDER)
        found += (Path(parent, name) for name in sorted(names) if name[0] != ".")
    return found


def _state_rule_scope(text: str) -> str:
    """Return a rule with a sentence in place of its front matter, for an agent that cannot load it by path."""
    front, body = split_front_matter(text)
    listed = front_matter_value(re.sub(r"(?m)^-", " -", front), "paths")
    globs = [glob for line in listed.split("\n") if (glob := line.strip(" -[]\"'"))]
    scope = f"The next rule is only for files that match {', '.join(globs)}.\n\n" if globs else ""
    return scope + body.strip("\n") + "\n"


def _store_text(text: str, blobs: BlobStore) -> TreeEntry:
    return TreeEntry("file", blobs.put(text.encode()))


def _store_texts(texts: Mapping[str, str], blobs: BlobStore) -> Tree:
    return {path: _store_text(text, blobs) for path, text in texts.items()}
