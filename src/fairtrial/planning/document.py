"""Builds the document that `plan` prints for people to read."""

from collections.abc import Iterator

from fairtrial.analysis.phrases import (
    format_effect_size,
    format_effect_with_unit,
    format_margin,
    format_share_range,
)
from fairtrial.core.text import format_count, format_duration, join_names
from fairtrial.planning.command import CostEstimate, Plan
from fairtrial.planning.dollars import format_rough_usd
from fairtrial.report.document import Bullets, Element, Heading, Paragraph, TextTable, build_section

_MAX_CELL_LENGTH = 40
_MAX_SETTINGS_LISTED = 60


def build_plan_document(plan: Plan) -> Iterator[Element]:
    """Yield the headings, paragraphs and tables of a plan's report."""
    experiment = plan.experiment
    yield Heading(f"Plan: {experiment.name}", level=1)
    yield from (Paragraph(f"Warning ({finding.code}): {finding.message}", strong=True) for finding in plan.findings)
    if ablation := experiment.ablation:
        intro = Paragraph(f"Each trial has a random half of the sections of {ablation.file}, and its partner the rest.")
        rows = [(section.name, f"{section.characters:,}") for section in ablation.sections]
        yield from build_section("The sections", intro, TextTable(("section", "characters"), rows))
    elif len(experiment.arms) > 1:
        yield from build_section("What differs between the arms", *_describe_arm_differences(plan))
    else:
        yield from build_section("The arm", Bullets([f"{key}: {value}" for key, value in plan.same.items()]))
    instruction_files = Bullets(list(_list_instruction_files(plan)))
    yield from build_section("Instruction files that each arm is expected to load", instruction_files)
    yield from build_section("What the design can find", *_describe_size(plan), *_describe_power(plan))
    yield from build_section("The chance of finding a factor's main effect", _build_main_effects_table(plan))
    yield from build_section("What each question takes, four times in five", _build_questions_table(plan))
    yield from build_section("How sure the rates will be", _build_rates_table(plan))
    yield from build_section("Ways to spend the budget", *_describe_budget_options(plan))
    yield from build_section("What to change", Bullets(plan.advice))
    yield from build_section("Assumptions", Bullets(plan.assumptions))


def _describe_arm_differences(plan: Plan) -> Iterator[Element]:
    names = [arm.name for arm in plan.experiment.arms]
    note = "" if plan.differences else " Nothing differs."
    yield Paragraph(f"The control is {plan.experiment.design.control}.{note}")
    rows = [(key, *(by[arm] or "(none)" for arm in names)) for key, by in plan.differences.items()]
    # A table would cut a long value short, perhaps before the part that differs.
    long = [row for row in rows if max(map(len, row)) > _MAX_CELL_LENGTH]
    if short := [row for row in rows if max(map(len, row)) <= _MAX_CELL_LENGTH]:
        yield TextTable(("setting", *names), short)
    if long:
        yield Bullets([line for key, *_ in long for line in _list_arms_by_value(key, plan.differences[key])])
    same = join_names(list(plan.same), _MAX_SETTINGS_LISTED) or "nothing"
    yield Paragraph(f"The same in every arm, and so not tested: {same}.")


def _list_arms_by_value(key: str, by_arm: dict[str, str]) -> Iterator[str]:
    """Yield a line for each value of a setting, naming the arms that have it. Arms that lack it are left out."""
    for value in dict.fromkeys(filter(None, by_arm.values())):
        arms = [arm for arm, other in by_arm.items() if other == value]
        yield f"{key} of {join_names(arms, len(arms))}: {value}"


def _list_instruction_files(plan: Plan) -> Iterator[str]:
    if all(files is None for files in plan.instruction_files.values()):
        return
    every = len(plan.experiment.tasks)
    for arm, files in plan.instruction_files.items():
        paths = [path if len(on) == every else f"{path} (on {join_names(on)})" for path, on in (files or {}).items()]
        yield f"{arm}: {'unknown, as it runs a command' if files is None else join_names(paths, 20) or 'none'}"


def _describe_size(plan: Plan) -> Iterator[Element]:
    experiment, (trials, time, cost) = plan.experiment, _format_cost_estimate(plan.cap)
    design, decision = experiment.design, experiment.decision
    margin = format_margin(decision.margin, plan.scales[decision.metric])
    rule = f" Stopping: {design.stopping}. Margin: {margin}." if len(experiment.arms) > 1 else ""
    if decision.asks != "difference":
        rule += f" Asks: {decision.asks}."
    if decision.pass_fail:
        rule += " A trial passes or fails."
    if plan.guessed_usd:
        cost = "roughly {} to {}".format(*map(format_rough_usd, plan.guessed_usd))
    size = (
        f"{format_count(1 + plan.design.compared_arms, 'arm')} × {format_count(len(experiment.tasks), 'task')} × "
        f"{format_count(design.repeats, 'repeat')}"
    )
    if choosing := plan.design.selection_trials:
        size = f"{format_count(choosing, 'trial')} to choose among {len(experiment.arms) - 1} variants, then {size}"
    yield Paragraph(f"{size}: at most {trials} trials (time {time}, cost {cost}). Scope: {design.scope}.{rule}")
    if judge := plan.judge:
        usd = "unknown" if judge.usd is None else f"${judge.usd:,.2f}"
        yield Paragraph(
            f"The judge adds up to {format_count(judge.requests, 'request')} (cost {usd}), of which "
            f"{judge.before_trials:,} come before the first trial. An answer that is refused is asked for again."
        )


