"""Loads a task: its instruction, starting tree, suite, references and environment."""

import codecs
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairtrial.config.checks import load_checks, suite_layers
from fairtrial.config.inputs import FrozenInputReader, InputReader, image_from_dockerfile
from fairtrial.config.schema import TaskFile, TomlTable, check_env, check_name, check_simple_name
from fairtrial.core import limits
from fairtrial.core.disk import scratch_folder
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.metrics import is_built_in
from fairtrial.core.text import decode_text_file, format_count
from fairtrial.harbor import load
from fairtrial.model.experiment import Environment, ImageSource, Reference, Suite, Task, TaskOrigin
from fairtrial.trees import git, tree
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.scan import read_folder

_REPLY_SUFFIX = ".reply.md"


def load_tasks(folders: Sequence[Path], defaults: TaskFile, reader: InputReader, *, judged: bool) -> tuple[Task, ...]:
    """Load every task. The Harbor tasks that cannot be used are all named in one error, as a public set has many."""
    tasks, refused = [], {}
    for folder in folders:
        try:
            tasks.append(load_task(folder, defaults, reader, judged=judged))
        except BadInput as error:
            if not load.is_harbor_task(folder):
                raise
            refused[reader.relative_name(folder)] = str(error).replace("\n", "\n    ")
    if refused:
        lines = "".join(f"  {why}\n" for why in refused.values())
        count, hint = format_count(len(refused), "Harbor task"), load.format_exclusion_hint(list(refused))
        raise BadInput(f"Cannot use {count}:\n{lines}{hint}")
    return tuple(tasks)


def load_task(folder: Path, defaults: TaskFile, reader: InputReader, *, judged: bool = False) -> Task:
    """Load and check the task in `folder`. A suite needs references, as does a task `judged` by a rubric."""
    name = reader.relative_name(folder)
    if load.is_harbor_task(folder):
        try:
            task = load.load_harbor_task(folder, reader)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None
        return _with_shared_checks(task, defaults)
    own, where = _read_task_file(folder, reader), reader.relative_name(folder / "task.toml")
    keys = _apply_defaults(defaults, own)
    repo, image = _load_repo(folder, own, defaults, reader), _load_image(folder, own, defaults, reader)
    task = _resolve_task(folder, defaults, own, repo, image, reader)
    if not reader.blobs.read(task.instruction).decode().strip():
        raise BadInput(f"{Path(name, 'instruction.md')} is empty. Write what the agent is asked to do.")
    check_name(task.name, name)
    check_env(task.env, f"{where}: env", allow_operator=False)
    if task.suite:
        for layer in task.suite.layers:
            if is_built_in(check_simple_name(layer, f"{where}: layers")):
                raise BadInput(f"{where}: layers.{layer} has the name of a built-in metric. Rename the layer.")
    elif task.checks:
        _refuse_misnamed_parts(folder, own, reader)
    if task.suite or judged or (task.checks and _find_references(folder, reader)):
        return task.replace(
            references=_load_references(folder, keys, repo, reader, required=bool(task.suite or judged))
        )
    return task


def _refuse_misnamed_parts(folder: Path, own: TaskFile, reader: InputReader) -> None:
    """Raise BadInput if a task with only checks seems to have a suite or a reference that would go unused."""
    if patterns := [each for layer in suite_layers(own.layers, has_checks=True).values() for each in layer]:
        raise BadInput(
            f"{reader.relative_name(folder / 'task.toml')}: layers names the tests {patterns[0]}, but the task has no "
            "tests/ and no suite.command, so only its checks would be scored. Add the suite, or remove the pattern."
        )
    for path in sorted((folder / "references").glob("*")):
        if path.is_file() and path.stem in ("careful", "naive") and path.suffix != ".patch":
            raise BadInput(
                f"{reader.relative_name(path)} is not read as a reference. If it is a reply, name it "
                f"{path.stem}{_REPLY_SUFFIX}. If it is a patch, name it {path.stem}.patch."
            )


def _with_shared_checks(task: Task, defaults: TaskFile) -> Task:
    """Give a Harbor task the checks of [task_defaults]. It takes none of the other keys there."""
    return task.replace(checks=load_checks(defaults, TaskFile(), defaults, "experiment.toml", has_suite=True))


