"""The part of `init --from-repo` that mines the tasks, and checks the treatment against their dates and fixes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from fairtrial.config.inputs import InputReader
from fairtrial.config.schema import TaskFile
from fairtrial.config.tasks import load_task
from fairtrial.core.errors import CheckFailed
from fairtrial.core.run_control import Progress
from fairtrial.core.text import format_count, join_names
from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.treatment_leaks import TreatmentLeakDetector, make_knows_the_fix_finding
from fairtrial.mining.command import mine_tasks
from fairtrial.model.experiment import Task
from fairtrial.scaffold.compare.options import RepoOptions
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import GitFailed, run_git
from fairtrial.trees.tree import load_changes, parent_paths, read_entry_text


@dataclass(frozen=True)
class MinedTasks:
    """The tasks in an experiment's folder after mining, with the dates of their commits and the warnings on them."""

    tasks: dict[str, Task]
    dates: dict[str, datetime]
    warnings: list[StoredFinding]


def mine_into_experiment(folder: Path, repo: RepoOptions, blobs: BlobStore, progress: Progress) -> MinedTasks:
    """Mine tasks into the tasks/ of `folder`, and load them. Raise CheckFailed if no commit gives one."""
    mined = mine_tasks(repo.path, folder / "tasks", repo.mining, progress)
    if not mined.kept:
        reasons = join_names(list(dict.fromkeys(rejection.reason for rejection in mined.rejected)), 3)
        why = f" ({reasons})" if reasons else ""
        raise CheckFailed(
            f"No commit of {repo.path} gave a task{why}. A task needs a commit that changes both source and tests. "
            "If the tests do not run, try --test-command or --task-defaults."
        )
    sources = InputReader(folder.resolve(), blobs)
    sources.private_paths = [folder.resolve()]
    # An earlier run with a higher limit may have left more tasks, and they are in the experiment too.
    present = (*mined.kept, *mined.others)
    return MinedTasks(
        {each.name: load_task(each.folder, TaskFile(), sources) for each in present},
        {each.name: datetime.fromisoformat(each.date) for each in present if each.date},
        [finding for each in present for finding in each.review],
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
