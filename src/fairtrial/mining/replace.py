"""Runs `fairtrial replace-tasks`: swaps the mined tasks that a pilot found too easy for the next candidates."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from fairtrial.analysis.from_record import build_rule, read_pilot_trials
from fairtrial.analysis.pilot import PilotSummary, summarise_pilot
from fairtrial.core.errors import BadInput, CheckFailed, suggest_spelling
from fairtrial.core.files import remove_folder, write_atomically
from fairtrial.core.metrics import PRIMARY
from fairtrial.core.run_control import Progress
from fairtrial.core.text import format_count, join_names
from fairtrial.mining.command import mine_tasks, write_review
from fairtrial.mining.results import MinedTask
from fairtrial.mining.state import load_last_options
from fairtrial.model.experiment import Task
from fairtrial.record.folder import open_frozen_record, open_record_writer
from fairtrial.record.history import History
from fairtrial.report.document import Bullets, Element, Paragraph, TextTable, build_section
from fairtrial.workflows.freeze import amend
from fairtrial.workflows.project import ExperimentPaths, open_project

REPLACED_FOLDER = ".replaced"  # beside the tasks
_RUN_PILOT = "In the experiment's folder: fairtrial run --pilot"


@dataclass(frozen=True)
class Replacement:
    """What `replace-tasks` did."""

    metric: str
    replaced: dict[str, MinedTask]  # by the name of the task that was too easy
    left: tuple[str, ...]  # the tasks that are still at the ceiling
    notes: tuple[str, ...]


def replace_easy_tasks(paths: ExperimentPaths, metric: str | None, progress: Progress) -> Replacement:
    """Mine a new task for each that the pilot's control always got full marks on, and log that as an amendment."""
    if not (paths.record / "ledger.jsonl").exists():
        raise BadInput(f"{paths.root} has had no pilot, so no task is known to be too easy. {_RUN_PILOT}")
    open_frozen_record(paths.record)
    with open_record_writer(paths.record, progress.say) as record:
        history = record.history
        pilot = _read_complete_pilot(history, metric)
        tasks = history.registration.experiment.tasks
        easy = [task for task in tasks if task.name in _list_at_ceiling(pilot)]
        mined = [task for task in easy if task.origin]
        notes = _describe_other_ceiling(history, pilot) if metric is None else []
        if others := [task.name for task in easy if not task.origin]:
            notes.append(f"Only mined tasks are replaced. Make {join_names(others)} harder yourself.")
        replaced = _mine_replacements(paths.root, mined, tasks, progress, notes) if mined else {}
        if replaced:
            count = format_count(len(replaced), "task")
            reason = f"In the pilot, the control had full marks on {pilot.metric} in {count}"
            with open_project(paths, progress) as project:
                amend(
                    project, record, f"{reason}, so the next mined candidates take their place. Only pilot trials go."
                )
    return Replacement(pilot.metric, replaced, tuple(t.name for t in easy if t.name not in replaced), tuple(notes))


def build_replacement_json(done: Replacement) -> dict[str, Any]:
    """Return what `replace-tasks --format json` prints."""
    replaced = [{"old": old, "new": new.name} for old, new in done.replaced.items()]
    return {"metric": done.metric, "replaced": replaced, "left": list(done.left)}


def build_replacement_document(done: Replacement, folder: Path) -> Iterator[Element]:
    """Yield what `replace-tasks` prints: each swap, the tasks that are still too easy, and what to do next."""
    if done.replaced:
        yield Paragraph(f"Replaced {format_count(len(done.replaced), 'task')} at the ceiling of {done.metric}.")
        yield TextTable(("Too easy", "In its place"), [(old, new.name) for old, new in done.replaced.items()])
        flags = [f"{found.message} ({found.code})" for task in done.replaced.values() for found in task.review]
        yield from build_section("To review", Bullets(flags))
    if done.left:
        yield Paragraph(f"Still at the ceiling: {join_names(done.left, 20)}.")
    elif not done.replaced:
        yield Paragraph(f"No task was at the ceiling of {done.metric} in the pilot, so nothing was changed.")
    yield from map(Paragraph, done.notes)
    if done.replaced:
        run = f"fairtrial run {shlex.quote(str(folder))}"
        yield Paragraph(
            f"The change is logged, and the old tasks are in {REPLACED_FOLDER}/ beside the others. Read the new "
            f"instructions. Then `{run} --pilot` tries only the new tasks, or `{run}` starts the trials."
        )


