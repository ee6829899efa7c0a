"""Reads a task's folder.

Reads the keys that say what a task runs in.
"""

import codecs
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from fairtrial.config.names import check_env, check_name, check_simple_name
from fairtrial.config.schema import TaskFile, TomlTable
from fairtrial.config.sources import InputReader, image_from_dockerfile
from fairtrial.config.toml_file import parse_toml
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.metrics import is_built_in
from fairtrial.core.scratch import scratch_folder
from fairtrial.core.text import decode_text_file, format_count
from fairtrial.harbor.load import format_exclusion_hint, is_harbor_task, load_harbor_task
from fairtrial.model.experiment import Environment, ImageSource, Reference, Suite, Task
from fairtrial.trees import git, tree
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.scan import read_folder


def load_tasks(folders: Sequence[Path], defaults: TaskFile, reader: InputReader, *, judged: bool) -> tuple[Task, ...]:
    """A public set has many Harbor tasks that must be refused, so all are named at once."""
    tasks, refused = [], {}
    for folder in folders:
        try:
            tasks.append(load_task(folder, defaults, reader, judged=judged))
        except BadInput as error:
            if not is_harbor_task(folder):
                raise
            refused[reader.relative_name(folder)] = str(error).replace("\n", "\n    ")
    if refused:
        lines = "".join(f"  {why}\n" for why in refused.values())
        raise BadInput(
            f"Cannot use {format_count(len(refused), 'Harbor task')}:\n{lines}{format_exclusion_hint(list(refused))}"
        )
    return tuple(tasks)


def load_task(folder: Path, defaults: TaskFile, reader: InputReader, *, judged: bool = False) -> Task:
    if is_harbor_task(folder):
        try:
            return load_harbor_task(folder, reader)
        except BadInput as error:
            raise BadInput(f"{reader.relative_name(folder)}: {error}") from None
    name = reader.relative_name(folder / "task.toml")
    own = TaskFile()
    if (folder / "task.toml").exists():
        own = parse_toml(reader.read_file(folder / "task.toml", limits.CONFIG_BYTES), name, TaskFile)
    keys = apply_task_defaults(defaults, own)
    instruction = folder / "instruction.md"
    text = decode_text_file(reader.read_file(instruction, limits.INSTRUCTION_BYTES), reader.relative_name(instruction))
    if not text.strip():
        raise BadInput(f"{reader.relative_name(instruction)} is empty. Write what the agent is asked to do.")
    repo = _load_repo(folder, own, defaults, reader)
    suite = _load_suite(folder, keys, reader)
    return Task(
        name=check_name(folder.name, reader.relative_name(folder)),
        folder=reader.relative_name(folder),
        instruction=reader.blobs.put(text.encode()),
        repo=repo,
        env=check_env(keys.env, f"{name}: env", allow_operator=False),
        suite=suite,
        references=_load_references(folder, keys, repo, reader) if suite or judged else (),
        environment=resolve_environment(keys, load_image(folder, own, defaults, reader), name),
    )


def apply_task_defaults(defaults: Any, own: Any) -> Any:
    """A task's own keys over the shared ones. Tables merge key by key, but `layers` and `repo` go whole."""
    merged = own.explicit_values()
    for name, value in merged.items():
        if name == "env":
            merged[name] = defaults.env | value
        elif isinstance(value, TomlTable) and name != "repo":
            merged[name] = apply_task_defaults(getattr(defaults, name), value)
    return defaults.model_copy(update=merged)


def _load_repo(folder: Path, own: TaskFile, defaults: TaskFile, reader: InputReader) -> str:
    where = f"{reader.relative_name(folder / 'task.toml')}: repo"
    has_folder = (folder / "repo").exists()
    if own.repo is not None:
        if has_folder and own.repo not in ("repo", "repo/"):
            raise BadInput(f"{where} is given, and there is a repo/ folder too. Keep one.")
        return reader.store_folder(own.repo, folder, where)
    if has_folder:
        return reader.store_folder("repo", folder, where)
    if defaults.repo is not None:
        return reader.store_folder(defaults.repo, reader.root, "experiment.toml: task_defaults.repo")
    return tree.store_tree({}, reader.blobs)


def _load_suite(folder: Path, keys: TaskFile, reader: InputReader) -> Suite | None:
    where = reader.relative_name(folder / "task.toml")
    tests = reader.store_folder("tests", folder, where) if (folder / "tests").exists() else None
    if tests is None and keys.suite.command is None:
        return None
    for layer in keys.layers:
        if is_built_in(check_simple_name(layer, f"{where}: layers")):
            raise BadInput(f"{where}: layers.{layer} has the name of a built-in metric. Rename the layer.")
    layers = {layer: tuple(patterns) for layer, patterns in keys.layers.items()}
    return Suite(tests=tests, layers=layers, **keys.suite.model_dump())


