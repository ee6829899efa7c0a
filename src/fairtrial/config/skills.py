"""Finds the skills in the folders that an arm names, and decides which of their files an agent gets.

Skills are installed side by side in the agent's home, each under the `name` in its SKILL.md. A skill that lies under
evals/ or NAME-workspace/ is taken for a test's copy, and is left out. A folder beside a skill is installed only if its
name starts with `_`, or if the SKILL.md refers to it as `../NAME/`.

Symbolic links are handled as follows:
- A link to a skill is followed, and a link that stays inside a skill is kept.
- A link out of a skill is replaced by a copy. It must lead into the experiment's folder, the skill's repository or the
  folder that holds the skill. A linked file may have up to 4 MB.
- A link is refused if it dangles, loops, or leads to a task, the record or a hidden file such as .env.
- In a folder that is taken from git, a link is followed only within that folder.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from fairtrial.config.inputs import InputReader
from fairtrial.config.schema import FolderKey, GitFolder, check_simple_name
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import find_repository_root
from fairtrial.trees.tree import Tree, TreeEntry, implied_folders, load_tree, parent_paths, read_entry_text, store_tree

SKILL_FILE = "SKILL.md"
EVALS_FOLDER = "evals"
_DECLARED_NAME = re.compile(r"---\n(?:(?!---).*\n)*?name:\s*[\"']?([\w-]+)[\"']?\s*\n", re.ASCII)
_SIBLING_REFERENCE = re.compile(r"\.\./([\w-]+)/")
_MAX_NESTED_LINKS = 4


class NoSkillFound(BadInput):
    """Raised when a folder that was named as holding skills holds none."""


def read_skills(
    folders: Sequence[FolderKey], reader: InputReader, where: str, *, top_only: bool = False
) -> dict[str, str]:
    """Map each folder that goes in the agent's skills folder to its stored tree.

    Those are the skills, at any depth and behind links, and the folders that they share, which have no SKILL.md.
    `top_only` reads a folder as the first release did: it follows no link, and takes only the skills at the top.
    """
    installed: dict[str, str] = {}
    for folder in folders:
        tree = load_tree(reader.store_folder(folder, reader.root, where), reader.blobs)
        path = folder_label(folder)
        if top_only:
            locations = [location for location in find_skill_folders(tree) if "/" not in location]
        else:
            tree = _LinkResolver(folder, tree, reader, where).resolve_links(tree)
            locations = find_skill_folders(tree)
            _check_skill_file_spelling(tree, locations, f"{where}: {path}")
        if not locations:
            raise NoSkillFound(f"{where}: {path} holds no {SKILL_FILE}. Name a skill's folder, or a folder of skills.")
        found = []
        for location in locations:
            files = _subtree(location, tree)
            data = reader.blobs.read(files[SKILL_FILE].blob)
            text = decode_text_file(data, posixpath.join(path, location, SKILL_FILE))
            found.append((check_simple_name(skill_name(text, PurePosixPath(location or path).name), where), files))
        if not top_only:
            for location in _find_shared_folders(locations, tree, reader.blobs):
                found.append((posixpath.basename(location), _subtree(location, tree)))
        for name, files in found:
            stored = store_tree(files, reader.blobs)
            if installed.setdefault(name, stored) != stored:
                what = "skills" if SKILL_FILE in files else "shared folders"
                raise BadInput(
                    f"{where}: two different {what} are named '{name}', one of them in {path}. "
                    "Rename one, or name only the folders that you want."
                )
    return installed


def read_installed_folder(folder: FolderKey, reader: InputReader, where: str) -> Tree:
    """Read a folder that is installed whole, and replace each link that leaves it with what it leads to."""
    files = without_evals(load_tree(reader.store_folder(folder, reader.root, where), reader.blobs))
    return _LinkResolver(folder, files, reader, where).resolve_links(files, is_installed=True)


def folder_label(folder: FolderKey) -> str:
    """Return the path by which messages name a folder."""
    return (folder.path or folder.git) if isinstance(folder, GitFolder) else folder


def skill_name(text: str, folder_name: str) -> str:
    """Return the name that a SKILL.md declares, by which agents know it, or else its folder's name."""
    declared = _DECLARED_NAME.match(text)
    return declared[1] if declared else folder_name


