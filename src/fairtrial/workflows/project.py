"""Opens an experiment's folder for one command: its design, scratch space, record and host."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from fairtrial.config.load import EXPERIMENT_FILE, load_experiment
from fairtrial.core.cache import ensure_cache_folder
from fairtrial.core.disk import scratch_folder, scratch_root
from fairtrial.core.errors import BadInput, Unfinished
from fairtrial.core.faults import FaultError
from fairtrial.core.run_control import Progress, SilentProgress, StopSignal
from fairtrial.core.secrets import SecretScanMode, refuse_secrets
from fairtrial.harbor import prepare
from fairtrial.host.host import Host
from fairtrial.host.readiness import check_agents, load_secrets
from fairtrial.judge.rubric import keep_frozen_view
from fairtrial.model.experiment import Experiment, Task
from fairtrial.record.folder import Record, RecordWriter, open_frozen_record, open_record_writer
from fairtrial.sandbox.registry import check_sandbox_name, choose_sandbox
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import TreeCache
from fairtrial.trees.git import GitFailed, find_repository_root, run_git
from fairtrial.workflows.paths import ExperimentPaths, StrPath

__all__ = ["ExperimentPaths", "Project", "StrPath", "open_project"]


class Project:
    """An experiment's folder, opened for one command. Its design is loaded and its host made on first use."""

    def __init__(
        self, paths: ExperimentPaths, folder: Path, stop: StopSignal, progress: Progress, exits: ExitStack
    ) -> None:
        self._exits = exits
        self.paths, self.scratch, self.stop, self.progress = paths, folder, stop, progress
        self.blobs = BlobStore(folder / "blobs", behind=BlobStore(paths.record / "blobs"))

    @cached_property
    def experiment(self) -> Experiment:
        """The design, loaded from the folder and checked."""
        experiment = _load_as_frozen(self.paths.root, self.paths.record, self.blobs)
        if experiment.rubric_judge and (frozen := _read_frozen_experiment(self.paths.record)):
            experiment = keep_frozen_view(experiment, frozen, self.blobs)
        check_sandbox_name(experiment.sandbox, "experiment.toml: sandbox =")
        check_agents(experiment)
        return prepare.reuse_registered_harbor_tasks(experiment, self.paths.record)

    @cached_property
    def host(self) -> Host:
        """This machine, with the experiment's sandbox and with the tasks' folders hidden from it."""
        return self.create_host(self.experiment.sandbox, self.task_folders, self.experiment.tasks)

    @property
    def task_folders(self) -> list[Path]:
        """The tasks' folders and the places that they take their files from, which no sandbox may see."""
        folders = [self.paths.root / task.folder for task in self.experiment.tasks]
        return [*folders, *_task_source_folders(self.experiment, self.paths.root)]

    @contextmanager
    def open_writer(self, *, must_exist: bool = False) -> Iterator[RecordWriter]:
        """Lock the record, and give a writer for it until the `with` block ends."""
        self.experiment  # noqa: B018  (a folder that does not load gets no record)
        if must_exist:
            open_frozen_record(self.paths.record)
        with open_record_writer(self.paths.record, self.progress.say) as record:
            yield record

    def scrub_user_text(self, text: str, option: str) -> str:
        """Return an option's text with known secrets scrubbed. Raise BadInput if it seems to hold another."""
        load_secrets(self.experiment, self.host, required=False)
        text = self.host.scrub(text.encode(errors="replace")).decode()
        refuse_secrets(text, SecretScanMode.CODE, option, "Leave it out.")
        return text

    def create_host(self, sandbox: str, private: Sequence[Path] = (), tasks: Sequence[Task] = ()) -> Host:
        """Return a host whose sandbox cannot see the experiment or the `private` folders.

        If any of `tasks` has an image, the sandbox "auto" prefers containers.
        """
        hidden = _hidden_folders(self.paths.root, self.paths.record, private)
        chosen = choose_sandbox(sandbox, self.scratch, hidden, images=any(task.environment.image for task in tasks))
        prepare.check_sandbox_supports_harbor(chosen, tasks)
        tree_cache = TreeCache(self.scratch / "trees", self.blobs)
        should_stop = self.stop.cancelled.is_set
        host = Host(chosen, self.scratch, should_stop, tree_cache, self.progress.say, hidden, self.paths.root)
        self._exits.callback(host.close)
        return host


