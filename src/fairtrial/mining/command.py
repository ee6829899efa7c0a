"""Runs `fairtrial mine`: checks the options, searches the history, redrafts if asked, and writes REVIEW.md."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from fairtrial.config.inputs import InputReader, parse_toml, read_limited_file
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.schema import ExperimentFile, TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.files import write_atomically
from fairtrial.core.hashing import digest_json
from fairtrial.core.run_control import Progress
from fairtrial.core.version import VERSION
from fairtrial.host.host import Host
from fairtrial.mining.history import Commit, MinedRepository
from fairtrial.mining.instruction import review_instruction
from fairtrial.mining.miner import CommitMiner
from fairtrial.mining.redraft import RedraftOptions, redraft_instructions
from fairtrial.mining.results import MinedTask, MineOptions, MiningResult, RejectedCommit, build_review_document
from fairtrial.mining.search import HistorySearch
from fairtrial.mining.state import MiningState, make_task_name
from fairtrial.mining.task_folder import read_origin_commit, read_task_defaults
from fairtrial.model.experiment import Task
from fairtrial.report.document import render_markdown
from fairtrial.workflows.project import ExperimentPaths, Project, open_project


def mine_tasks(
    repo: Path,
    out: Path,
    options: MineOptions,
    progress: Progress | None = None,
    redraft: RedraftOptions | None = None,
    on_kept: Callable[[MiningResult], None] | None = None,
) -> MiningResult:
    """Turn commits of `repo` into task folders in `out`, resuming any earlier run, and return what was found.

    After each new task, `on_kept` is given what has been found so far.
    """
    began, out = time.monotonic(), out.expanduser().resolve()
    repository = MinedRepository(repo.expanduser(), options.path)
    defaults = read_task_defaults(options.task_defaults, out)
    _check_options(repository, out, options)
    if redraft:  # the model is shown the tests, and its instruction may say what the commit's message does not
        options = replace(options, keep_unfair=True)
    jobs = options.jobs or limits.SUITE_JOBS
    key: list[object] = [
        VERSION,
        os.path.relpath(repository.root, out),
        repository.path,
        options.test_command,
        defaults.keys,
    ]
    key += [options.keep_unfair, None if options.check_rules is None else dict(options.check_rules)]
    with open_project(ExperimentPaths.from_folder(out), progress) as project, ThreadPoolExecutor(jobs) as pool:
        state = MiningState(out, digest_json(key)[:16], project.blobs)
        get_host = _make_host_getter(project, repository.root)
        miner = CommitMiner(repository, state, options, defaults, project.blobs, get_host, pool, project.progress)
        miner.check_tests_are_runnable()
        reviewed: dict[Commit, MinedTask] = {}

        def summarise() -> MiningResult:
            for commit in set(search.kept) - reviewed.keys():
                reviewed[commit] = _load_and_review_task(
                    out / make_task_name(commit), commit.hash, commit.date, project
                )
            kept = tuple(reviewed[commit] for commit in search.kept)
            rejected = tuple(
                RejectedCommit(
                    each.commit.hash, each.commit.subject, each.rejection.reason, state.find_log(each.commit)
                )
                for each in search.statuses
                if each.rejection and make_task_name(each.commit) not in options.skip_tasks
            )
            others = tuple(_find_other_tasks(out, kept, project))
            mined = MiningResult(kept, rejected, time.monotonic() - began, search.note, others)
            write_review(out, mined)
            return mined

        def report_new_task() -> None:
            mined = summarise()  # so that an interrupted run leaves its REVIEW.md too
            if on_kept:
                on_kept(mined)

        search = HistorySearch(miner, jobs, project.stop, report_new_task)
        with state.lock():
            state.save_options(repository, options)
            search.run()
            if redraft:
                redraft_instructions([out / make_task_name(commit) for commit in search.kept], redraft, progress)
                reviewed.clear()
            return summarise()


def write_review(out: Path, mined: MiningResult) -> None:
    """Write REVIEW.md beside the tasks."""
    write_atomically(out / "REVIEW.md", render_markdown(build_review_document(mined)).encode())


def _check_options(repository: MinedRepository, out: Path, options: MineOptions) -> None:
    if out.exists() and not out.is_dir():
        raise BadInput(f"--out: {out} is a file. Name a folder for the tasks.")
    if repository.root.is_relative_to(out) or out.is_relative_to(repository.root / ".git"):
        raise BadInput(f"--out: {out} is part of the repository, or holds it. Name a folder for the tasks alone.")
    if (out / "REVIEW.md").exists() and b"# Mined tasks" not in (out / "REVIEW.md").read_bytes()[:20]:
        raise BadInput(f"--out: mine would replace {out / 'REVIEW.md'}. Move it, or name another folder.")
    if options.test_command is not None and not options.test_command.strip():
        raise BadInput("--test-command is empty. Give a shell command, or leave the option out.")


def _make_host_getter(project: Project, repository: Path) -> Callable[[Task], Host]:
    """Return a function that gives one shared host, created for the first task, which shows if it needs containers."""
    lock, made = threading.Lock(), list[Host]()

    def get_host(task: Task) -> Host:
        with lock:
            if not made:
                made.append(project.create_host(_find_sandbox_name(project.paths.root), [repository], [task]))
                made[0].downloads = project.scratch / "downloads"
                made[0].downloads.mkdir()
            return made[0]

    return get_host


def _find_sandbox_name(out: Path) -> str:
    """Return the sandbox setting of the experiment whose folder holds `out`, or "auto" if there is none."""
    for path in (folder / EXPERIMENT_FILE for folder in out.parents):
        if path.is_file():
            data = read_limited_file(path, str(path), limits.CONFIG_BYTES)
            return parse_toml(data, str(path), ExperimentFile).sandbox
    return "auto"


def _load_and_review_task(folder: Path, commit: str, date: str, project: Project) -> MinedTask:
    task = load_task(folder, TaskFile(), InputReader(folder.parent, project.blobs))
    checks = tuple(check.name for check in task.checks)
    return MinedTask(folder.name, folder, commit, date, review_instruction(task, project.blobs), checks)


def _find_other_tasks(out: Path, kept: tuple[MinedTask, ...], project: Project) -> Iterator[MinedTask]:
    """Yield the tasks in `out` that this run did not reach or left alone. An experiment there runs them too."""
    for folder in sorted({file.parent for file in out.glob("[!.]*/instruction.md")} - {task.folder for task in kept}):
        commit, date = read_origin_commit(folder)
        try:
            yield _load_and_review_task(folder, commit, date, project)
        except BadInput:  # it may need an experiment's defaults
            yield MinedTask(folder.name, folder, commit, date)
