"""Builds PREREGISTRATION.md, which describes the frozen design for people to read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from fairtrial.analysis.from_record import build_rule
from fairtrial.analysis.limitations import describe_one_sided_price
from fairtrial.analysis.phrases import format_margin, label_score
from fairtrial.analysis.result import Rule
from fairtrial.analysis.statements import describe_check
from fairtrial.analysis.task_choice import list_task_choice_limitations, summarise_task_choice
from fairtrial.config.differences import compare_arm_settings
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.model.experiment import Ablation, Experiment, Judge
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import PlannedTrial, count_selection_trials, count_trials, list_variants, plan_trials
from fairtrial.record.entries import AmendmentDetails
from fairtrial.report import wording
from fairtrial.report.calibration import build_calibration_document
from fairtrial.report.document import Bullets, Element, Heading, Paragraph, TextTable, build_section
from fairtrial.stats.selection import count_survivors
from fairtrial.trees.blobs import BlobStore

_MAX_BLOCKS_SHOWN = 200
_MAX_PLUGIN_PARTS_NAMED = 50
_FAILED_TRIAL_RULE = (
    "A trial that times out or fails is graded as it stands. Only an infrastructure fault earns another attempt."
)


def build_preregistration_document(
    registration: Registration, amendments: Sequence[AmendmentDetails], blobs: BlobStore
) -> Iterator[Element]:
    """Yield the content of PREREGISTRATION.md: the arms, tasks, calibration, decision rule, schedule and checksums."""
    experiment = registration.experiment
    yield Heading(f"Pre-registration: {experiment.name}", level=1)
    if experiment.simulated:
        yield Paragraph(wording.SIMULATED_NOTICE, strong=True)
    yield from build_section("Question", Paragraph(experiment.question))
    title = "Arms" if len(experiment.arms) > 1 else "The arm"
    yield from build_section("Sections" if experiment.ablation else title, *describe_arms(experiment, blobs))
    yield from build_section("Plugins", Bullets(list(_describe_plugins(experiment))))
    openings = {task.name: blobs.read(task.instruction)[:1000].decode(errors="ignore") for task in experiment.tasks}
    tasks = [(name, shorten_to_line(text, 160)) for name, text in openings.items()]
    yield from build_section("Tasks", TextTable(("task", "the instruction begins"), tasks))
    yield from _build_task_choice_section(experiment)
    yield from _build_checks_section(experiment)
    note = Paragraph(_describe_calibration(experiment))
    yield from build_section("Calibration", note, *build_calibration_document(registration.calibrations))
    if experiment.judge:
        yield from _build_judge_section(experiment, experiment.judge)
    if experiment.design.select:
        yield from build_section("Selection", Bullets(list(_describe_selection(experiment))))
    if len(experiment.arms) > 1:
        yield from build_section("Decision rule", Bullets(list(_describe_decision_rule(registration))))
    else:
        yield from build_section("What is measured", Bullets(list(_describe_single_arm_rule(registration))))
    yield from build_section("Warnings", Bullets([f"{w.code}: {w.message}" for w in registration.warnings]))
    yield from build_section("Schedule", *_describe_schedule(experiment))
    changes = [f"{amendment.reason} (changed: {join_names(amendment.changed)})" for amendment in amendments]
    yield from build_section("Amendments", Bullets(changes))
    yield from build_section("Versions", TextTable(("program", "version"), list(registration.versions.items())))
    starts = [
        (f"start of {task} for {arm}", tree) for task, by in registration.starts.items() for arm, tree in by.items()
    ]
    note = Paragraph("A folder's checksum is that of its list of files, which the record keeps in blobs/.")
    yield from build_section("Checksums", note, TextTable(("input", "SHA-256"), [*experiment.inputs.items(), *starts]))


def describe_arms(experiment: Experiment, blobs: BlobStore) -> Iterator[Element]:
    """Yield tables of the settings that differ between the arms, and of those that they share."""
    differ, same = compare_arm_settings(experiment, blobs)
    names = [arm.name for arm in experiment.arms]
    shared = TextTable(("setting", "value"), [*same.items(), ("sandbox", experiment.sandbox)])
    if experiment.ablation:
        yield from _describe_ablation(experiment.ablation)
        yield from (Paragraph("The same in every trial, and so not tested:"), shared)
        return
    if len(names) == 1:
        yield from (Paragraph(f"The only arm is {names[0]}, so nothing is compared."), shared)
        return
    what = "What differs between them:" if differ else "Nothing differs between them."
    yield Paragraph(f"The arms are {join_names(names, len(names))}. The control is {experiment.design.control}. {what}")
    if differ:
        rows = [(key, *(by_arm[arm] or "(none)" for arm in names)) for key, by_arm in differ.items()]
        yield TextTable(("setting", *names), rows)
    yield Paragraph("The same in every arm, and so not tested:")
    yield shared


def _describe_ablation(ablation: Ablation) -> Iterator[Element]:
    where = f"as the skill {ablation.skill}" if ablation.skill else f"at {join_names(ablation.paths)}"
    yield Paragraph(
        f"The file {ablation.file} has {len(ablation.sections)} sections, and a trial gets its part of it {where}. "
        "A block is two trials on one task. A fair coin gives each section to one of them, and the other lacks it. "
        "Any text before the first section is in every trial."
    )
    rows = [(str(number), each.name, f"{each.characters:,}") for number, each in enumerate(ablation.sections, 1)]
    yield TextTable(("number", "section", "characters"), rows)
    if copies := sorted({path for paths in ablation.copies.values() for path in paths}):
        yield Paragraph(f"Taken out of the tasks' trees, as they would repeat the file: {join_names(copies, 20)}.")


def _describe_selection(experiment: Experiment) -> Iterator[str]:
    design, variants = experiment.design, list_variants(experiment)
    steps = ", then ".join(map(str, count_survivors(len(variants))))
    yield (
        f"The variants {join_names(variants, len(variants))} run first, without the control: {steps} of them, each "
        f"with {format_count(design.selection_repeats, 'repeat')} of every task in each halving."
    )
    yield (
        f"A halving keeps the better half, rounded up, by {_label_metric(experiment, experiment.decision.metric)} "
        "over all selection trials so far. The seed breaks ties."
    )
    yield (
        f"The one that is left is compared with {design.control} on fresh trials. No selection trial counts in the "
        "verdict, which does not say that it is the best variant."
    )


def _describe_plugins(experiment: Experiment) -> Iterator[str]:
    for arm in experiment.arms[:1] if experiment.ablation else experiment.arms:
        for plugin in arm.plugins:
            who = "Every trial" if experiment.ablation else f"The arm {arm.name}"
            text = f"{who} loads the whole of {plugin.name}, with any commands, agents and hooks."
            for kind, names in (("Skills", plugin.skills), ("MCP servers", plugin.servers)):
                if names:
                    text += f" {kind}: {join_names(names, _MAX_PLUGIN_PARTS_NAMED)}."
            yield text


def _build_task_choice_section(experiment: Experiment) -> list[Element]:
    """Return how the mined tasks were chosen and what that rules out, or nothing if none was mined."""
    if (choice := summarise_task_choice(experiment.tasks)) is None:
        return []
    rows = [
        (task.task, task.order, f"{task.rank:,} of {task.candidates:,}", ", ".join(task.replaces))
        for task in choice.mined
    ]
    return build_section(
        "How the tasks were chosen",
        Paragraph(choice.summary),
        TextTable(("task", "order", "place", "replaces"), rows),
        Paragraph("So the result will not show:"),
        Bullets(list(list_task_choice_limitations(choice))),
    )


def _build_checks_section(experiment: Experiment) -> list[Element]:
    """Return a table of every task's checks, in which tasks that have the very same check share a row."""
    tasks = defaultdict(list)
    for task in experiment.tasks:
        for check in task.checks:
            statement = ("(model-judged) " if check.kind == "judge" else "") + describe_check(check)
            tasks[check.name, statement, check.rule, ", ".join(check.layers) or "in no score"].append(task.name)
    rows: list[tuple[str, ...]] = [
        ("every task" if len(names) == len(experiment.tasks) > 1 else ", ".join(names), *cells)
        for cells, names in tasks.items()
    ]
    header: tuple[str, ...] = ("task", "check", "passes when", "rule", "layer")
    if not any(row[3] for row in rows):
        header, rows = (*header[:3], header[4]), [(*row[:3], row[4]) for row in rows]
    note = "Each check counts as one test of its layer. The reading that the result gives a check is no verdict."
    if any(not check.layers for task in experiment.tasks for check in task.checks):
        note += " A check that some arm could not pass is shown, and is in no score."
    return build_section("Checks", Paragraph(note), TextTable(header, rows))


