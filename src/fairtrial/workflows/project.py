"""What most commands need: the folder loaded, scratch space, and a sandbox when one is asked for.

Loads an experiment's folder in the way that its record was frozen.

The folders that no sandbox may show, since they could hold a task's answers or the operator's secrets.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairtrial.config.load import EXPERIMENT_FILE, load_experiment
from fairtrial.core.cache import ensure_cache_folder
from fairtrial.core.errors import BadInput, Unfinished
from fairtrial.core.faults import FaultError
from fairtrial.core.run_control import Progress, SilentProgress, StopSignal
from fairtrial.core.scratch import scratch_folder, scratch_root
from fairtrial.harbor import prepare
from fairtrial.host.host import Host
from fairtrial.host.readiness import check_agents
from fairtrial.model.experiment import Experiment, Task
from fairtrial.record.folder import Record, RecordWriter, read_record, write_record
from fairtrial.sandbox.registry import check_sandbox_name, choose_sandbox
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import TreeCache
from fairtrial.trees.git import GitFailed, find_repository_root, run_git

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class ExperimentPaths:
    """Where an experiment and its record are."""

    root: Path
    record: Path

    @classmethod
    def from_folder(cls, folder: StrPath, record: StrPath | None = None) -> "ExperimentPaths":
        root = Path(folder).expanduser().resolve()
        root = root.parent if root.name == "experiment.toml" else root
        return cls(root, Path(record).expanduser().resolve() if record else root / "record")


class Project:
    def __init__(
        self, place: ExperimentPaths, folder: Path, control: StopSignal, progress: Progress, exits: ExitStack
    ) -> None:
        self._exits = exits
        self.paths, self.scratch, self.stop, self.progress = place, folder, control, progress
        self.blobs = BlobStore(folder / "blobs", behind=BlobStore(place.record / "blobs"))

    @cached_property
    def experiment(self) -> Experiment:
        experiment = load_as_frozen(self.paths.root, self.paths.record, self.blobs)
        check_sandbox_name(experiment.sandbox, "experiment.toml: sandbox =")
        check_agents(experiment)
        return prepare.reuse_registered_harbor_tasks(experiment, self.paths.record)

    @cached_property
    def host(self) -> Host:
        folders = [self.paths.root / task.folder for task in self.experiment.tasks]
        sources = task_source_folders(self.experiment, self.paths.root)
        return self.create_host(self.experiment.sandbox, [*folders, *sources], self.experiment.tasks)

    @contextmanager
    def write_record(self, *, must_exist: bool = False) -> Iterator[RecordWriter]:
        self.experiment  # noqa: B018  (a folder that does not load gets no record)
        if must_exist:
            read_record(self.paths.record)
        with write_record(self.paths.record, self.progress.say) as record:
            yield record

    def create_host(self, sandbox: str, private: Sequence[Path] = (), tasks: Sequence[Task] = ()) -> Host:
        """`private` folders stay hidden. If any of `tasks` has an image, "auto" prefers containers."""
        hidden = hidden_folders(self.paths.root, self.paths.record, private)
        chosen = choose_sandbox(sandbox, self.scratch, hidden, images=any(task.environment.image for task in tasks))
        prepare.check_sandbox_supports_harbor(chosen, tasks)
        tree_cache = TreeCache(self.scratch / "stock", self.blobs)
        should_stop = self.stop.cancelled.is_set
        host = Host(chosen, self.scratch, should_stop, tree_cache, self.progress.say, hidden, self.paths.root)
        self._exits.callback(host.close)
        return host


@contextmanager
def open_project(place: ExperimentPaths, progress: Progress | None = None) -> Iterator[Project]:
    control = StopSignal()
    with scratch_folder() as folder, control.cancel_on_signals(), ExitStack() as exits:
        try:
            yield Project(place, folder, control, progress or SilentProgress(), exits)
        except FaultError as error:
            reason = control.reason or f"of a fault ({error})"
            raise Unfinished(f"Stopped because {reason}. Run the command again to go on.") from None


def load_as_frozen(root: Path, record: Path, blobs: BlobStore) -> Experiment:
    """Load the folder. If the first release froze it, and left out linked or nested skills, leave them out too.

    Such a run can then be resumed with the arms that it began with, until a file other than experiment.toml changes.
    """
    try:
        experiment = load_experiment(root, record, blobs)
    except BadInput:
        if older := _load_with_first_release_skills(root, record, blobs, None):
            return older
        raise
    has_skills = any(arm.skills for arm in experiment.arms)
    return (has_skills and _load_with_first_release_skills(root, record, blobs, experiment)) or experiment


def _load_with_first_release_skills(
    root: Path, record: Path, blobs: BlobStore, current: Experiment | None
) -> Experiment | None:
    if not (record / "ledger.jsonl").exists() or not (opened := Record(record)).is_frozen:
        return None
    frozen = _skills_and_inputs(opened.history.registration.experiment)
    if current is None or _skills_and_inputs(current) != frozen:
        with suppress(BadInput):
            older = load_experiment(root, record, blobs, top_skills_only=True)
            if _skills_and_inputs(older) == frozen:
                return older
    return None


def _skills_and_inputs(experiment: Experiment) -> object:
    return {arm.name: arm.skills for arm in experiment.arms}, experiment.inputs | {EXPERIMENT_FILE: ""}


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
