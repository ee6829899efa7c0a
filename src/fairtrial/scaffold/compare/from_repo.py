"""The part of `init --from-repo` that mines the tasks, and checks the treatment against their dates and fixes."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from fairtrial.config.inputs import InputReader
from fairtrial.config.schema import TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.core.errors import CheckFailed, Unfinished
from fairtrial.core.faults import FaultError
from fairtrial.core.run_control import Progress
from fairtrial.core.text import format_count
from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.treatment_leaks import TreatmentLeakDetector, make_knows_the_fix_finding
from fairtrial.mining.command import mine_tasks
from fairtrial.mining.results import MiningResult
from fairtrial.mining.task_folder import read_origin_commit
from fairtrial.model.experiment import Task
from fairtrial.scaffold.compare.draft import Draft
from fairtrial.scaffold.compare.options import RepoOptions
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.scaffold.compare.writing import EditedFileError, write_experiment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import GitFailed, run_git
from fairtrial.trees.tree import load_changes, parent_paths, read_entry_text

# Most commits are rejected for one of these, which says nothing of why the others gave no task.
_NO_CANDIDATE = ("it changes ", "it has no parent", "the clone lacks", "it reverts", "a later commit reverts")


@dataclass(frozen=True)
class MinedTasks:
    """The mined tasks in an experiment's folder, with the dates of their commits."""

    tasks: dict[str, Task] = field(default_factory=dict)
    dates: dict[str, datetime] = field(default_factory=dict)


def mine_into_experiment(
    folder: Path, repo: RepoOptions, draft: Draft, blobs: BlobStore, progress: Progress
) -> MinedTasks:
    """Mine tasks into the tasks/ of `folder`, and add them to `draft`. Raise CheckFailed if no commit gives one.

    The experiment is written after each new task, so that it can be run however the mining ends.
    """
    mined, repository, of_evals = MinedTasks(), repo.find_root(), draft.list_parts().keys()

    def write_what_there_is(_: object = None) -> None:
        # The folder is read, since an earlier run may have left more tasks, and they are in the experiment too.
        _load_new_tasks(folder, mined, blobs, of_evals)
        if mined.tasks:
            draft.add_mined_tasks(mined.tasks, repository)
            with suppress(EditedFileError):  # it is reported when the mining has ended
                write_experiment(folder, draft.render(), draft.list_parts(), blobs, may_resume=True)

    options = replace(repo.mining, check_rules=draft.rule_checks.project_rules)
    try:
        result = mine_tasks(repo.path, folder / "tasks", options, progress, on_kept=write_what_there_is)
    except Unfinished as stop:
        if not isinstance(stop.__context__, FaultError):  # another command is writing to the folder
            raise
        write_what_there_is()
        raise Unfinished(f"{stop} {_describe_what_is_left(folder, len(mined.tasks), options.limit)}") from None
    if not result.kept:
        raise CheckFailed(_explain_no_task(result, repo.path, folder / "tasks"))
    write_what_there_is()
    return mined


def _load_new_tasks(folder: Path, mined: MinedTasks, blobs: BlobStore, of_evals: Collection[str]) -> None:
    sources = InputReader(folder.resolve(), blobs)
    sources.private_paths = [folder.resolve()]
    for task in sorted(file.parent for file in folder.resolve().glob("tasks/[!.]*/instruction.md")):
        if task.name not in mined.tasks and f"tasks/{task.name}" not in of_evals:
            mined.tasks[task.name] = load_task(task, TaskFile(), sources)
            if date := read_origin_commit(task)[1]:
                mined.dates[task.name] = datetime.fromisoformat(date)


def _describe_what_is_left(folder: Path, count: int, limit: int) -> str:
    if not count:
        return "No task was ready, so there is no experiment yet."
    return (
        f"{folder} holds an experiment with {format_count(count, 'mined task')}, of {limit} wanted. "
        f"To use it as it is, after which init can add no more: fairtrial run {shlex.quote(str(folder))}"
    )