def reload_task(registered: Task, defaults: TaskFile, reader: FrozenInputReader) -> Task:
    """Load a task again from its frozen inputs, less its references. A tree not from repo/ is taken as registered."""
    folder = Path(registered.folder)
    if registered.harbor:
        return _with_shared_checks(_reload_harbor_task(registered, folder, reader), defaults)
    own, repo = _read_task_file(folder, reader), registered.repo
    if reader.exists(folder, "repo/"):
        repo = reader.store_folder("repo", folder, "repo")
    keys, base = (own, folder) if own.image or own.dockerfile else (defaults, reader.root)
    image = ImageSource(name=keys.image) if keys.image else None
    if keys.dockerfile:
        image = _reload_image(keys.dockerfile, base, registered.environment.image, reader)
    return _resolve_task(folder, defaults, own, repo, image, reader).replace(name=registered.name)


def _read_task_file(folder: Path, reader: InputReader) -> TaskFile:
    return reader.read_toml(folder / "task.toml", TaskFile) if reader.exists(folder, "task.toml") else TaskFile()


def _resolve_task(
    folder: Path, defaults: TaskFile, own: TaskFile, repo: str, image: ImageSource | None, reader: InputReader
) -> Task:
    """Build a task, less its references. It reads only through `reader`, so it serves a folder and a record alike."""
    keys, where = _apply_defaults(defaults, own), reader.relative_name(folder / "task.toml")
    text = reader.read_text(folder / "instruction.md", limits.INSTRUCTION_BYTES)
    tests = reader.store_folder("tests", folder, where) if reader.exists(folder, "tests/") else None
    has_suite = tests is not None or keys.suite.command is not None
    if keys.setup_files is not None and keys.setup is None:
        raise BadInput(f"{where}: setup_files says what setup may see, and there is no setup. Add it.")
    checks = load_checks(defaults, own, keys, where, has_suite=has_suite)
    layers = suite_layers(keys.layers, has_checks=bool(checks))
    environment_keys = {"setup", "setup_files", "programs", "start", "cpus", "memory", "disk", "processes"}
    return Task(
        name=folder.name,
        folder=reader.relative_name(folder),
        instruction=reader.blobs.put(text.encode()),
        repo=repo,
        env=keys.env,
        suite=Suite(tests=tests, layers=layers, **keys.suite.model_dump()) if has_suite else None,
        checks=checks,
        origin=TaskOrigin(**own.origin.model_dump()) if own.origin else None,
        environment=Environment(image=image, **keys.model_dump(include=environment_keys)),
    )


def _reload_harbor_task(registered: Task, folder: Path, reader: FrozenInputReader) -> Task:
    """Build a Harbor task from its frozen files. What its image and its hidden test.sh gave is taken as registered."""
    keys = reader.read_toml(folder / "task.toml", load.HarborTaskFile)
    instruction = reader.read_file(folder / "instruction.md", limits.INSTRUCTION_BYTES)
    names = [name for name in load.HARBOR_TASK_FOLDERS if reader.exists(folder, f"{name}/")]
    stored = {name: reader.store_folder(name, folder, name) for name in names}
    downloads = registered.with_grading_image() != registered
    task = load.build_harbor_task(registered.name, str(folder), keys, instruction, stored, reader, downloads=downloads)
    assert task.harbor
    return load.with_starting_tree(task, registered.repo, task.harbor.workdir or registered.environment.workdir)


def _apply_defaults(defaults: Any, own: Any) -> Any:
    """Merge a task's own keys over the shared ones. Tables merge key by key, but `layers` and `repo` go whole."""
    merged = own.explicit_values()
    for name, value in merged.items():
        if name == "env":
            merged[name] = defaults.env | value
        elif isinstance(value, TomlTable) and name not in ("repo", "origin"):
            merged[name] = _apply_defaults(getattr(defaults, name), value)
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


def _load_image(folder: Path, own: TaskFile, defaults: TaskFile, reader: InputReader) -> ImageSource | None:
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
    context = reader.store_folder(reader.relative_name(path.parent), reader.root, f"{where}: dockerfile")
    return image_from_dockerfile(context, path.name, reader)


