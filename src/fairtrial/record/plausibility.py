"""Refuses stored values that no fairtrial would have written, before they can hang or crash an analysis."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from fairtrial.core import limits
from fairtrial.core.errors import CheckFailed
from fairtrial.core.text import shorten_to_line
from fairtrial.model.experiment import ABLATION_ARMS
from fairtrial.model.registration import Registration, comparable_scales
from fairtrial.model.schedule import count_trials
from fairtrial.record.history import History

PATTERN_SECONDS = 5.0


@contextmanager
def cpu_limit(seconds: float, what: str) -> Iterator[None]:
    """Raise CheckFailed if the block takes more than `seconds` of CPU time. Off the main thread, it does nothing."""
    # A signal is the one thing that interrupts a regular expression, and only the main thread gets one.
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> NoReturn:
        raise CheckFailed(f"{what} took more than {seconds:g} seconds, which no honest record needs.")

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@contextmanager
def untrusted_record() -> Iterator[None]:
    """Turn errors that a forged ledger value may cause in this block into CheckFailed. No check foresees them all."""
    try:
        yield
    except (ArithmeticError, LookupError, ValueError, TypeError, StopIteration, AssertionError) as error:
        raise CheckFailed(
            f"ledger.jsonl holds a value that fairtrial cannot work with ({shorten_to_line(repr(error), 200)}). "
            "Check the record with `fairtrial verify`. If that passes, this is a bug in fairtrial."
        ) from error


def check_registration(registration: Registration) -> None:
    """Raise CheckFailed if a registration has sizes or rules that fairtrial would never have frozen."""
    experiment = registration.experiment
    arms, tasks = {arm.name for arm in experiment.arms}, {task.name for task in experiment.tasks}
    design, decision, planned = experiment.design, experiment.decision, count_trials(experiment)
    ablation = experiment.ablation
    sections = [section.name for section in ablation.sections] if ablation else []
    sizes, scales = [look[0] for look in registration.looks], comparable_scales(experiment, registration.calibrations)
    checks = {
        "arms": 1 <= len(arms) == len(experiment.arms) <= limits.ARMS and experiment.design.control in arms,
        "number of trials": 0 < planned <= limits.PLANNED_TRIALS and len(tasks) == len(experiment.tasks),
        "selection": design.selection_repeats > 0 and (not design.select or (len(arms) > 2 and design.repeats > 0)),
        "ablation": ablation is None
        or (
            arms == set(ABLATION_ARMS)
            and 0 < len(set(sections)) == len(sections) <= limits.SECTIONS
            and not design.select
        ),
        "decision": 0 < decision.alpha < 1 and min([decision.margin, *decision.guards.values()]) >= 0,
        "deciding metrics": {decision.metric, *decision.guards} <= scales.keys(),
        "metrics": all(not s.range or s.range[0] < s.range[1] for s in experiment.metrics.values()),
        "looks": len(sizes) <= 100
        and sizes == sorted(set(sizes))
        and all(0 < size <= experiment.stage_count and 0 <= alpha < 1 for size, _, alpha in registration.looks),
        "calibrations": tasks == registration.calibrations.keys(),
        "starting trees": all(arms <= registration.starts.get(task, {}).keys() for task in tasks),
        "judge": experiment.judge is None or 0 < experiment.judge.repeats <= 25,
        "checks": all(len(task.checks) <= limits.CHECKS for task in experiment.tasks),
        "prices": all(price.tiers for price in registration.prices),
    }
    for what, holds in checks.items():
        if not holds:
            raise CheckFailed(f"The registration's {what} cannot be right: fairtrial would not have frozen that.")


def check_history(history: History) -> None:
    """Raise CheckFailed if a record's registration, scores or price patterns are impossible."""
    check_registration(history.registration)
    models = {p.model or "" for arm in history.registration.experiment.arms_and_judge for p in arm.phases}
    models.update(spent.model for spent in history.all_requests())
    for attempt in history.all_attempts():
        if attempt.outcome is None:
            continue
        models.update(model for phase in attempt.outcome.phases for model in phase.usage)
        grade = attempt.outcome.grade
        if grade and not all(0 <= passed <= total and total for passed, total in grade.layers.values()):
            raise CheckFailed(f"{attempt.trial[:80]!a} has a score that is not a share of its tests.")
    prices = history.price_list()
    with cpu_limit(PATTERN_SECONDS, "Matching the frozen price patterns"):
        try:
            for model in models:
                prices.find_tiers(model)
        except (re.error, RecursionError, OverflowError):
            raise CheckFailed("A frozen price pattern is not a regular expression.") from None