def _describe_calibration(experiment: Experiment) -> str:
    tests = "Tests passed, the same in each of three runs. Scores count against the test IDs frozen here."
    if not any(task.checks for task in experiment.tasks):
        return tests
    checks = "Checks passed, of those that could be tried on each solution. The untouched tree has no reply."
    return f"{tests} {checks} The two are added up." if any(task.suite for task in experiment.tasks) else checks


def _label_metric(experiment: Experiment, metric: str) -> str:
    """Return a metric's name, marked if it is the judge's score or a layer with a model-judged check."""
    checks = (check for task in experiment.tasks for check in task.checks_of_kind("judge"))
    return label_score(metric, [layer for check in checks for layer in check.layers])


def _describe_single_arm_rule(registration: Registration) -> Iterator[str]:
    rule = build_rule(registration)
    metric = _label_metric(registration.experiment, rule.metric)
    yield f"Metric: {metric}. A trial gives one value, and tasks weigh equally."
    if rule.pass_fail:
        yield wording.describe_pass_fail(rule)
    yield f"Scope: {rule.scope}. Every planned trial is run."
    yield f"The result gives rates with {wording.format_percent(1 - rule.alpha)} intervals, and no verdict."
    yield _FAILED_TRIAL_RULE


def _describe_decision_rule(registration: Registration) -> Iterator[str]:
    experiment = registration.experiment
    rule, family = build_rule(registration), experiment.contrast_count
    scale = rule.scales[rule.metric]
    how = f"from {scale.range[0]:g} to {scale.range[1]:g}" if scale.range else "compared as a ratio of geometric means"
    floor = f" A value under {scale.floor:g} counts as that." if scale.floor else ""
    yield (
        f"Metric: {_label_metric(experiment, rule.metric)}, {how}, {scale.better} being better. "
        f"A trial gives one value, and tasks weigh equally.{floor}"
    )
    if rule.pass_fail:
        yield wording.describe_pass_fail(rule)
    approving = {"difference": "better and equivalent need", "gain": "better needs", "no-loss": "no-loss needs"}
    for metric, loss in rule.guards.items():
        most = format_margin(loss, rule.scales[metric])
        yield f"Guard: {approving[rule.asks]} a loss on {_label_metric(experiment, metric)} of less than {most}."
    yield f"Scope: {rule.scope}. Stopping: {rule.stopping}" + (", and also for futility." if rule.futility else ".")
    if rule.stopping == "sequential":
        looks = ", ".join(f"{size} (z = {boundary:.3f})" for size, boundary, _ in rule.looks)
        unit = "rounds" if rule.scope == "these-tasks" else "tasks"
        yield f"Looks, by the number of {unit} finished, with their boundaries: {looks}."
    tests = "sections" if experiment.ablation else "comparisons"
    yield f"Alpha: {rule.alpha:g}" + (f", shared equally between {family} {tests}." if family > 1 else ".")
    yield from _describe_section_verdicts(rule) if experiment.ablation else _describe_verdicts(registration, rule)
    yield _FAILED_TRIAL_RULE


