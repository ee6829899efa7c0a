"""What most commands need: the folder loaded, scratch space, and a sandbox when one is asked for."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairtrial.core.errors import Unfinished
from fairtrial.core.faults import FaultError
from fairtrial.core.run_control import Progress, SilentProgress, StopSignal
from fairtrial.core.scratch import scratch_folder
from fairtrial.harbor import prepare as harbor
from fairtrial.host.host import Host
from fairtrial.host.readiness import check_agents
from fairtrial.model.experiment import Experiment, Task
from fairtrial.record.folder__1_record import RecordWriter, read_record, write_record
from fairtrial.sandbox.registry import check_sandbox_name, choose_sandbox
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout__2_stock import TreeCache
from fairtrial.workflows.project__1_loading import load_as_frozen
from fairtrial.workflows.project__2_hiding import hidden_folders, task_source_folders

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
        return harbor.reuse_registered_harbor_tasks(experiment, self.paths.record)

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
        harbor.check_sandbox_supports_harbor(chosen, tasks)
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