def find_skill_folders(tree: Tree) -> list[str]:
    """List the folders of `tree` that are skills, "" being the root. A SKILL.md inside a skill is one of its files."""
    if SKILL_FILE in tree:
        return [""]
    skill_dirs = {posixpath.dirname(path) for path in tree if posixpath.basename(path) == SKILL_FILE}
    nested = {path for path in skill_dirs if any(p in skill_dirs or _holds_test_runs(p) for p in parent_paths(path))}
    return sorted(skill_dirs - nested)


def without_evals(skill: Tree) -> Tree:
    """Drop the evals/ of a skill or a plugin, which holds answers, and the evals and test runs of inner skills."""
    skill_dirs = {"", *(posixpath.dirname(path) for path in skill if posixpath.basename(path) == SKILL_FILE)}
    test_runs = {f"{folder}-workspace" for folder in skill_dirs if folder} - skill_dirs
    folders = {*(posixpath.join(folder, EVALS_FOLDER) for folder in skill_dirs), *test_runs}
    dropped = tuple(f"{folder}/" for folder in folders)
    return {path: entry for path, entry in skill.items() if not f"{path}/".startswith(dropped)}


def _subtree(folder: str, tree: Tree) -> Tree:
    prefix = posixpath.join(folder, "")
    return {path.removeprefix(prefix): entry for path, entry in tree.items() if path.startswith(prefix)}


def _check_skill_file_spelling(tree: Tree, skills: list[str], where: str) -> None:
    """Raise BadInput for a skill.md in the wrong letter case, which a Mac finds and the sandbox does not."""
    for path in tree:
        name = posixpath.basename(path)
        # One that lies deeper is as likely to be a page of documentation.
        is_misspelt = name != SKILL_FILE and name.lower() == SKILL_FILE.lower() and path.count("/") == 1
        if is_misspelt and {"", posixpath.dirname(path)}.isdisjoint(skills):
            raise BadInput(f"{where} holds {path}, which agents do not take for a skill. Rename it {SKILL_FILE}.")


def _holds_test_runs(folder: str) -> bool:
    """Tell whether a folder is for testing a skill. Such a folder holds answers, and copies of older versions."""
    name = posixpath.basename(folder)
    return name == EVALS_FOLDER or name.endswith("-workspace")


def _find_shared_folders(skills: list[str], tree: Tree, blobs: BlobStore) -> Iterator[str]:
    """Yield the folders beside a skill that start with `_`, or that its SKILL.md refers to as `../NAME/`."""
    others = implied_folders(tree) - implied_folders(f"{skill}/{SKILL_FILE}" for skill in skills)
    for skill in filter(None, skills):
        named = _SIBLING_REFERENCE.findall(read_entry_text(tree[f"{skill}/{SKILL_FILE}"], blobs) or "")
        for folder in sorted(others):
            parent, name = posixpath.split(folder)
            is_wanted = name in named or re.fullmatch(r"_[\w-]+", name, re.ASCII)
            if parent == posixpath.dirname(skill) and is_wanted and not _holds_test_runs(name.lstrip("_")):
                yield folder