def _explain_no_task(result: MiningResult, repo: Path, out: Path) -> str:
    """Return the commonest reason for which a commit that might have been a task is none, and where to read more."""
    opening, review = f"No commit of {repo} gave a task.", f"{out / 'REVIEW.md'} gives each commit's reason."
    candidates = [each for each in result.rejected if not each.reason.startswith(_NO_CANDIDATE)]
    candidates = [each for each in candidates if not each.reason.startswith("it is too large")] or candidates
    if not candidates:
        return f"{opening} A task needs a commit that changes both source and tests. {result.note} {review}"
    ((cause, count),) = Counter(each.reason.partition(":")[0] for each in candidates).most_common(1)
    example = next(each for each in candidates if each.reason.partition(":")[0] == cause)
    remedy = "If its tests cannot run as they are, try --test-command or --task-defaults."
    remedy = f"{out / example.log} has its output. {remedy} " if example.log else ""
    if cause == "it is unfair":
        remedy = "To keep such tasks and mend their instructions yourself, add --keep-unfair. "
    return (
        f"{opening} The commonest cause, on {count} of {format_count(len(candidates), 'candidate')}, is that of "
        f"{example.commit[:8]}: {example.reason.rstrip('.')}. {remedy}{review}"
    )


def note_fixes_to_the_skill(
    treatment: Treatment, mined: MinedTasks, removed: set[str], blobs: BlobStore
) -> Iterator[str]:
    """Yield a note for each task whose fix changes a skill that no arm's tree will hold."""
    for name, task in mined.tasks.items():
        changed = {path for reference in task.references for path in load_changes(reference.changes, blobs)}
        if treatment.skills and any(not removed.isdisjoint(parent_paths(path)) for path in changed):
            yield f"The fix of {name} changes the skill itself. If its tests need the skill's files, delete that task."


def review_older_tasks(
    treatment: Treatment, mined: MinedTasks, repository: Path, blobs: BlobStore
) -> tuple[list[str], list[StoredFinding]]:
    """Return a note or a warning about tasks that are older than the treatment, since it may describe their fixes."""
    written = _find_last_change_time(treatment, repository)
    older = {name: mined.tasks[name] for name, date in mined.dates.items() if date <= written}
    texts = {path: read_entry_text(entry, blobs) or "" for path, entry in treatment.files.items()}
    leaks = {name: leak for name in older if (leak := TreatmentLeakDetector(older[name], blobs).find_leak(texts))}
    tasks = format_count(len(older), "task")
    opening = f"The treatment, {treatment.label}, was written on {written:%Y-%m-%d}, after the commits of {tasks}"
    if leaks:
        return [], [make_knows_the_fix_finding(f"{opening}, and", leaks)]
    note = (
        f"{opening}, so it could describe their fixes. A search for their code and names found no match, but "
        "that can miss a paraphrase or a fragment: read it beside those tasks. If it was tuned on them, "
        "confirm any gain on tasks that are newer than it is."
    )
    return [note] if older and treatment.kind != "mcp" else [], []


def _find_last_change_time(treatment: Treatment, repository: Path) -> datetime:
    """Return when the treatment last changed: its last commit or, if it has uncommitted changes, its files' time."""
    inside = [str(path) for path in treatment.origins if repository in path.parents]
    with suppress(GitFailed, ValueError):
        options = ("--literal-pathspecs", "--no-optional-locks")
        status = ("status", "--porcelain", "--untracked-files=all")
        if inside and not run_git(repository, *options, *status, "--", *inside):
            date = run_git(repository, *options, "log", "-1", "--no-show-signature", "--format=%cI", "--", *inside)
            return datetime.fromisoformat(date.decode().strip())
    files = (file for path in treatment.origins for file in (path, *path.rglob("*")) if file.is_file())
    return datetime.fromtimestamp(max(file.stat().st_mtime for file in files)).astimezone()
