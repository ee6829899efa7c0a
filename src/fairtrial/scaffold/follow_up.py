"""`init --from`: creates a follow-up experiment by copying an earlier one out of its record."""

import glob
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from fairtrial.analysis.ablation import summarise_sections
from fairtrial.analysis.follow_up import size_follow_up
from fairtrial.analysis.from_record import analyse_if_finished
from fairtrial.analysis.phrases import HOW_TO_START
from fairtrial.config.arms import resolve_mount_path
from fairtrial.config.inputs import InputReader
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.schema import GitFolder
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file, format_count
from fairtrial.model.experiment import Experiment
from fairtrial.record.folder import open_frozen_record
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.tree import EMPTY_FOLDER, Tree, TreeEntry, is_safe_relative_path, load_tree, parent_paths
from fairtrial.workflows.project import ExperimentPaths, StrPath, open_project

_INPUTS_FOLDER = "inputs"
_FILE_KEYS = ("mcp", "rubric", "file")  # the keys that name a file, and not a folder


def start_follow_up(folder: Path, earlier: StrPath, record: StrPath | None) -> str:
    """Copy an earlier experiment to `folder` with a new seed and number of repeats. Return a note on its size."""
    paths = ExperimentPaths.from_folder(earlier, record)
    history = open_frozen_record(paths.record).history
    experiment, finished = history.registration.experiment, analyse_if_finished(history)
    size = chosen = None
    if finished:
        table, comparisons = finished
        size = size_follow_up(table, comparisons, summarise_sections(table))
        chosen = table.selection.chosen if table.selection else None
    seed = experiment.design.seed
    while seed == experiment.design.seed:
        seed = secrets.randbelow(2**31)
    design = {"repeats": size.repeats if size else experiment.design.repeats, "seed": seed or 0}
    with open_project(paths) as project:
        copy_experiment(experiment, paths.root, folder.expanduser().resolve(), design, project.blobs, chosen)
    if size is None and chosen:
        return f"It compares only {chosen} with the control, with the same repeats, as the earlier run is settled."
    if size is None:
        return f"It has the same size, as the earlier run is {'settled' if finished else 'unfinished'}."
    advice = size.advice.removesuffix(HOW_TO_START)
    if more := size.tasks - len(experiment.tasks):
        return f"{advice} Add {format_count(more, 'new task')} before you run it."
    return f"{advice} It has design.repeats = {size.repeats}."


def copy_experiment(
    experiment: Experiment, old: Path, new: Path, design: Mapping[str, int], blobs: BlobStore, chosen: str | None = None
) -> None:
    """Write an experiment's frozen inputs into the empty folder `new`, replacing the [design] keys in `design`.

    If a selection has `chosen` an arm, the copy has only that and the control.
    """
    if new.exists() and (not new.is_dir() or any(new.iterdir())):
        raise BadInput(f"{new} is not an empty folder. Nothing was changed: name a new one.")
    checkout_tree(_ExperimentCopier(experiment, old, new, blobs).build_tree(design, chosen), new, blobs)


