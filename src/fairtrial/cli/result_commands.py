"""The commands that inspect and publish results: report, note, verify, export, gate, analyze."""

from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairtrial.cli import options
from fairtrial.cli.doctor_command import doctor
from fairtrial.cli.options import CURRENT_FOLDER, FolderArgument, FormatOption, OutputFormat, RecordOption, ResultFormat
from fairtrial.cli.output import print_in_format, print_stderr, print_stdout, show_progress
from fairtrial.cli.result_output import FullOption, StudyRulesOption, choose_presentation
from fairtrial.cli.status_command import status
from fairtrial.core.errors import BadInput
from fairtrial.core.text import format_count, join_names

if TYPE_CHECKING:
    from fairtrial.publishing.verification import Verification
    from fairtrial.report.document import Element

RecordSourceArgument = Annotated[
    Path, typer.Argument(metavar="[DIR]", help="An experiment's folder, a record, or an export.")
]


class RequireChoice(StrEnum):
    """The values of `gate --require`: what a result must show for the gate to pass."""

    no_harm = "no-harm"
    not_worse = "not-worse"
    better = "better"


class AsksChoice(StrEnum):
    """The values of `analyze --asks`: the question that the verdict answers."""

    difference = "difference"
    gain = "gain"
    no_loss = "no-loss"


def report(
    folder: FolderArgument = CURRENT_FOLDER,
    record: RecordOption = None,
    form: Annotated[
        ResultFormat | None, typer.Option("--format", help="Default: as --out's name says, or text.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it to this file.")] = None,
    full: FullOption = False,
    study_rules: StudyRulesOption = False,
) -> None:
    """Print the result, from the record alone."""
    from fairtrial.workflows.report import render_report

    if form is None:
        suffix = out.suffix.lower() if out else ""
        form = next((known for known in ResultFormat if suffix == f".{known}"), ResultFormat.text)
    paths = options.resolve_paths(folder, record)
    text = render_report(paths, form, choose_presentation(paths, full=full, study_rules=study_rules, to_file=bool(out)))
    if out:
        out.write_bytes(text.encode(errors="replace"))
    else:
        print_stdout(text)