def _load_references(folder: Path, keys: TaskFile, repo: str, reader: InputReader) -> tuple[Reference, ...]:
    where = f"{reader.relative_name(folder / 'task.toml')}: references"
    found: dict[str, Path] = {}
    for path in sorted((folder / "references").glob("[!.]*")):
        if path.is_dir() or path.suffix == ".patch":
            name = check_name(path.name if path.is_dir() else path.stem, reader.relative_name(path))
            if found.setdefault(name, path) != path:
                raise BadInput(f"{reader.relative_name(path)} and the folder {name}/ are the same reference. Keep one.")
    correct, naive = keys.references.correct, keys.references.naive
    for name in [*(correct or ()), *(naive or ())]:
        if name not in found:
            raise BadInput(f"{where} names '{name}', which is not in references/. {suggest_spelling(name, found)}")
    if naive is None:
        naive = [name for name in found if name.startswith("naive") and name not in (correct or ())]
    if correct is None:
        correct = [name for name in found if name not in naive]
    for name in found:
        if (name in correct) == (name in naive):
            raise BadInput(f"{where}: list '{name}' as either correct or naive, or remove it from references/.")
    if not correct:
        raise BadInput(
            f"{reader.relative_name(folder)} has no correct reference, so its suite or the judge cannot be calibrated. "
            "Put a solution in references/careful/ or references/careful.patch."
        )
    start = tree.load_tree(repo, reader.blobs)
    kinds: list[tuple[Literal["correct", "naive"], list[str]]] = [("correct", correct), ("naive", naive)]
    return tuple(
        Reference(name=name, kind=kind, changes=_load_reference_changes(found[name], start, reader))
        for kind, names in kinds
        for name in dict.fromkeys(names)
    )


def _load_reference_changes(path: Path, start: tree.Tree, reader: InputReader) -> str:
    if path.is_dir():
        laid = tree.load_tree(reader.store_folder(path.name, path.parent, reader.relative_name(path)), reader.blobs)
        return tree.store_tree(tree.diff_trees(start, tree.apply_changes(start, laid)), reader.blobs)
    patch = reader.read_file(path, limits.DELIVERED_BYTES).removeprefix(codecs.BOM_UTF8)
    with scratch_folder() as work:
        copy = checkout_tree(start, work / "tree", reader.blobs)
        _apply_patch(copy, patch, reader.relative_name(path))
        patched = read_folder(copy, reader.blobs, keep=tree.implied_folders(start) | start.keys())
        return tree.store_tree(tree.diff_trees(start, patched), reader.blobs)


def _apply_patch(folder: Path, patch: bytes, name: str) -> None:
    # An editor that saved the patch with CRLF has changed every line of it, headers included.
    if patch.count(b"\r\n") == patch.count(b"\n"):
        patch = patch.replace(b"\r\n", b"\n")
    try:
        git.apply_patch(folder, patch if patch.endswith(b"\n") else patch + b"\n")
    except git.GitFailed as error:
        raise BadInput(
            f"{name} does not apply to the starting tree ({error}). Make it again with git diff --binary."
        ) from None


def resolve_environment(keys: TaskFile, image: ImageSource | None, where: str) -> Environment:
    if keys.setup_files is not None and keys.setup is None:
        raise BadInput(f"{where}: setup_files says what setup may see, and there is no setup. Add it.")
    names = {"setup", "setup_files", "programs", "start", "cpus", "memory", "disk", "processes"}
    return Environment(image=image, **keys.model_dump(include=names))


def load_image(folder: Path, own: TaskFile, defaults: TaskFile, reader: InputReader) -> ImageSource | None:
    keys, base, where = own, folder, reader.relative_name(folder / "task.toml")
    if not (own.image or own.dockerfile):
        keys, base, where = defaults, reader.root, "experiment.toml: task_defaults"
    if keys.image and keys.dockerfile:
        raise BadInput(f"{where} has both image and dockerfile. Keep one.")
    if keys.dockerfile is None:
        return ImageSource(name=keys.image) if keys.image else None
    path = Path(os.path.abspath(base / os.path.expanduser(keys.dockerfile)))
    if not path.is_file():
        raise BadInput(f"{where}: dockerfile names {reader.relative_name(path)}, which is not a file. Fix the path.")
    if path.parent in (folder, reader.root) or any(path.is_relative_to(folder / n) for n in ("tests", "references")):
        raise BadInput(
            f"{where}: the folder of {reader.relative_name(path)} would go into the image, and hidden tests with it. "
            "Move the file to a folder of its own, such as environment/."
        )
    return image_from_dockerfile(
        reader.store_folder(reader.relative_name(path.parent), reader.root, f"{where}: dockerfile"),
        path.name,
        reader,
    )
