"""Reads a task's folder."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest
from fairtrial.core.metrics import is_built_in
from fairtrial.core.scratch import scratch
from fairtrial.core.text import count, decode
from fairtrial.design.environment import environment_of, read_image
from fairtrial.design.harbor import how_to_leave_out, is_harbor, load_harbor_task
from fairtrial.design.model import Reference, Suite, Task
from fairtrial.design.names import check_name, check_word
from fairtrial.design.schema import Keys, TaskFile
from fairtrial.design.sources import Sources
from fairtrial.design.toml_file import parse_keys
from fairtrial.design.variables import check_env
from fairtrial.trees import git
from fairtrial.trees import tree as trees
from fairtrial.trees.build import build
from fairtrial.trees.scan import read_folder


def load_tasks(folders: Sequence[Path], defaults: TaskFile, sources: Sources, *, judged: bool) -> tuple[Task, ...]:
    """A public set has many Harbor tasks that must be refused, so all are named at once."""
    tasks, refused = [], {}
    for folder in folders:
        try:
            tasks.append(load_task(folder, defaults, sources, judged=judged))
        except BadInput as error:
            if not is_harbor(folder):
                raise
            refused[sources.name(folder)] = str(error).replace("\n", "\n    ")
    if refused:
        lines = "".join(f"  {why}\n" for why in refused.values())
        raise BadInput(f"Cannot use {count(len(refused), 'Harbor task')}:\n{lines}{how_to_leave_out(list(refused))}")
    return tuple(tasks)


def load_task(folder: Path, defaults: TaskFile, sources: Sources, *, judged: bool = False) -> Task:
    if is_harbor(folder):
        try:
            return load_harbor_task(folder, sources)
        except BadInput as error:
            raise BadInput(f"{sources.name(folder)}: {error}") from None
    name = sources.name(folder / "task.toml")
    own = TaskFile()
    if (folder / "task.toml").exists():
        own = parse_keys(sources.file(folder / "task.toml", limits.CONFIG_BYTES), name, TaskFile)
    keys = over_defaults(defaults, own)
    instruction = folder / "instruction.md"
    text = decode(sources.file(instruction, limits.INSTRUCTION_BYTES), sources.name(instruction))
    if not text.strip():
        raise BadInput(f"{sources.name(instruction)} is empty. Write what the agent is asked to do.")
    repo = _repo(folder, own, defaults, sources)
    suite = _suite(folder, keys, sources)
    return Task(
        name=check_name(folder.name, sources.name(folder)),
        folder=sources.name(folder),
        instruction=sources.blobs.put(text.encode()),
        repo=repo,
        env=check_env(keys.env, f"{name}: env", allow_operator=False),
        suite=suite,
        references=_references(folder, keys, repo, sources) if suite or judged else (),
        environment=environment_of(keys, read_image(folder, own, defaults, sources), name),
    )


def over_defaults(defaults: Any, own: Any) -> Any:
    """A task's own keys over the shared ones. Tables merge key by key, but `layers` and `repo` go whole."""
    merged = own.given()
    for name, value in merged.items():
        if name == "env":
            merged[name] = defaults.env | value
        elif isinstance(value, Keys) and name != "repo":
            merged[name] = over_defaults(getattr(defaults, name), value)
    return defaults.model_copy(update=merged)


def _repo(folder: Path, own: TaskFile, defaults: TaskFile, sources: Sources) -> str:
    where = f"{sources.name(folder / 'task.toml')}: repo"
    has_folder = (folder / "repo").exists()
    if own.repo is not None:
        if has_folder and own.repo not in ("repo", "repo/"):
            raise BadInput(f"{where} is given, and there is a repo/ folder too. Keep one.")
        return sources.folder(own.repo, folder, where)
    if has_folder:
        return sources.folder("repo", folder, where)
    if defaults.repo is not None:
        return sources.folder(defaults.repo, sources.root, "experiment.toml: task_defaults.repo")
    return trees.store({}, sources.blobs)


def _suite(folder: Path, keys: TaskFile, sources: Sources) -> Suite | None:
    where = sources.name(folder / "task.toml")
    tests = sources.folder("tests", folder, where) if (folder / "tests").exists() else None
    if tests is None and keys.suite.command is None:
        return None
    for layer in keys.layers:
        if is_built_in(check_word(layer, f"{where}: layers")):
            raise BadInput(f"{where}: layers.{layer} has the name of a built-in metric. Rename the layer.")
    layers = {layer: tuple(patterns) for layer, patterns in keys.layers.items()}
    return Suite(tests=tests, layers=layers, **keys.suite.model_dump())


def _references(folder: Path, keys: TaskFile, repo: str, sources: Sources) -> tuple[Reference, ...]:
    where = f"{sources.name(folder / 'task.toml')}: references"
    found: dict[str, Path] = {}
    for path in sorted((folder / "references").glob("[!.]*")):
        if path.is_dir() or path.suffix == ".patch":
            name = check_name(path.name if path.is_dir() else path.stem, sources.name(path))
            if found.setdefault(name, path) != path:
                raise BadInput(f"{sources.name(path)} and the folder {name}/ are the same reference. Keep one.")
    correct, naive = keys.references.correct, keys.references.naive
    for name in [*(correct or ()), *(naive or ())]:
        if name not in found:
            raise BadInput(f"{where} names '{name}', which is not in references/. {suggest(name, found)}")
    if naive is None:
        naive = [name for name in found if name.startswith("naive") and name not in (correct or ())]
    if correct is None:
        correct = [name for name in found if name not in naive]
    for name in found:
        if (name in correct) == (name in naive):
            raise BadInput(f"{where}: list '{name}' as either correct or naive, or remove it from references/.")
    if not correct:
        raise BadInput(
            f"{sources.name(folder)} has no correct reference, so its suite or the judge cannot be calibrated. "
            "Put a solution in references/careful/ or references/careful.patch."
        )
    start = trees.load(repo, sources.blobs)
    kinds: list[tuple[Literal["correct", "naive"], list[str]]] = [("correct", correct), ("naive", naive)]
    return tuple(
        Reference(name=name, kind=kind, changes=_changes(found[name], start, sources))
        for kind, names in kinds
        for name in dict.fromkeys(names)
    )


def _changes(path: Path, start: trees.Tree, sources: Sources) -> str:
    if path.is_dir():
        laid = trees.load(sources.folder(path.name, path.parent, sources.name(path)), sources.blobs)
        return trees.store(trees.difference(start, trees.apply(start, laid)), sources.blobs)
    patch = sources.file(path, limits.DELIVERED_BYTES).removeprefix(codecs.BOM_UTF8)
    with scratch() as work:
        copy = build(start, work / "tree", sources.blobs)
        _apply_patch(copy, patch, sources.name(path))
        patched = read_folder(copy, sources.blobs, keep=trees.folders(start) | start.keys())
        return trees.store(trees.difference(start, patched), sources.blobs)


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
