"""The model judge in a document: how it was set up, and what it scored."""

from collections.abc import Iterator
from statistics import fmean

from fairtrial.analysis.result import Result
from fairtrial.core.text import format_count, shorten_to_line
from fairtrial.model.experiment import Judge
from fairtrial.report import wording
from fairtrial.report.document import Bullets, Element, Paragraph, TextTable, build_section


def _build_judge_section(judge: Judge) -> Iterator[Element]:
    phase, rubric = judge.phase, judge.rubric
    command = phase.command if isinstance(phase.command, str) else " ".join(phase.command or ())
    who = (phase.agent or f"the command {command}") + (f" with {phase.model}" if phase.model else "")
    rows = [(name, "{} to {}".format(*d.scale), d.description, "") for name, d in rubric.dimensions.items()]
    rows += [(n, "pass, partial or fail", r.description, ", ".join(r.tests)) for n, r in rubric.requirements.items()]
    yield from build_section(
        "Judge",
        Paragraph(
            f"The metrics judge and judge.DIMENSION are model-judged, by {who}, {format_count(judge.repeats, 'time')} for "
            "each trial, without the arms' names or their own files. Every row weighs the same in judge."
        ),
        TextTable(("rubric", "scale", "description", "tests"), rows),
    )


def _build_judged_scores_section(result: Result) -> Iterator[Element]:
    judged = [(trial, trial.judged) for trial in result.trials if trial.judged]
    if not judged:
        return
    rows = [(name, *(wording.number(arm.means.get(name)) for arm in result.arms)) for name in result.model_judged]
    steady = [[j.agreement for t, j in judged if t.arm == a.name and j.agreement is not None] for a in result.arms]
    rows.append(("agreement with itself", *(wording.number(fmean(each) if each else None) for each in steady)))
    notes = [
        f"Note on {trial.id}{f', {note.about}' if note.about else ''} ({note.time}): {shorten_to_line(note.text, 2000)}"
        for trial, found in judged
        for note in found.notes
    ]
    grid = TextTable(("from 0 to 1", *(arm.name for arm in result.arms)), rows)
    yield from build_section("Model-judged scores", grid, *[Bullets(notes)] * bool(notes))
