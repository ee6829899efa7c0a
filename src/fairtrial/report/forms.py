"""Renders a result as text or Markdown, in the short form or the full one."""

from dataclasses import dataclass

from fairtrial.analysis.result import Result
from fairtrial.report import wording
from fairtrial.report.answer.location import Location
from fairtrial.report.answer.next_step import build_next_step
from fairtrial.report.answer.parts import SCREEN_COLUMNS, render_part_as_markdown, render_part_as_text
from fairtrial.report.answer.screen import build_screen
from fairtrial.report.document import Details, Element, Heading, Paragraph, render_markdown, render_text


@dataclass(frozen=True)
class Presentation:
    """How much of a result the text and Markdown forms show, and to whom."""

    full: bool = False
    study_rules: bool = False
    interim_scores: bool = True  # if not, an unfinished result shows no score, whatever else is asked for
    location: Location | None = None
    terminal_width: int | None = None  # None for a pipe or a file
    bold: bool = False


def render_result_as_text(result: Result, how: Presentation) -> str:
    """Return a result as text. The short form is always wrapped, and the full one only for a terminal.

    The short form is wrapped at 80 columns in a pipe, and at a terminal's own width up to 100. Commands and paths are
    never wrapped, so that they can be pasted. `NO_COLOR` turns off the bold labels.
    """
    width, with_scores = how.terminal_width or SCREEN_COLUMNS, result.complete or how.interim_scores
    if how.full and with_scores:
        from fairtrial.report.summary import build_result_document  # the usual, short form is quicker without it

        blocks = [render_text(build_result_document(result, with_command=not how.location), how.terminal_width)]
    else:
        lines = build_screen(result, how.location, with_scores=with_scores).render(width, how.bold)
        blocks = ["\n".join(lines) + "\n"]
    if how.study_rules and with_scores:
        blocks.append(render_text(_list_study_rules(result), how.terminal_width))
    if how.full and with_scores and how.location:
        step = build_next_step(result, how.location, is_full=True)
        blocks.append("\n".join(render_part_as_text(step, width, how.bold)) + "\n")
    return "\n".join(blocks)


def render_result_as_markdown(result: Result, how: Presentation) -> str:
    """Return a result as Markdown, with the full form folded under the short one. It names no path of this machine."""
    from fairtrial.report.summary import build_result_document

    with_scores = result.complete or how.interim_scores
    if how.full and with_scores:
        blocks = [render_markdown(build_result_document(result))]
    else:
        opening: list[Element] = [Heading(result.name, level=1), Paragraph(result.question)]
        if result.simulated:
            opening.append(Paragraph(wording.SIMULATED_NOTICE, strong=True))
        parts = build_screen(result, None, with_scores=with_scores, is_limited=False).parts
        blocks = [render_markdown(opening), *map(render_part_as_markdown, parts)]
        if with_scores:
            blocks.append(render_markdown([Details("The full result", list(build_result_document(result)))]))
    if how.study_rules and with_scores:
        blocks.append(render_markdown(_list_study_rules(result)))
    return "\n".join(blocks)


def _list_study_rules(result: Result) -> list[Element]:
    from fairtrial.report.summary import build_study_rules_section

    none = Paragraph("The two studies' rules say nothing here: they need a finished comparison of arms.")
    return build_study_rules_section(result) or [none]