def _read_complete_pilot(history: History, metric: str | None) -> PilotSummary:
    if history.has_graded_trial():
        raise CheckFailed(
            "Trials have been graded, and to choose tasks now would be to choose the result. Let this run end, and "
            "start a new experiment for harder tasks."
        )
    rule = build_rule(history.registration)
    scores = [name for name, scale in rule.scales.items() if scale.range]
    if metric is not None and metric not in scores:
        raise BadInput(f"--metric: every task needs a score named '{metric}'. {suggest_spelling(metric, scores)}")
    rule = replace(rule, metric=metric or rule.metric)
    pilot = summarise_pilot(rule, read_pilot_trials(history), history.registration.experiment)
    if not pilot.complete:
        raise BadInput(f"The pilot has not run on every task yet. {_RUN_PILOT}")
    return pilot


def _list_at_ceiling(pilot: PilotSummary) -> list[str]:
    return [summary.task for summary in pilot.tasks if summary.saturated == "ceiling"]


def _describe_other_ceiling(history: History, pilot: PilotSummary) -> list[str]:
    """Return a note on tasks that were always solved, where something else than solving them is decided on."""
    if pilot.metric == PRIMARY or PRIMARY not in build_rule(history.registration).scales:
        return []
    solved = sorted({*_list_at_ceiling(_read_complete_pilot(history, PRIMARY))} - {*_list_at_ceiling(pilot)})
    note = (
        f"The control always solved {join_names(solved)}, but has room to gain there on {pilot.metric}, which decides. "
        f"To replace such tasks too, give --metric {PRIMARY}."
    )
    return [note] if solved else []


def _mine_replacements(
    root: Path, easy: list[Task], tasks: tuple[Task, ...], progress: Progress, notes: list[str]
) -> dict[str, MinedTask]:
    """Mine the next candidates and put them in the place of `easy`. Every step may be repeated after a crash."""
    out = (root / easy[0].folder).parent
    if (last := load_last_options(out)) is None:
        raise BadInput(
            f"{out / '.mine'} does not say how these tasks were mined, as in a copy of the experiment. "
            "Run this where they were mined, or add tasks with `fairtrial mine` and log that with `fairtrial amend`."
        )
    repo, options = last
    easy = [task for task in easy if (root / task.folder).parent == out]
    used = {name for task in tasks for name in (task.name, *(task.origin.replaces if task.origin else ()))}
    mined = mine_tasks(repo, out, replace(options, limit=len(easy), skip_tasks=tuple(sorted(used))), progress)
    notes += filter(None, [mined.note])
    replaced = {}
    for old, new in zip(easy, mined.kept, strict=False):
        assert old.origin
        keys = tomlkit.parse((new.folder / "task.toml").read_text("utf-8"))
        keys["origin"]["replaces"] = [*old.origin.replaces, old.name]
        write_atomically(new.folder / "task.toml", tomlkit.dumps(keys).encode())
        if (root / old.folder).exists():
            (out / REPLACED_FOLDER).mkdir(exist_ok=True)
            remove_folder(out / REPLACED_FOLDER / old.name)
            (root / old.folder).rename(out / REPLACED_FOLDER / old.name)
        replaced[old.name] = new
    others = tuple(task for task in mined.others if task.name not in replaced)
    write_review(out, replace(mined, others=others))
    return replaced
