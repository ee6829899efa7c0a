"""Renders one trial's details as text, Markdown or JSON, for `show` and `try`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from fairtrial.analysis.result import Trial
from fairtrial.core.text import escape_unprintable, format_count, format_duration, shorten_to_line
from fairtrial.grading.results import PASSED
from fairtrial.inspection.details import Step, TrialDetails
from fairtrial.report import wording
from fairtrial.report.document import Bullets, Element, Heading, Paragraph, render_markdown, render_text

_MAX_LINES, _MAX_TESTS, _MAX_OUTPUT_LINES, _MAX_RESULT_LINES = 200, 50, 40, 4
_MAX_UNKEPT_LINES = 1000  # what a try does not print is gone, and has been paid for
_MAX_LINE_CHARACTERS = 2000
_WIDTH = 80
_REMINDER_START = "\n\n<system-reminder>\n"  # Claude Code adds these to results, where they crowd out the rest
_STEP_MARKS = {"text": "| ", "call": "> ", "result": "    ", "stdout": "| ", "stderr": "! ", "note": ""}
_UNREADABLE = "Not in this copy of the record: it was withheld or changed, is too large, or was never kept."


@dataclass(frozen=True)
class CodeBlock:
    """Lines that keep their breaks and spaces, such as a diff. The reports' own elements are single paragraphs."""

    lines: Sequence[str]
    language: str = "text"


TrialElement = Element | CodeBlock


def render_parts(parts: Iterable[TrialElement], form: str) -> str:
    """Return a trial's document as Markdown if `form` is "md", and otherwise as plain text."""
    chunks = []
    for part in parts:
        if not isinstance(part, CodeBlock):
            text = render_markdown([part]) if form == "md" else render_text([part], _WIDTH)
            chunks.append(text if isinstance(part, Heading) and form != "md" else f"{text}\n")
            continue
        lines = [escape_unprintable(line) for line in part.lines]
        if form == "md":
            fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
            chunks.append("\n".join([fence + part.language, *lines, fence, "\n"]))
        else:  # indented, so that nothing an agent wrote can pass for a heading or a score
            chunks.append("".join(f"  {line}\n" if line else "\n" for line in lines) + "\n")
    return "".join(chunks).rstrip("\n") + "\n"


def build_trial_json(details: TrialDetails) -> dict[str, Any]:
    """Return the trial as a result has it, with its evidence as further fields."""
    evidence = ("simulated", "faults", "delivery_problems", "diff", "reply", "commits", "tests")
    steps = [asdict(step) for step in details.steps]
    return asdict(details.trial) | {"steps": steps} | {name: getattr(details, name) for name in evidence}


def build_trial_document(
    details: TrialDetails, title: str, *, full: bool, with_steps: bool = True, is_kept: bool = True
) -> Iterator[TrialElement]:
    """Yield a trial's work and then its scores, which so stay on the screen. Without `full`, long texts are cut."""
    trial, most = details.trial, None if full else _MAX_LINES if is_kept else _MAX_UNKEPT_LINES
    yield Heading(title, level=1)
    if details.simulated:
        yield Paragraph(wording.SIMULATED_NOTICE, strong=True)
    if trial.sections is not None:
        yield Paragraph(f"The sections that it had: {', '.join(trial.sections) or 'none'}.")
    if with_steps:
        yield from _describe_phases([step for step in details.steps if not _is_reply(step, details)], full)
    elif details.has_failed:
        yield from _describe_phases([step for step in details.steps if step.kind in ("stdout", "stderr")], full)
    if trial.status == "graded" or details.diff is not None:
        yield from _describe_text("Diff", details.diff, "It changed no file.", most, "diff")
    if trial.status == "graded":
        yield from _describe_text("Reply", details.reply, "It gave none.", most)
        if details.commits:
            yield from _describe_text("Commits", details.commits, "", most)
        yield from _describe_tests(details, full)
        yield from _describe_checks(details)
        yield from _describe_judgement(trial)
    for heading, items in (("Delivery problems", details.delivery_problems), ("Faults", details.faults)):
        if items:
            yield from (Heading(heading), Bullets(items))
    yield from _describe_outcome(details)


def _is_reply(step: Step, details: TrialDetails) -> bool:
    return step.kind in ("stdout", "text") and step.text.strip() == (details.reply or "").strip()