@contextmanager
def open_project(paths: ExperimentPaths, progress: Progress | None = None) -> Iterator[Project]:
    """Open an experiment's folder with scratch space and Ctrl-C handling, and turn a fault into a resumable stop."""
    stop = StopSignal()
    with scratch_folder() as folder, stop.cancel_on_signals(), ExitStack() as exits:
        try:
            yield Project(paths, folder, stop, progress or SilentProgress(), exits)
        except FaultError as error:
            reason = stop.reason or f"of a fault ({error})"
            raise Unfinished(f"Stopped because {reason}. Run the command again to go on.") from None


def _load_as_frozen(root: Path, record: Path, blobs: BlobStore) -> Experiment:
    """Load the folder. If the first release froze it, and left out linked or nested skills, leave them out too."""
    # Such a run can then be resumed with the arms that it began with, until a file other than experiment.toml changes.
    try:
        experiment = load_experiment(root, record, blobs)
    except BadInput:
        if older := _load_as_first_release(root, record, blobs, None):
            return older
        raise
    if not any(arm.skills for arm in experiment.arms):
        return experiment
    return _load_as_first_release(root, record, blobs, experiment) or experiment


def _load_as_first_release(root: Path, record: Path, blobs: BlobStore, current: Experiment | None) -> Experiment | None:
    if (registered := _read_frozen_experiment(record)) is None:
        return None
    frozen = _skills_and_inputs(registered)
    if current is None or _skills_and_inputs(current) != frozen:
        with suppress(BadInput):
            older = load_experiment(root, record, blobs, top_skills_only=True)
            if _skills_and_inputs(older) == frozen:
                return older
    return None


def _read_frozen_experiment(record: Path) -> Experiment | None:
    if (record / "ledger.jsonl").exists() and (opened := Record(record)).is_frozen:
        return opened.history.registration.experiment
    return None


def _skills_and_inputs(experiment: Experiment) -> object:
    return {arm.name: arm.skills for arm in experiment.arms}, experiment.inputs | {EXPERIMENT_FILE: ""}


def _hidden_folders(root: Path, record: Path, private: Sequence[Path]) -> list[Path]:
    """Return the folders that no sandbox may see, since they could hold answers or the operator's secrets."""
    # Our own package holds the bundled suites, and a repository's history may hold any of them.
    hidden = [root, record, *private, Path.home(), ensure_cache_folder(), scratch_root(), Path(__file__).parent.parent]
    for top in {top for folder in (root, *private) if (top := find_repository_root(folder))}:
        hidden += _repository_folders(top)
    return hidden


def _task_source_folders(experiment: Experiment, root: Path) -> Iterator[Path]:
    """Yield the real places of the tasks' folders. Through a link or a `repo` key, they can be anywhere."""
    repos = {task.repo for task in experiment.tasks}
    folders = tuple(f"{task.folder}/" for task in experiment.tasks)
    for name, content in experiment.inputs.items():
        if name.endswith("/") and (content in repos or name.startswith(folders)):
            # A commit is named PATH@COMMIT:FOLDER/, and PATH may hold an @ of its own.
            paths = [name, *(name[:at] for at, letter in enumerate(name) if letter == "@")]
            yield from ((root / path).resolve() for path in paths if os.path.isdir(root / path))


def _repository_folders(top: Path) -> list[Path]:
    """Return a checkout and its git history, which a worktree or a submodule keeps elsewhere."""
    folders = [top, top / ".git"]
    if (top / ".git").is_file():
        with suppress(GitFailed):
            history = top / os.fsdecode(run_git(top, "rev-parse", "--git-common-dir").rstrip(b"\n"))
            folders += [history, history.parent] if history.name == ".git" else [history]
    return folders
