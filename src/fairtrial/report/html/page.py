"""Assembles the HTML report from the Jinja templates, within a size limit.

The page reads without JavaScript, shows text from the record only as text, and marks each cut where it makes it.
"""

import base64
import hashlib
from functools import cache
from html import escape
from itertools import chain
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from fairtrial.analysis.correctness import describe_correctness
from fairtrial.analysis.phrases import describe_trade_off
from fairtrial.analysis.result import Result
from fairtrial.analysis.statements import describe_check
from fairtrial.core.text import escape_unprintable, format_count, join_names, shorten_to_line
from fairtrial.model.outcome import ENDED_EARLY_FLAG
from fairtrial.record.folder import Record
from fairtrial.report import ablation, check_rows, rates, rule_rows, wording
from fairtrial.report.ablation_checks import build_ablation_checks_section
from fairtrial.report.citations import split_quote
from fairtrial.report.document import render_text
from fairtrial.report.html import charts, check_tables, evidence, provenance, score_tables
from fairtrial.report.html.ablated_file import read_ablated_file
from fairtrial.report.selection import SelectionSummary, summarise_selection
from fairtrial.report.summary import (
    build_closing_sections,
    build_effects_sections,
    build_result_document,
    build_score_sections,
    build_study_rules_section,
)
from fairtrial.report.view import build_view

MAX_PAGE_BYTES = 9_000_000
_RESERVED_BYTES = 30_000  # the style, the script and what surrounds the blocks
_SELECTION_SHARE = 0.25  # of the room for trials
_ARM_COLOUR_COUNT = 9
_ASSETS_FOLDER = Path(__file__).parent


def render_html(result: Result, record: Record | None) -> str:
    """Return a result as one self-contained web page, which is the same for the same input.

    `record` supplies the evidence, and is None for imported results. If drawing fails, the page holds the text report.
    """
    try:
        return _render_full_page(build_view(result), summarise_selection(result), record)
    except Exception as error:  # a run that has been paid for must not end in a drawing error
        return _render_fallback_page(result, error)


def _render_full_page(result: Result, selection: SelectionSummary | None, record: Record | None) -> str:
    template, rule = _create_jinja_environment().get_template, result.decision
    shown = evidence.select_blocks(result.trials, check_rows.list_arm_names(result))
    shown_of_selection = evidence.select_blocks(selection.trials, selection.variants) if selection else []
    trials = [trial for block in shown for trial in block]
    others = selection.variants if selection else [arm.name for arm in result.arms if arm.name != rule.control]
    checked_tasks = check_tables.read_checked_tasks(record)
    context: dict[str, Any] = {
        "result": result,
        "record": record,
        "rule": rule,
        "scale": rule.scales[rule.metric],
        "is_alone": not others,
        "ablated": read_ablated_file(result, record),
        "selection": selection,
        "checks": check_tables.build_checks_section(result),
        "ablation_checks": list(build_ablation_checks_section(result)),
        "treatment_costs": list(rule_rows.build_cost_elements(result)),
        "checked_tasks": checked_tasks,
        "lacking_quotes": check_tables.find_trials_lacking_quotes(result, record),
        "triggers": rates.list_rates_below_headline(result),
        "misfired": check_tables.list_misfired_prompts(result, checked_tasks),
        "colour": {rule.control: "c0" if others else "c1"}
        | {arm: f"c{n % _ARM_COLOUR_COUNT + 1}" for n, arm in enumerate(others)},
        # Names never become attributes: an anchor is a number.
        "anchor": {id(trial): f"t{n}" for n, trial in enumerate(chain(trials, *shown_of_selection))},
        "graded": sum(trial.status == "graded" for trial in result.trials),
        "needed": sum(trial.status != "unneeded" for trial in result.trials),
        "judge_section": score_tables.build_judge_section(result, trials),
        "code": charts.build_code_metrics_section(result),
    }
    top = template("verdict.html").render(context)
    top += template("ablation.html").render(context)
    top += template("checks.html").render(context)
    top += template("charts.html").render(
        context,
        dots=charts.build_dot_plot(result, trials),
        plotted=sum(trial.status != "unneeded" for trial in trials),
        scatter=charts.build_cost_scatter(result),
        factorial=score_tables.build_factorial_grid(result),
        recordings=score_tables.read_cell_recordings(result, trials, record),
        effects=list(build_effects_sections(result)),
        discriminating=score_tables.find_discriminating_tests(result, record.history) if record else None,
    )
    top += template("judge_and_code.html").render(context)
    if record:  # read here, where mypy can check the names
        context.update(history=record.history, ledger_length=record.ledger.length, ledger_head=record.ledger.head)
    end = template("provenance.html").render(
        context,
        tables=[*build_score_sections(result), *build_closing_sections(result)],
        study_rules=build_study_rules_section(result),
    )
    bytes_left = MAX_PAGE_BYTES - _RESERVED_BYTES - len(top.encode()) - len(end.encode())
    block = template("block.html")

    def render_block(cards: list[evidence.TrialCard]) -> str:
        return block.render(context, cards=cards)

    for_selection = int(bytes_left * _SELECTION_SHARE) if selection else 0
    drawn = evidence.render_blocks(shown, record, render_block, bytes_left - for_selection)
    context["drawn_of_selection"] = of_selection = evidence.render_blocks(
        shown_of_selection, record, render_block, for_selection
    )
    style, script = ((_ASSETS_FOLDER / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    parts = {"top": top, "end": end, "blocks": "".join(drawn.html), "style": style, "script": script}
    parts["selection_blocks"] = "".join(of_selection.html)
    parts["policy"] = (
        f"default-src 'none'; style-src {_hash_for_csp(style)}; script-src {_hash_for_csp(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return template("page.html").render(context, drawn=drawn, **{name: Markup(html) for name, html in parts.items()})


@cache
def _create_jinja_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_ASSETS_FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
    )
    environment.globals.update(
        wording=wording, charts=charts, provenance=provenance, check_rows=check_rows, rates=rates
    )
    environment.globals.update(
        describe_check=describe_check, split_quote=split_quote, ENDED_EARLY_FLAG=ENDED_EARLY_FLAG
    )
    environment.globals.update(format_count=format_count, join_names=join_names, object_id=id)
    environment.globals.update(describe_trade_off=describe_trade_off, ablation=ablation)
    environment.globals.update(describe_correctness=describe_correctness, rule_rows=rule_rows)
    environment.filters.update(
        metric_value=wording.format_metric_value, shorten=shorten_to_line, class_name=lambda block: type(block).__name__
    )
    environment.tests.update(judged=lambda metric: metric.partition(".")[0] == "judge")
    return environment


def _hash_for_csp(source: str) -> str:
    """Return the Content-Security-Policy source that allows exactly this inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _render_fallback_page(result: Result, error: Exception) -> str:
    why = escape(shorten_to_line(f"{type(error).__name__}: {error}"))
    return (
        '<!doctype html><meta charset="utf-8">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'"><title>fairtrial</title>'
        f"<p>The full page could not be drawn ({why}). Please report this as a bug in fairtrial.</p>"
        f"<pre>{escape(render_text(build_result_document(result)))}</pre>\n"
    )