class _LinkResolver:
    """Replaces the links in a folder of skills with what they lead to, since they would dangle once installed."""

    def __init__(self, folder: FolderKey, tree: Tree, reader: InputReader, where: str) -> None:
        self._tree, self._reader, self._where = tree, reader, where
        # A commit's links can be followed only within the part of it that was exported.
        self._on_disk = None if isinstance(folder, GitFolder) else reader.root / os.path.expanduser(folder)
        self._label = folder_label(folder)

    def resolve_links(self, tree: Tree, at: str = "", depth: int = 0, *, is_installed: bool = False) -> Tree:
        """Return `tree`, which lies at `at` in the named folder, with its links followed."""
        skills, result = [""] if is_installed else find_skill_folders(tree), dict(tree)
        wanted = {*skills, *(() if is_installed else _find_shared_folders(skills, tree, self._reader.blobs))}
        for path in [path for path, entry in tree.items() if entry.kind == "link"]:
            link = posixpath.join(at, path)
            target = self._link_target(path, tree[path])
            owner = next((folder for folder in (*parent_paths(path), "") if folder in wanted), None)
            if owner is None:
                if not self._leads_to_skills(link, posixpath.join(at, target)):
                    continue
            elif not self._must_follow(path, tree[path], owner):
                continue
            if depth == _MAX_NESTED_LINKS:
                raise self._link_error(link, f"is behind {_MAX_NESTED_LINKS} other links, or in a loop")
            found = self._read_target(link, tree[path])
            del result[path]
            if isinstance(found, TreeEntry):
                result[path] = found
            else:
                is_part = owner is not None or posixpath.basename(path).startswith("_")
                inner = self.resolve_links(found, link, depth + 1, is_installed=is_part)
                result |= {f"{path}/{name}": entry for name, entry in inner.items()}
        return result

    def _link_target(self, path: str, link: TreeEntry) -> str:
        text = os.fsdecode(self._reader.blobs.read(link.blob))
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), text))

    def _must_follow(self, path: str, link: TreeEntry, owner: str) -> bool:
        """Tell whether to replace a link in a skill: it leaves the skill, or is SKILL.md, which some agents skip."""
        prefix = posixpath.join(owner, "")
        if f"{path}/".startswith(f"{prefix}{EVALS_FOLDER}/"):
            return False
        # Measured from the skill's own root, since the skill may be installed under another name.
        inner = self._link_target(path.removeprefix(prefix), link)
        return path == prefix + SKILL_FILE or not (inner == "." or tree.is_safe_relative_path(inner))

    def _leads_to_skills(self, link: str, target: str) -> bool:
        """Tell whether a link that is in no skill is worth following. One that dangles may have been a skill."""
        if any(map(_holds_test_runs, parent_paths(link))) or posixpath.basename(link) == EVALS_FOLDER:
            return False
        if self._on_disk is None:
            return not tree.is_safe_relative_path(posixpath.normpath(target)) and not PurePosixPath(link).suffix
        location = self._on_disk / link
        if not os.path.exists(location):
            return not location.suffix
        return location.is_dir() and (
            location.name.startswith("_") or (location / SKILL_FILE).exists() or any(location.glob(f"*/{SKILL_FILE}"))
        )

    def _read_target(self, link: str, entry: TreeEntry) -> TreeEntry | Tree:
        if self._on_disk is None:
            target = self._link_target(link, entry)
            found = self._tree.get(target)
            if found and found.kind in ("file", "exec"):
                return found
            if files := _subtree(target, self._tree):
                return files
            raise self._link_error(link, "leads out of the folder that is taken from git")
        location = self._on_disk / link
        real = Path(os.path.realpath(location))
        if not os.path.exists(location):
            raise self._link_error(link, f"leads to {real}, which does not exist")
        if location.parent.resolve().is_relative_to(real):
            raise self._link_error(link, "leads to a folder that holds it")
        if not self._may_read(location, real):
            raise self._link_error(link, f"leads to {real}, which is not part of a skill's own project")
        if real.is_dir():
            name = self._reader.relative_name(location)
            return load_tree(self._reader.store_folder(name, self._reader.root, self._where), self._reader.blobs)
        blob = self._reader.blobs.put(self._reader.read_file(location, limits.CONFIG_BYTES))
        return TreeEntry("exec" if os.access(real, os.X_OK) else "file", blob)

    def _may_read(self, location: Path, real: Path) -> bool:
        """Tell whether a link's target may be shown to the agent and recorded. The skill may be a stranger's."""
        assert self._on_disk
        named, root = self._on_disk.resolve(), self._reader.root.resolve()
        if ".git" in real.parts or real == Path.home():
            return False
        if real.is_relative_to(named):
            return True
        if real.name.startswith("."):  # such as .env
            return False
        if any(real.is_relative_to(path) for path in self._reader.private_paths if path != self._reader.root):
            return False
        if (real / SKILL_FILE).is_file() or any(real.glob(f"*/{SKILL_FILE}")):
            return True
        link_dir = location.parent.resolve()
        skill = next((folder for folder in (link_dir, *link_dir.parents) if (folder / SKILL_FILE).exists()), link_dir)
        # In the home folder, a skill's neighbours are the user's private files.
        projects = {root, skill.parent, find_repository_root(link_dir) or root} - {Path.home(), *Path.home().parents}
        return any(real.is_relative_to(project) for project in projects)

    def _link_error(self, link: str, problem: str) -> BadInput:
        return BadInput(
            f"{self._where}: the link {posixpath.join(self._label, link)} {problem}. "
            "Put a copy of what it stands for in its place, or delete it."
        )