def _build_rates_table(plan: Plan) -> TextTable:
    rows = [
        (each.rate, format_count(each.observations, each.unit), *map(format_share_range, (each.if_half, each.if_none)))
        for each in plan.rates
    ]
    return TextTable(("rate", "from", "interval at 50%", "interval at 0%"), rows)


def _describe_power(plan: Plan) -> Iterator[Element]:
    if len(plan.experiment.arms) == 1:
        yield Paragraph("One arm gives rates with intervals, and no verdict.", strong=True)
        return
    yield Paragraph(_summarise_power(plan), strong=True)
    design, scale = plan.design, plan.scales[plan.experiment.decision.metric]
    if design.sections:
        columns = ["helps", "hurts", "not-found"]
    else:
        columns = ["better", "equivalent", "worse"] if design.asks == "difference" else list(design.verdicts)
        columns += ["inconclusive", "chosen", "confirmed"] if design.selection_trials else ["inconclusive"]
    rows = []
    for row in plan.section_power or plan.power:
        shares = (getattr(row, column.replace("-", "_")) for column in columns)
        chances = ("" if share is None else f"{share:.0%}" for share in shares)
        effect = format_effect_with_unit(row.effect, scale)
        rows.append((effect, *chances, *_format_cost_estimate(row.expected)))
    header = ("true effect", *columns, "mean trials", "time", "cost")
    known = [index for index in range(len(header)) if any(row[index] != "unknown" for row in rows)]
    yield TextTable([header[index] for index in known], [[row[index] for index in known] for row in rows])
    if design.selection_trials:
        yield Paragraph("Chosen is how often the good variant survives, and confirmed how often it then wins too.")
    if design.sections:
        yield Paragraph("A section that hurts by as much is found about as often.")


def _summarise_power(plan: Plan) -> str:
    design, metric = plan.design, plan.experiment.decision.metric
    scale = plan.scales[metric]
    if design.asks == "no-loss":
        equal = next(row for row in plan.power if row.effect == (0 if scale.range else 1))
        margin = format_margin(design.metrics[0].margin, scale)
        return f"If the arms are equal, it rules out a loss of {margin} on {metric} {equal.no_loss:.0%} of the time."
    what = "effect of a section" if design.sections else "gain"
    if plan.detectable_effect is None:
        return f"No {what} on {metric} is large enough to be found four times in five."
    gain = format_effect_size(plan.detectable_effect, scale)
    return f"The smallest {what} on {metric} that it finds four times in five is {gain}."


def _build_main_effects_table(plan: Plan) -> TextTable:
    scale = plan.scales[plan.experiment.decision.metric]
    effects = dict.fromkeys(each.effect for each in plan.main_effects)
    chances: dict[str, list[str]] = {}
    for each in plan.main_effects:
        chances.setdefault(each.factor, []).append(f"{each.differs:.0%}")
    header = ("factor", *(format_effect_with_unit(effect, scale) for effect in effects))
    return TextTable(header, [(factor, *row) for factor, row in chances.items()])


def _build_questions_table(plan: Plan) -> TextTable:
    margin = format_margin(plan.design.metrics[0].margin, plan.scales[plan.experiment.decision.metric])
    priced = any(each.usd is not None for each in plan.questions)
    rows = []
    for each in plan.questions:
        size = (
            ["out of reach", ""] if each.trials is None else [f"{each.tasks:,} × {each.repeats:,}", f"{each.trials:,}"]
        )
        if (each.selection_repeats or 1) > 1:
            size[0] += f" (selection_repeats = {each.selection_repeats:,})"
        if priced:
            size.append("" if each.usd is None else format_rough_usd(each.usd))
        rows.append((each.describe(margin), each.asks, str(each.pass_fail).lower(), *size))
    header = ["to show", "asks", "pass_fail", "tasks × repeats", "most trials"]
    if priced:
        header.append("guessed cost" if plan.guessed_usd else "cost")
    return TextTable(header, rows)


def _format_cost_estimate(estimate: CostEstimate) -> tuple[str, str, str]:
    time = "unknown" if estimate.hours is None else format_duration(estimate.hours * 3600)
    return f"{estimate.trials:,}", time, "unknown" if estimate.usd is None else f"${estimate.usd:,.2f}"


def _describe_budget_options(plan: Plan) -> Iterator[Element]:
    asks, rows = plan.design.asks, list[tuple[str, ...]]()
    for option in plan.budget or ():
        scale, effect, margin = plan.scales[option.metric], option.detectable_effect, option.equivalence_margin
        gain = "none" if effect is None else format_effect_size(effect, scale)
        narrowest = "none" if margin is None else format_margin(margin, scale)
        shape = f"{option.arms} × {option.tasks} × {option.repeats}"
        rows.append((option.change, shape, narrowest) if asks == "no-loss" else (option.change, shape, gain, narrowest))
    columns = {
        "difference": ("smallest gain found", "narrowest equivalence"),
        "gain": ("smallest gain found", "smallest gain ruled out"),
        "no-loss": ("smallest loss ruled out",),
    }
    last = ("smallest effect found", "smallest effect ruled out") if plan.design.sections else columns[asks]
    yield TextTable(("choice", "arms × tasks × repeats", *last), rows)
    if rows and plan.design.selection_trials:
        yield Paragraph("The selection trials are in the budget. After them, only two arms run these repeats.")