def note(
    trial: Annotated[str, typer.Argument(metavar="TRIAL", help="The trial's ID, as the report gives it.")],
    text: Annotated[str, typer.Option("--text", metavar="TEXT", help="The note. Readers will see it.")],
    folder: FolderArgument = CURRENT_FOLDER,
    about: Annotated[str | None, typer.Option(metavar="NAME", help="One dimension or requirement.")] = None,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Add a note to a trial's model-judged score. It is shown, and changes nothing."""
    from fairtrial.report.document import Paragraph
    from fairtrial.workflows.note import add_note

    added = add_note(options.resolve_paths(folder, record), trial, text, about)
    data = {"trial": added.trial, "text": added.text, "about": added.about}
    print_in_format(form, data, [Paragraph(f"Added the note to {trial}. No score changed.")])


def verify(
    folder: RecordSourceArgument = CURRENT_FOLDER,
    replay: Annotated[bool, typer.Option("--replay", help="Also grade each delivered tree again.")] = False,
    sandbox: Annotated[
        str | None, typer.Option(metavar="NAME", help="For --replay (default: auto). none runs its code as you.")
    ] = None,
    build: Annotated[
        bool, typer.Option("--build", help="For --replay: run the record's setup and Dockerfiles, with the network.")
    ] = False,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Check the ledger, the inputs and the evidence, and compute every number again. Exit 1 on a mismatch."""
    from fairtrial.publishing.verify import verify as verify_record

    if (sandbox or build) and not replay:
        raise BadInput(f"{'--sandbox' if sandbox else '--build'} is for a replay. Add --replay, or leave it out.")
    with show_progress() as progress:
        paths, replay_in = options.resolve_paths(folder, record), (sandbox or "auto") if replay else None
        verification = verify_record(paths, replay_in=replay_in, build=build, progress=progress)
    print_in_format(form, verification.to_dict(), _build_verification_document(verification))
    if verification.problems:
        raise typer.Exit(1)


def _build_verification_document(checks: "Verification") -> "Iterator[Element]":
    from fairtrial.report.document import Bullets, Paragraph, build_section

    problems = list(checks.problems)
    if checks.withheld and len(problems) == 1 and problems[0].startswith("Cannot replay"):
        headline = "The record verifies, apart from what is withheld, but cannot be replayed."
    elif problems:
        headline = f"The record does not verify: {format_count(len(problems), 'problem')}."
    elif checks.withheld_files:
        headline = "The record verifies, apart from what is withheld."
    else:
        headline = "The record verifies."
    yield Paragraph(headline, strong=True)
    if problems:
        yield Bullets(problems)
    yield from build_section("Checked", Bullets([f"{what}: {n:,}" for what, n in checks.checked.items() if n > 0]))
    unchecked = [f"{what}: {n:,}" for what, n in checks.unchecked.items() if n > 0]
    if checks.withheld:
        files = format_count(len(checks.withheld_files), "file")
        unchecked.insert(0, f"withheld {join_names(checks.withheld)}: {files}")
    yield from build_section("Not checked", Bullets(unchecked))
    yield from build_section("Notes", Bullets(list(checks.notes)))
    if checks.head:
        yield Paragraph(f"The ledger's head is {checks.head}")
        yield Paragraph("A hash chain cannot show that this was the only run, or that it was not rewritten whole.")


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .zip or .tar.gz to write.")],
    folder: RecordSourceArgument = CURRENT_FOLDER,
    withhold: Annotated[
        list[str] | None,
        typer.Option(metavar="KINDS", help="Keep only the hashes of: suites, references, source, transcripts."),
    ] = None,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Pack the record into one file, which verify and report accept as it is."""
    from fairtrial.publishing.export import export as export_record
    from fairtrial.report.document import Paragraph

    replaced = out.exists()
    exported = export_record(options.resolve_paths(folder, record), out, withhold or ())
    for warning in exported.warnings:
        print_stderr(f"Warning: {warning}")
    message = f"{'Replaced' if replaced else 'Wrote'} {out}: {format_count(exported.files, 'file')}"
    message += (
        f", withholding {exported.withheld_files:,} ({join_names(exported.withheld)})." if exported.withheld else "."
    )
    check = f"Anybody can check it with: fairtrial verify {out.name}"
    if exported.replayable:
        check += " --replay"
    print_in_format(form, asdict(exported), [Paragraph(message), Paragraph(check)])


def gate(
    folder: FolderArgument = CURRENT_FOLDER,
    require: Annotated[RequireChoice, typer.Option(help="What the result must show.")] = RequireChoice.no_harm,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
    full: FullOption = False,
    study_rules: StudyRulesOption = False,
) -> None:
    """Turn the record's result into an exit code for CI: 0 passed, 1 harm, 4 could not decide."""
    from fairtrial.analysis.gate import evaluate_gate
    from fairtrial.analysis.phrases import get_ceiling_or_floor_finding
    from fairtrial.report.document import Bullets, Element, Paragraph, build_section
    from fairtrial.workflows.report import open_record, render_result, result_from_record

    paths = options.resolve_paths(folder, record)
    with open_record(paths) as opened:
        result = result_from_record(opened)
    decision = evaluate_gate(result, require.value)
    headline: str = "could not decide" if decision.outcome == "undecided" else decision.outcome
    if limit := get_ceiling_or_floor_finding(result):
        headline += f", with every arm at the {limit.code}"
    label = f"{require}, simulated" if result.simulated else f"{require}"
    elements: list[Element] = [
        Paragraph(f"Gate ({label}): {headline}.", strong=True),
        Bullets(decision.reasons),
        *build_section("What it could have missed", Bullets(decision.could_have_missed)),
    ]
    print_in_format(form, result.to_dict() | {"gate": asdict(decision)}, elements)
    if form is not OutputFormat.json:
        how = choose_presentation(paths, full=full, study_rules=study_rules)
        print_stdout("\n" + render_result(result, form, how=how))
    raise typer.Exit(decision.exit_code)


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="CSV, xlsx or JSON rows; results of skill-creator, plugin eval, promptfoo, SWE-bench, "
            "Terminal-Bench, Harbor or Inspect.",
        ),
    ],
    metric: Annotated[
        str | None,
        typer.Option(metavar="M", help="The column, reward or scorer to decide on. Optional for a known format."),
    ] = None,
    control: Annotated[
        str | None,
        typer.Option(metavar="ARM", help="The arm to compare with. Optional for a known format, or with --factor."),
    ] = None,
    arm: Annotated[str | None, typer.Option(metavar="COL", help="The column of arms (default: arm).")] = None,
    task: Annotated[str | None, typer.Option(metavar="COL", help="The column of tasks (default: task).")] = None,
    factor: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A factor's column, in place of arms. Repeatable.")
    ] = None,
    margin: Annotated[
        float, typer.Option(metavar="X", help="The smallest difference that matters, as a share.")
    ] = 0.10,
    alpha: Annotated[float, typer.Option(metavar="X", help="The chance of a false verdict, over all arms.")] = 0.05,
    scope: Annotated[
        str | None,
        typer.Option(metavar="S", help="these-tasks (default when every task was repeated) or similar-tasks."),
    ] = None,
    bounds: Annotated[
        tuple[float, float] | None,
        typer.Option("--range", metavar="LO HI", help="The metric's possible values, if not 0 to 1."),
    ] = None,
    cost: Annotated[bool, typer.Option("--cost", help="Lower is better. With no --range, compare as a ratio.")] = False,
    asks: Annotated[
        AsksChoice, typer.Option(help="The question: do they differ, is it better, or does it lose anything?")
    ] = AsksChoice.difference,
    pass_fail: Annotated[
        bool, typer.Option("--pass-fail", help="Only the best score passes. This earns a tighter interval.")
    ] = False,
    form: Annotated[ResultFormat, typer.Option("--format", help="How to print the result.")] = ResultFormat.text,
    full: FullOption = False,
    study_rules: StudyRulesOption = False,
) -> None:
    """Give a verdict on results that you already have."""
    from fairtrial.importers.analyze import analyze as analyze_results
    from fairtrial.workflows.report import render_result

    result = analyze_results(
        paths,
        metric=metric,
        control=control,
        arm=arm,
        task=task,
        factors=factor or (),
        margin=margin,
        alpha=alpha,
        scope=scope,
        range=bounds,
        cost=cost,
        asks=asks.value,
        pass_fail=pass_fail,
    )
    print_stdout(render_result(result, form, how=choose_presentation(None, full=full, study_rules=study_rules)))


COMMANDS = (status, report, doctor, note, verify, export, gate, analyze)
