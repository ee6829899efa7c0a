"""The folders that no sandbox may show, since they could hold a task's answers or the operator's secrets."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fairtrial.core.files import ensure_cache_folder
from fairtrial.core.scratch import scratch_root
from fairtrial.model.experiment import Experiment
from fairtrial.trees.git__1_git import GitFailed, find_repository_root, run_git


def hidden_folders(root: Path, record: Path, private: Sequence[Path]) -> list[Path]:
    # Our own package holds the bundled suites, and a repository's history may hold any of them.
    hidden = [root, record, *private, Path.home(), ensure_cache_folder(), scratch_root()]
    hidden.append(Path(__file__).parent.parent)
    for top in {top for folder in (root, *private) if (top := find_repository_root(folder))}:
        hidden += _repository_folders(top)
    return hidden


def task_source_folders(experiment: Experiment, root: Path) -> Iterator[Path]:
    """Where the tasks' folders really are. Through a link or a `repo` key, that can be anywhere."""
    repos = {task.repo for task in experiment.tasks}
    folders = tuple(f"{task.folder}/" for task in experiment.tasks)
    for name, content in experiment.inputs.items():
        if name.endswith("/") and (content in repos or name.startswith(folders)):
            # A commit is named PATH@COMMIT:FOLDER/, and PATH may hold an @ of its own.
            paths = [name, *(name[:at] for at, letter in enumerate(name) if letter == "@")]
            yield from ((root / path).resolve() for path in paths if os.path.isdir(root / path))


def _repository_folders(top: Path) -> list[Path]:
    """A checkout and its history, which a worktree or a submodule keeps elsewhere."""
    folders = [top, top / ".git"]
    if (top / ".git").is_file():
        with suppress(GitFailed):
            history = top / os.fsdecode(run_git(top, "rev-parse", "--git-common-dir").rstrip(b"\n"))
            folders += [history, history.parent] if history.name == ".git" else [history]
    return folders
