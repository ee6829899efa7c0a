"""Findings on whether the design was sound and was kept: its warnings, amendments, isolation and environments."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import Comparison, Finding
from fairtrial.analysis.selection import compute_halving
from fairtrial.analysis.table import Table
from fairtrial.core.text import format_count, join_names


def find_calibration_warnings(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Repeat the warnings that were frozen with the design."""
    if table.registration:
        for warning in table.registration.all_warnings():
            yield Finding(code=warning.code, message=warning.message)


def find_post_hoc_changes(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of amendments and regrades that were made once scores could be seen."""
    for facts in table.run_facts.amendments:
        amendment, day = facts.summary, facts.summary.time[:10]
        if amendment.after_data and amendment.set_aside:
            yield Finding(
                code="amended-after-data",
                message=f"{join_names(amendment.changed, 3)} changed on {day}, when scores already existed, and "
                f"{format_count(amendment.set_aside, 'trial')} set aside. Trying again until an arm wins would "
                "look the same, so read the reason.",
            )
        if amendment.regraded:
            yield Finding(
                code="regraded",
                message=f"On {day}, when scores already existed, {format_count(amendment.regraded, 'trial')} "
                f"went through the grader again. {facts.verdict_change}",
            )
        if facts.post_hoc:
            yield Finding(
                code="post-hoc",
                message=f"{join_names(facts.post_hoc)} changed on {day}, when scores already existed. "
                "The verdict's error rate no longer holds: confirm it in a new experiment.",
            )


def find_outdated_selection(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of the first halving that the trials no longer bear out, since a regrade or an amendment came after it."""
    if table.selection is None or table.registration is None:
        return
    arms = {arm.name for arm in table.registration.experiment.arms}
    for number, taken in enumerate(table.selection.halvings, 1):
        running, kept = ([arm for arm in names if arm in arms] for names in (taken.means, taken.kept))
        if len(running) < len(taken.means):
            continue  # an amendment removed a variant, which `post-hoc` reports
        now = compute_halving(table.selection_table, running, number) if table.selection_table else None
        if now is None:
            change = "The design has changed since, and the trials that still count could not repeat it."
        elif set(now.kept) != set(kept):
            change = f"By the grades and the rule as they now are, it would have kept {join_names(now.kept)}."
        else:
            continue
        yield Finding(
            code="selection-outdated",
            message=f"Halving {number} kept {join_names(kept)}. {change} A verdict on the chosen arm still holds, "
            "since it rests on other trials, but a dropped variant may be better. Test that in a new experiment.",
        )
        return


def find_isolation_gaps(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of trials that had no sandbox or an open network, and so could have read the answers."""
    if table.registration is None:
        return
    experiment, exposed = table.registration.experiment, table.run_facts.unsandboxed_attempts
    if exposed or experiment.sandbox == "none":
        yield Finding(
            code="unisolated",
            message=f"{format_count(exposed, 'attempt')} ran with no sandbox, so the agents could have read the hidden "
            "suites, the references and each other's work.",
        )
    if open_arms := [arm.name for arm in experiment.arms if arm.network == "open"]:
        who = "The agent" if table.sections else join_names(open_arms)
        message = f"{who} had an open network, and so could have downloaded a published solution."
        yield Finding(code="open-network", message=message)


def find_rebuilt_environments(table: Table, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Warn of tasks that did not run on the very image and dependencies that were calibrated."""
    if tasks := sorted(
        table.run_facts.rebuilt_tasks | {trial.task for trial in table.graded if "rebuilt" in trial.flags}
    ):
        yield Finding(
            code="rebuilt",
            message=f"The image or the dependencies of {join_names(tasks)} were built again after calibration, or by "
            "each worker, so their versions may differ between trials. The reference still passed on the new build.",
        )