def _cut_lines(text: str, most: int | None) -> list[str]:
    """Return a text's lines: all of them for None, and otherwise at most about `most`, from its start and its end."""
    lines = text.replace("\r\n", "\n").strip("\n").split("\n")
    if most is None:
        return lines
    if len(lines) > most + 1:
        lines[most // 2 : -most // 2] = [f"[… {format_count(len(lines) - most, 'line')} left out; --full shows them]"]
    return [line if len(line) <= _MAX_LINE_CHARACTERS else f"{line[:_MAX_LINE_CHARACTERS]}…" for line in lines]


def _describe_text(
    title: str, text: str | None, empty: str, most: int | None, language: str = "text"
) -> list[TrialElement]:
    if text is None or not text.strip():
        return [Heading(title), Paragraph(_UNREADABLE if text is None else empty)]
    return [Heading(title), CodeBlock(_cut_lines(text, most), language)]


def _describe_phases(steps: Sequence[Step], full: bool) -> Iterator[TrialElement]:
    for (phase, is_prompt), group in groupby(steps, lambda step: (step.phase, step.kind == "prompt")):
        yield Heading(("Prompt" if is_prompt else "Steps") + ("" if phase == "main" else f" of {phase}"))
        lines, conversation = [], 1
        for step in group:
            if step.conversation != conversation:
                lines += ["", f"Conversation {(conversation := step.conversation)}"]
            most = {"prompt": _MAX_LINES, "result": _MAX_RESULT_LINES}.get(step.kind, _MAX_OUTPUT_LINES)
            text = step.text if full or step.kind != "result" else step.text.partition(_REMINDER_START)[0]
            lines += [_STEP_MARKS.get(step.kind, "") + line for line in _cut_lines(text, None if full else most)]
        yield CodeBlock(lines)


def _describe_tests(details: TrialDetails, full: bool) -> Iterator[TrialElement]:
    has_missed = any(passed < total for passed, total in details.trial.passed.values())
    if has_missed and set(details.tests.values()) != {PASSED} and details.suite_output.strip():
        yield from _describe_text("Suite output", details.suite_output, "", None if full else _MAX_OUTPUT_LINES)
    if details.tests:
        tests = sorted(details.tests.items(), key=lambda test: test[1] == PASSED)
        lines = [f"{shorten_to_line(status, 20):7} {shorten_to_line(test)}" for test, status in tests]
        if not full and (rest := [status for _, status in tests[_MAX_TESTS:]]):
            more = format_count(len(rest), "more test")
            lines[_MAX_TESTS:] = [f"[… {more}, of which {rest.count(PASSED):,} passed; --full shows them]"]
        yield from (Heading("Tests"), CodeBlock(lines))


def _describe_checks(details: TrialDetails) -> Iterator[TrialElement]:
    declared, lines = {check.name: check for check in details.task.checks}, []
    for result in details.trial.checks:
        check = declared[result.name]
        labels = " (model-judged)" * (check.kind == "judge") + " (in no score)" * (not check.layers)
        lines.append(f"{'passed' if result.passed else 'failed':7} {shorten_to_line(result.name)}{labels}")
        lines += [f"{'':10}{shorten_to_line(text)}" for text in (result.reason, *result.evidence[:3]) if text]
    if lines:
        yield from (Heading("Checks"), CodeBlock(lines))


def _describe_judgement(trial: Trial) -> Iterator[TrialElement]:
    if (judged := trial.judged) is None:
        return
    marks = {name: f"{score:.0%}" for name, score in judged.dimensions.items()} | judged.requirements
    reasons = {reason.about: reason.text for reason in reversed(judged.reasons)}
    yield Heading("Rubric (model-judged)")
    yield Bullets([f"{name}: {mark}. {reasons.get(name, '')}" for name, mark in marks.items()])


def _describe_outcome(details: TrialDetails) -> Iterator[TrialElement]:
    trial = details.trial
    yield Heading("Outcome")
    if trial.status != "graded":
        yield Paragraph("No score: a fault ended the attempt, and a fault is not held against the arm.", strong=True)
        return
    judged_layers = {layer for check in details.task.checks_of_kind("judge") for layer in check.layers}
    facts = [
        f"{layer}: {passed:g}/{total:g}" + " (with model-judged checks)" * (layer in judged_layers)
        for layer, (passed, total) in trial.passed.items()
    ]
    if trial.judged and (score := trial.metrics.get("judge")) is not None:
        facts.append(f"judge: {score:.0%} (model-judged)")
    if (seconds := trial.metrics.get("seconds")) is not None:
        facts.append(f"time: {format_duration(seconds)}")
    if trial.usage:
        facts.append(f"the arm's cost: {wording.format_dollars(trial.metrics.get('cost_usd'))}")
    yield Bullets([*facts, f"flags: {', '.join(trial.flags) or 'none'}"])
