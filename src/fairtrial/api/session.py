"""What most commands need: the folder loaded, scratch space, and a sandbox when one is asked for."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairtrial.api import harbor
from fairtrial.api.hiding import hidden_folders, task_sources
from fairtrial.api.loading import load_as_frozen
from fairtrial.core.errors import Unfinished
from fairtrial.core.faults import Faulted
from fairtrial.core.scratch import scratch
from fairtrial.design.model import Experiment, Task
from fairtrial.environments.bench import Host
from fairtrial.record.record import Writer, read_record, write_record
from fairtrial.running.control import Control, Progress, Silent
from fairtrial.sandbox.choose import check_sandbox_name, choose_sandbox
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.stock import Stock
from fairtrial.trial.readiness import check_agents

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Place:
    """Where an experiment and its record are."""

    root: Path
    record: Path

    @classmethod
    def of(cls, folder: StrPath, record: StrPath | None = None) -> "Place":
        root = Path(folder).expanduser().resolve()
        root = root.parent if root.name == "experiment.toml" else root
        return cls(root, Path(record).expanduser().resolve() if record else root / "record")


class Session:
    def __init__(self, place: Place, folder: Path, control: Control, progress: Progress, exits: ExitStack) -> None:
        self._exits = exits
        self.place, self.scratch, self.control, self.progress = place, folder, control, progress
        self.blobs = Blobs(folder / "blobs", behind=Blobs(place.record / "blobs"))

    @cached_property
    def experiment(self) -> Experiment:
        experiment = load_as_frozen(self.place.root, self.place.record, self.blobs)
        check_sandbox_name(experiment.sandbox, "experiment.toml: sandbox =")
        check_agents(experiment)
        return harbor.as_registered(experiment, self.place.record)

    @cached_property
    def host(self) -> Host:
        folders = [self.place.root / task.folder for task in self.experiment.tasks]
        sources = task_sources(self.experiment, self.place.root)
        return self.bench_for(self.experiment.sandbox, [*folders, *sources], self.experiment.tasks)

    @contextmanager
    def write_record(self, *, must_exist: bool = False) -> Iterator[Writer]:
        self.experiment  # noqa: B018  (a folder that does not load gets no record)
        if must_exist:
            read_record(self.place.record)
        with write_record(self.place.record, self.progress.say) as record:
            yield record

    def bench_for(self, sandbox: str, private: Sequence[Path] = (), tasks: Sequence[Task] = ()) -> Host:
        """`private` folders stay hidden. If any of `tasks` has an image, "auto" prefers containers."""
        hidden = hidden_folders(self.place.root, self.place.record, private)
        chosen = choose_sandbox(sandbox, self.scratch, hidden, images=any(task.environment.image for task in tasks))
        harbor.check_sandbox(chosen, tasks)
        stock = Stock(self.scratch / "stock", self.blobs)
        should_stop = self.control.cancelled.is_set
        host = Host(chosen, self.scratch, should_stop, stock, self.progress.say, hidden, self.place.root)
        self._exits.callback(host.close)
        return host


@contextmanager
def open_session(place: Place, progress: Progress | None = None) -> Iterator[Session]:
    control = Control()
    with scratch() as folder, control.on_signals(), ExitStack() as exits:
        try:
            yield Session(place, folder, control, progress or Silent(), exits)
        except Faulted as error:
            reason = control.reason or f"of a fault ({error})"
            raise Unfinished(f"Stopped because {reason}. Run the command again to go on.") from None