def _reload_image(dockerfile: str, base: Path, stored: ImageSource | None, reader: InputReader) -> ImageSource | None:
    """Return the image that `dockerfile` gives among the frozen folders: the stored one, if several could be meant."""
    folder, name = os.path.split(reader.relative_name(base / dockerfile))
    candidates = [f"{folder}/"]
    if dockerfile.startswith(("/", "~")) or folder.startswith(".."):  # its frozen name depends on where it was
        candidates = [path for path in reader.inputs if path.endswith("/")]
    contexts = [reader.inputs[path] for path in candidates if path in reader.inputs]
    entries = {context: tree.load_tree(context, reader.blobs).get(name) for context in contexts}
    images = [image_from_dockerfile(c, name, reader) for c, entry in entries.items() if entry and entry.kind != "link"]
    return stored if stored in images else next(iter(images), None)


def _find_references(folder: Path, reader: InputReader) -> dict[str, Path | None]:
    """Return the folder or patch of each of a task's references by name, or None for one that is only a reply."""
    found: dict[str, Path | None] = {}
    paths = sorted((folder / "references").glob("[!.]*"))
    for path in paths:
        if path.is_dir() or path.suffix == ".patch":
            name = check_name(path.name if path.is_dir() else path.stem, reader.relative_name(path))
            if found.setdefault(name, path) != path:
                raise BadInput(f"{reader.relative_name(path)} and the folder {name}/ are the same reference. Keep one.")
    for path in paths:
        if path.is_file() and path.name.endswith(_REPLY_SUFFIX):
            found.setdefault(check_name(path.name.removesuffix(_REPLY_SUFFIX), reader.relative_name(path)), None)
    return found


def _load_references(
    folder: Path, keys: TaskFile, repo: str, reader: InputReader, *, required: bool
) -> tuple[Reference, ...]:
    where, found = f"{reader.relative_name(folder / 'task.toml')}: references", _find_references(folder, reader)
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
    if required and not correct:
        raise BadInput(
            f"{reader.relative_name(folder)} has no correct reference, so its suite or the judge cannot be "
            "calibrated. Put a solution in references/careful/, references/careful.patch or "
            "references/careful.reply.md."
        )
    start = tree.load_tree(repo, reader.blobs)
    return tuple(
        Reference(
            name=name,
            kind="correct" if name in correct else "naive",
            changes=_load_reference_changes(found[name], start, reader),
            reply=_load_reference_reply(folder / "references" / (name + _REPLY_SUFFIX), reader),
        )
        for name in dict.fromkeys(correct + naive)
    )


def _load_reference_reply(path: Path, reader: InputReader) -> str | None:
    if not path.is_file():
        return None
    data = reader.read_file(path, limits.CONFIG_BYTES)
    decode_text_file(data, reader.relative_name(path))  # to refuse it now, and not when it is first used
    return reader.blobs.put(data)


def _load_reference_changes(path: Path | None, start: tree.Tree, reader: InputReader) -> str:
    """Store what a reference, which is a folder of files or a patch, changes in the tree `start`. Return its hash."""
    if path is None:
        return tree.store_tree({}, reader.blobs)
    name, blobs = reader.relative_name(path), reader.blobs
    if path.is_dir():
        files = tree.load_tree(reader.store_folder(path.name, path.parent, name), blobs)
        return tree.store_tree(tree.diff_trees(start, tree.apply_changes(start, files)), blobs)
    patch = reader.read_file(path, limits.DELIVERED_BYTES).removeprefix(codecs.BOM_UTF8)
    # An editor that saved the patch with CRLF has changed every line of it, headers included.
    if patch.count(b"\r\n") == patch.count(b"\n"):
        patch = patch.replace(b"\r\n", b"\n")
    with scratch_folder() as work:
        copy = checkout_tree(start, work / "tree", blobs)
        try:
            git.apply_patch(copy, patch if patch.endswith(b"\n") else patch + b"\n")
        except git.GitFailed as error:
            remedy = "Make it again with git diff --binary."
            raise BadInput(f"{name} does not apply to the starting tree ({error}). {remedy}") from None
        patched = read_folder(copy, blobs, keep=tree.implied_folders(start) | start.keys())
        return tree.store_tree(tree.diff_trees(start, patched), blobs)