def _describe_section_verdicts(rule: Rule) -> Iterator[str]:
    margin = format_margin(rule.margin, rule.scales[rule.metric])
    yield "A section's effect compares the trials that had it with those that did not, block by block."
    yield "Helps or hurts: at some look, the section's interval excludes no effect."
    yield (
        f"Not found: its interval lies inside the margin of {margin}, or the last look is reached. "
        "That does not show it to be useless."
    )
    yield "The run goes on until every section has one of these verdicts."


def _describe_verdicts(registration: Registration, rule: Rule) -> Iterator[str]:
    """Yield what each verdict needs, and which interval it is read from."""
    scale = rule.scales[rule.metric]
    margin = format_margin(rule.margin, scale)
    has_tighter_interval = rule.pass_fail and (
        rule.scope == "these-tasks" or registration.experiment.design.repeats == 1
    )
    if has_tighter_interval:
        yield f"Interval: for passes and fails, the rule {registration.pass_fail_rule}, calibrated by simulation."
    if rule.asks == "difference":
        if has_tighter_interval and scale.range:
            yield "Better or worse: the interval shows a difference. It alone decides, and the p is only shown."
        else:
            yield "Better or worse: the permutation test and the interval both show a difference."
        yield f"Equivalent: the interval lies inside the margin of {margin}. Otherwise: inconclusive."
        return
    if rule.asks == "gain":
        yield "Asks: gain. Better: the whole interval shows a gain."
        yield f"No-gain: failing that, the interval rules out a gain of {margin}. Otherwise: inconclusive."
        yield f"The verdict is never worse{', unless a guard is broken' if rule.guards else ''}, and never equivalent."
    else:
        yield f"Asks: no-loss. No-loss: the interval rules out a loss of {margin}."
        yield "Worse: failing that, the whole interval shows a loss. Otherwise: inconclusive."
        yield "The verdict is never better, and never equivalent."
    yield f"The interval alone decides, and the p is only shown. {describe_one_sided_price(rule)}"


