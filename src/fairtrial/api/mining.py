"""`mine`."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fairtrial.api.mining_summary import review_document
from fairtrial.api.redrafting import Redrafter, redraft
from fairtrial.api.session import Place, Session, open_session
from fairtrial.authoring.instructions import review
from fairtrial.authoring.mining.defaults import read_defaults
from fairtrial.authoring.mining.history import Repository
from fairtrial.authoring.mining.miner import Miner
from fairtrial.authoring.mining.outcome import Mined, MinedTask, MineOptions, Rejection
from fairtrial.authoring.mining.search import Search
from fairtrial.authoring.mining.state import State, task_name
from fairtrial.authoring.mining.writing import origin_of
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.files import replace_file
from fairtrial.core.hashing import digest_json
from fairtrial.core.version import VERSION
from fairtrial.design.load import FILE
from fairtrial.design.model import Task
from fairtrial.design.schema import ExperimentFile, TaskFile
from fairtrial.design.sources import Sources
from fairtrial.design.tasks import load_task
from fairtrial.design.toml_file import parse_keys, read_file
from fairtrial.environments.bench import Host
from fairtrial.report.document import as_markdown
from fairtrial.running.control import Progress

__all__ = ["MineOptions", "Mined", "MinedTask", "Rejection", "mine"]


def mine(
    repo: Path, out: Path, options: MineOptions, progress: Progress | None = None, redrafter: Redrafter | None = None
) -> Mined:
    began, out = time.monotonic(), out.expanduser().resolve()
    repository = Repository(repo.expanduser(), options.path)
    defaults = read_defaults(options.task_defaults, out)
    _check(repository, out, options)
    jobs = options.jobs or min(os.cpu_count() or 1, 8)
    key = digest_json(
        [VERSION, os.path.relpath(repository.root, out), repository.path, options.test_command, defaults.keys]
    )
    with open_session(Place.of(out), progress) as session, ThreadPoolExecutor(jobs) as pool:
        state, control = State(out, key[:16], session.blobs), session.control
        bench_for = _one_bench(session, repository.root)
        miner = Miner(repository, state, options.test_command, defaults, session.blobs, bench_for, pool)
        miner.check_runner()
        search = Search(
            miner,
            options.limit,
            jobs,
            say=session.progress.say,
            count=lambda kept: session.progress.count("tasks", kept, options.limit),
            should_stop=control.cancelled.is_set,
            stop=lambda: control.cancel("of an error"),
        )
        with state.held():
            search.run()
            if redrafter:
                redraft([out / task_name(commit) for commit in search.kept], redrafter, progress)
            kept = tuple(_reviewed(out / task_name(c), c.hash, c.date, session) for c in search.kept)
            rejected = tuple(
                Rejection(row.commit.hash, row.commit.subject, row.rejection.reason)
                for row in search.rows
                if row.rejection
            )
            others = tuple(_others(out, kept, session))
            mined = Mined(kept, rejected, time.monotonic() - began, search.note, others)
            replace_file(out / "REVIEW.md", as_markdown(review_document(mined)).encode())
    return mined


def _check(repository: Repository, out: Path, options: MineOptions) -> None:
    if out.exists() and not out.is_dir():
        raise BadInput(f"--out: {out} is a file. Name a folder for the tasks.")
    if repository.root.is_relative_to(out) or out.is_relative_to(repository.root / ".git"):
        raise BadInput(f"--out: {out} is part of the repository, or holds it. Name a folder for the tasks alone.")
    if (out / "REVIEW.md").exists() and b"# Mined tasks" not in (out / "REVIEW.md").read_bytes()[:20]:
        raise BadInput(f"--out: mine would replace {out / 'REVIEW.md'}. Move it, or name another folder.")
    if options.test_command is not None and not options.test_command.strip():
        raise BadInput("--test-command is empty. Give a shell command, or leave the option out.")


def _one_bench(session: Session, repository: Path) -> Callable[[Task], Host]:
    """Made for the first task, which shows whether a container is wanted."""
    lock, made = threading.Lock(), list[Host]()

    def bench_for(task: Task) -> Host:
        with lock:
            if not made:
                made.append(session.bench_for(_sandbox(session.place.root), [repository], [task]))
            return made[0]

    return bench_for


def _sandbox(out: Path) -> str:
    """That of the experiment around the tasks, if there is one."""
    for path in (folder / FILE for folder in out.parents):
        if path.is_file():
            return parse_keys(read_file(path, str(path), limits.CONFIG_BYTES), str(path), ExperimentFile).sandbox
    return "auto"


def _reviewed(folder: Path, commit: str, date: str, session: Session) -> MinedTask:
    task = load_task(folder, TaskFile(), Sources(folder.parent, session.blobs))
    return MinedTask(folder.name, folder, commit, date, review(task, session.blobs))


def _others(out: Path, kept: tuple[MinedTask, ...], session: Session) -> Iterator[MinedTask]:
    """Tasks that this run did not reach, or left as they were. An experiment on the folder runs them too."""
    for folder in sorted({file.parent for file in out.glob("[!.]*/instruction.md")} - {task.folder for task in kept}):
        commit, date = origin_of(folder)
        try:
            yield _reviewed(folder, commit, date, session)
        except BadInput:  # it may need an experiment's defaults
            yield MinedTask(folder.name, folder, commit, date)
