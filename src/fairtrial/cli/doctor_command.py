"""The `doctor` command, which says what this machine has and lacks."""

from dataclasses import asdict

from fairtrial.cli.options import FormatOption, OutputFormat
from fairtrial.cli.output import print_in_format, print_stdout
from fairtrial.core.text import escape_unprintable


def doctor(form: FormatOption = OutputFormat.text) -> None:
    """Show what is installed, which isolation is available, and what to do next."""
    from fairtrial.report.document import Paragraph, TextTable
    from fairtrial.workflows.doctor import run_checks, suggest_next_step

    checks = list(run_checks())
    if form is not OutputFormat.text:
        rows = [("ok" if check.ok else "missing", check.name, " ".join(check.detail.split())) for check in checks]
        table, step = TextTable(("State", "What", "Detail"), rows), suggest_next_step(checks)
        print_in_format(form, {"checks": list(map(asdict, checks)), "next": step}, [table, Paragraph(f"Next: {step}")])
        return
    for check in checks:
        detail = escape_unprintable(check.detail).replace("\n", "\n" + " " * 26)
        print_stdout(f"{'ok' if check.ok else 'missing':9}{check.name:17}{detail}\n")
    print_stdout(f"\nNext: {suggest_next_step(checks)}\n")