def _describe_schedule(experiment: Experiment) -> Iterator[Element]:
    trials, selecting = plan_trials(experiment), count_selection_trials(experiment, len(list_variants(experiment)))
    if selecting:
        trials = [trial for trial in trials if trial.halving is None]
        yield Paragraph(f"{format_count(selecting, 'selection trial')} come first. The trials that decide follow:")
    blocks = [list(block) for _, block in groupby(trials, lambda trial: trial.block)]
    shown, is_alone = blocks[:_MAX_BLOCKS_SHOWN], len(experiment.arms) == 1
    unit, in_blocks = ("trial", "") if is_alone else ("block", f" in {format_count(len(blocks), 'block')}")
    yield Paragraph(
        f"{format_count(count_trials(experiment) - selecting, 'trial')}{in_blocks}, "
        f"{format_count(experiment.design.repeats, 'repeat')} of each task, "
        f"launched in the order that seed {experiment.design.seed} gives."
        + (f" The first {_MAX_BLOCKS_SHOWN} {unit}s are shown." if len(blocks) > _MAX_BLOCKS_SHOWN else "")
    )
    rows = [(str(n), b[0].task, str(b[0].repeat), _describe_block(experiment, b)) for n, b in enumerate(shown, 1)]
    header = (unit, "task", "repeat", "sections of each trial, in order" if experiment.ablation else "arms, in order")
    yield TextTable(header[:-1], [row[:-1] for row in rows]) if is_alone else TextTable(header, rows)


def _describe_block(experiment: Experiment, block: Sequence[PlannedTrial]) -> str:
    """Return what sets a block's trials apart, in launch order."""
    if experiment.ablation:
        return "; ".join(", ".join(str(at + 1) for at in trial.sections or ()) or "none" for trial in block)
    variants = list_variants(experiment)
    return ", ".join(dict.fromkeys("the chosen variant" if trial.arm in variants else trial.arm for trial in block))


def _build_judge_section(experiment: Experiment, judge: Judge) -> Iterator[Element]:
    phase, rubric = judge.phase, judge.rubric
    command = phase.command if isinstance(phase.command, str) else " ".join(phase.command or ())
    who = (phase.agent or f"the command {command}") + (f" with {phase.model}" if phase.model else "")
    rows = [(name, "{} to {}".format(*d.scale), d.description, "") for name, d in rubric.dimensions.items()]
    rows += [(n, "pass, partial or fail", r.description, ", ".join(r.tests)) for n, r in rubric.requirements.items()]
    times = "once" if judge.repeats == 1 else f"{judge.repeats} times"
    how = f"by {who}, {times} for each trial, without the arms' names or their own files."
    yield Heading("Judge")
    if judge.has_rubric:
        sees = " It also sees the reply and the commit messages." if judge.sees_reply else ""
        yield Paragraph(
            f"The metrics judge and judge.DIMENSION are model-judged, {how} Every row weighs the same in judge.{sees}"
        )
        yield TextTable(("rubric", "scale", "description", "tests"), rows)
    if any(task.checks_of_kind("judge") for task in experiment.tasks):
        majority = " A check passes if more than half of its answers say so." if judge.repeats > 1 else ""
        yield Paragraph(
            f"The model-judged checks are answered {how} The judge sees the instruction, the reply, the commit "
            f"messages and the files, and no transcript.{majority}"
        )