class _ExperimentCopier:
    """Builds the file tree of a copied experiment, rewriting the paths in its TOML files for the new folder.

    Inputs from outside the folder are copied in too: they may have changed, and may hold the old suites.
    """

    def __init__(self, experiment: Experiment, old: Path, new: Path, blobs: BlobStore) -> None:
        self.inputs, self.old, self.new, self.blobs = experiment.inputs, old, new, blobs
        self.control, self.ablation = experiment.design.control, experiment.ablation
        self.files: dict[str, TreeEntry] = {}
        self.tasks = {
            task.folder: task.folder if is_safe_relative_path(task.folder) else f"{_INPUTS_FOLDER}/tasks/{task.name}"
            for task in experiment.tasks
        }
        self.harbor = {task.folder for task in experiment.tasks if task.harbor}
        # A file behind a link is frozen without its mode, which only the installed copy has.
        installed = [tree for arm in experiment.arms for tree in arm.installed_trees]
        self.programs = {e.blob for tree in installed for e in load_tree(tree, blobs).values() if e.kind == "exec"}

    def build_tree(self, design: Mapping[str, int], chosen: str | None) -> Tree:
        self._add_own_inputs()
        for folder, target in self.tasks.items():
            if f"{folder}/task.toml" in self.inputs and folder not in self.harbor:
                task = self._read_toml(f"{folder}/task.toml")
                self._rewrite_paths(task, "repo", folder, target)
                self._rewrite_path_in_folder(task, "dockerfile", folder, target)
                self._write_toml(f"{target}/task.toml", task)
        file = self._read_toml(EXPERIMENT_FILE)
        self._rewrite_paths(file.get("task_defaults", {}), "repo")
        self._rewrite_path_in_folder(file.get("task_defaults", {}), "dockerfile")
        self._rewrite_paths(file.get("judge", {}), "rubric")
        if self.ablation and self.ablation.skill:
            self._rewrite_path_in_folder(file["ablation"], "file")
        elif self.ablation:
            self._rewrite_paths(file["ablation"], "file")
        if chosen:
            _keep_chosen_arm(file, self.control, chosen)
        for arm in _list_arm_tables(file):
            for key in ("files", "skills", "plugins", "mcp"):
                self._rewrite_paths(arm, key)
            for container, index in _locate_values(arm, "mounts"):
                if not str(container[index]).startswith(("/", "~")):
                    container[index] = os.path.relpath(resolve_mount_path(str(container[index]), self.old), self.new)
        for container, index in reversed(_locate_values(file, "tasks")):
            if container[index].startswith("!"):  # what it left out is not copied
                del container[index]
        if not all(_is_inside_folder(str(container[index])) for container, index in _locate_values(file, "tasks")):
            file["tasks"] = [glob.escape(target) for target in self.tasks.values()]
        for key, value in design.items():
            file.setdefault("design", tomlkit.table())[key] = value
        self._write_toml(EXPERIMENT_FILE, file)
        return self.files

    def _add_own_inputs(self) -> None:
        """Add the inputs that lie in the experiment's folder or a task's, except those read from a git commit."""
        for name in self.inputs:
            if not re.search(r"@[^:]*:.*/$", name) and (target := self._find_new_path(name.rstrip("/"))):
                self._add_input(name, target)

    def _find_new_path(self, path: str) -> str | None:
        """Return the copy's path for a file in the experiment's folder or a task's, or None for one elsewhere."""
        if is_safe_relative_path(path):
            return path
        folder = next((parent for parent in parent_paths(path) if parent in self.tasks), None)
        return self.tasks[folder] + path.removeprefix(folder) if folder else None

    def _add_input(self, name: str, target: str) -> None:
        if name.endswith("/"):
            tree = load_tree(self.inputs[name], self.blobs)
            self.files |= {f"{target}/{path}": entry for path, entry in tree.items()} or {target: EMPTY_FOLDER}
            self._replace_followed_links(name, target, tree)
        else:
            blob = self.inputs[name]
            self.files.setdefault(target, TreeEntry("exec" if blob in self.programs else "file", blob))

    def _replace_followed_links(self, name: str, target: str, tree: Tree) -> None:
        """Replace the links in skills or a plugin by their targets, which are frozen under each link's own path."""
        for path in (path for path, entry in tree.items() if entry.kind == "link"):
            link = os.path.normpath(name + path)
            for followed in self.inputs.keys() & {link, f"{link}/"}:
                del self.files[f"{target}/{path}"]
                self._add_input(followed, f"{target}/{path}")

    def _rewrite_paths(self, table: Any, key: str, old_base: str = ".", new_base: str = ".") -> None:
        """Make each path in `table[key]` valid in the new folder, copying its target in where necessary."""
        for container, index in _locate_values(table, key):
            value = container[index].unwrap()
            git = GitFolder(**value) if isinstance(value, dict) else None
            path = os.path.relpath(self.old / old_base / os.path.expanduser(git.git if git else value), self.old)
            name = path if key in _FILE_KEYS else f"{path}/"  # among the inputs, a folder's name ends in "/"
            if git:
                name = f"{path}@{git.commit}:{git.path.strip('/')}/"
            if name not in self.inputs:  # a default that nothing uses
                continue
            if git and self._is_pinned_to_commit(git, old_base, name):
                container[index]["git"] = os.path.relpath(self.old / path, self.new / new_base)
                continue
            if git or not (target := self._find_new_path(path)):
                # A skill may take its name from its folder.
                last = Path(os.path.abspath(self.old / path / (git.path.strip("/") if git else ""))).name
                target = f"{_INPUTS_FOLDER}/{self.inputs[name][:12]}/{last or 'root'}"
                self._add_input(name, target)
            if git or os.path.normpath(value) != os.path.relpath(target, new_base):
                container[index] = os.path.relpath(target, new_base)

    def _rewrite_path_in_folder(self, table: Any, key: str, old_base: str = ".", new_base: str = ".") -> None:
        """Make `table[key]` valid in the new folder, where the frozen input is the folder that holds that file."""
        if key in table:
            folder, name = os.path.split(str(table[key]))
            context = tomlkit.item({"folder": folder or "."})
            self._rewrite_paths(context, "folder", old_base, new_base)
            if context["folder"] != (folder or "."):
                table[key] = f"{context['folder']}/{name}"

    def _is_pinned_to_commit(self, git: GitFolder, base: str, name: str) -> bool:
        """Return whether `git` names a commit hash that gives the registered tree, so that it need not be copied."""
        if not re.fullmatch("[0-9a-f]{7,64}", git.commit):
            return False
        try:
            return InputReader(self.old, self.blobs).store_folder(git, self.old / base, "") == self.inputs[name]
        except BadInput:
            return False

    def _read_toml(self, name: str) -> Any:
        return tomlkit.parse(decode_text_file(self.blobs.read(self.inputs[name]), name))

    def _write_toml(self, name: str, document: Any) -> None:
        self.files[name] = TreeEntry("file", self.blobs.put(tomlkit.dumps(document).encode()))


def _keep_chosen_arm(file: Any, control: str, chosen: str) -> None:
    """Turn the experiment file of a selection into that of a plain comparison of the chosen arm with the control."""
    for name in [name for name in file["arms"] if name not in (control, chosen)]:
        del file["arms"][name]
    for key in ("select", "selection_repeats"):
        file["design"].pop(key, None)


def _list_arm_tables(file: Any) -> Iterator[Any]:
    yield file.get("defaults", {})
    for group in (file.get("arms", {}), *file.get("factors", {}).values()):
        yield from group.values()


def _locate_values(table: Any, key: str) -> list[tuple[Any, Any]]:
    """Return a (container, index) pair for each value of a TOML key that holds one value or a list."""
    if key not in table:
        return []
    return [(table[key], index) for index in range(len(table[key]))] if isinstance(table[key], list) else [(table, key)]


def _is_inside_folder(pattern: str) -> bool:
    return not pattern.startswith("/") and ".." not in pattern.split("/")
