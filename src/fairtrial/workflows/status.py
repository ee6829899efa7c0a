"""Implements `fairtrial status`, which holds no score, so that looking at it cannot bias anything.

A driver that is at work gives the status itself, and otherwise it is read from the ledger. What the ledger takes is
imported only then.

In a pipe, or with TERM=dumb, a watched status is a plain line or a JSON document for each change. On a terminal, a
spend of `-` means that no request has ended yet, and making the terminal narrower can leave an old copy of the rows in
its scrollback.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

from fairtrial.core.run_status import RunStatus, count_states
from fairtrial.record.status_file import find_live_run
from fairtrial.workflows.paths import ExperimentPaths

_SECONDS_BETWEEN_READS = 0.25
_SECONDS_FOR_A_RUN_TO_START = 5


def read_status(paths: ExperimentPaths) -> RunStatus:
    """Return an experiment's progress, faults and spend, and the trials that are running."""
    return next(watch_status(paths))


def wait_for_run(paths: ExperimentPaths) -> None:
    """Give a run that was started a moment ago the time to say so, unless no trial is left to run."""
    found, deadline = read_status(paths), time.monotonic() + _SECONDS_FOR_A_RUN_TO_START
    while found["pending"] + found["faulted"] and not find_live_run(paths.record) and time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_READS)


def watch_status(paths: ExperimentPaths) -> Iterator[RunStatus]:
    """Yield the status a few times a second while a run is under way, and once more when there is none."""
    preparing, ledger_size = None, 0
    while run := find_live_run(paths.record):
        if run.status:
            yield run.status
        else:
            size = _measure_ledger(paths)
            if preparing is None or size != ledger_size:
                preparing, ledger_size = _read_from_ledger(paths), size
                preparing.update({"in_progress": True, "stopped": None})
            yield preparing
        time.sleep(_SECONDS_BETWEEN_READS)
    yield _read_from_ledger(paths)


def _measure_ledger(paths: ExperimentPaths) -> int:
    with suppress(OSError):
        return (paths.record / "ledger.jsonl").stat().st_size
    return 0


def _read_from_ledger(paths: ExperimentPaths) -> RunStatus:
    from fairtrial.analysis.trial_states import read_trial_states
    from fairtrial.record.entries import NoteEntry, StopEntry
    from fairtrial.record.history import History, total_spend
    from fairtrial.record.ledger import Ledger
    from fairtrial.record.plausibility import check_history, untrusted_record

    with untrusted_record():
        history, last = History(), None
        for line in Ledger(paths.record).read():
            history.add(line)
            last = last if isinstance(line.entry, NoteEntry) else line.entry
        if not history.registrations:
            return _read_from_design(paths)
        check_history(history)
        states = read_trial_states(history, last.standings if isinstance(last, StopEntry) else ())
        counts = count_states(states.by_id.values(), states.unlisted)
        spend = total_spend(history.all_requests(), history.price_list())
        return {
            **counts,
            **spend.describe(history.would_show_any_spend()),
            "faults": dict(history.count_faults()),
            "stopped": history.find_stop_reason() if counts["pending"] + counts["faulted"] else None,
            "frozen": True,
            "simulated": history.registration.experiment.simulated,
            "in_progress": False,
            "waiting": None,
            "wait_seconds": None,
            "running": [],
        }


def _read_from_design(paths: ExperimentPaths) -> RunStatus:
    """Return the status of an experiment that is not frozen yet."""
    from fairtrial.model.schedule import count_trials
    from fairtrial.workflows.project import open_project

    with open_project(paths) as project:
        experiment = project.experiment
    if project.stop.cancelled.is_set():  # a project holds Ctrl-C back
        raise KeyboardInterrupt
    return {
        **count_states((), count_trials(experiment)),
        "spend_usd": None,
        "known_usd": 0.0,
        "unpriced_requests": 0,
        "faults": {},
        "stopped": None,
        "frozen": False,
        "simulated": experiment.simulated,
        "in_progress": False,
        "waiting": None,
        "wait_seconds": None,
        "running": [],
    }
