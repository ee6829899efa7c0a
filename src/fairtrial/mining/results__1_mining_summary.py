"""What `mine` prints, and DIR/REVIEW.md."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from fairtrial.core.text import format_count
from fairtrial.core.units import format_duration
from fairtrial.mining.results import MiningResult
from fairtrial.report.document import Bullets, Element, Heading, Paragraph, TextTable, build_section


def build_mining_json(mined: MiningResult) -> dict[str, Any]:
    kept = [
        {"name": t.name, "commit": t.commit, "date": t.date, "review": [found.to_json() for found in t.review]}
        for t in mined.kept
    ]
    return {"kept": kept, "rejected": list(map(asdict, mined.rejected)), "seconds": round(mined.seconds, 1)}


def build_mining_document(mined: MiningResult) -> list[Element]:
    reasons = Counter(rejection.reason.partition(":")[0] for rejection in mined.rejected)
    commits = format_count(len(mined.kept) + len(mined.rejected), "commit")
    return [
        Paragraph(
            f"Kept {format_count(len(mined.kept), 'task')} of {commits} in {format_duration(round(mined.seconds))}."
        ),
        *[Paragraph(mined.note)] * bool(mined.note),
        *[Paragraph(f"The folder holds {format_count(len(mined.others), 'other task')}, also listed.")]
        * bool(mined.others),
        *_build_task_sections(mined),
        *build_section("Rejected", Bullets([f"{number}: {reason}" for reason, number in reasons.most_common()])),
        Paragraph("Read each instruction before you rely on it. REVIEW.md, beside the tasks, lists each commit read."),
    ]


def build_review_document(mined: MiningResult) -> list[Element]:
    rows = [(rejection.commit[:8], rejection.subject, rejection.reason) for rejection in mined.rejected]
    return [
        Heading("Mined tasks", level=1),
        Paragraph(
            "Read each instruction.md beside its tests. It should say what is wanted, and not how the commit did it. "
            "Edit it, or delete the task: mine undoes neither, though it does write this page again."
        ),
        *_build_task_sections(mined),
        *build_section("Rejected commits", TextTable(("Commit", "Subject", "Reason"), rows), folded=True),
    ]


def _build_task_sections(mined: MiningResult) -> list[Element]:
    tasks = (*mined.kept, *mined.others)
    rows = [(task.name, task.date[:10], ", ".join(found.code for found in task.review)) for task in tasks]
    flagged = [f"{found.message} ({found.code})" for task in tasks for found in task.review]
    return [
        *build_section("Tasks", TextTable(("Task", "Date", "Flags"), rows)),
        *build_section("To review", Bullets(flagged)),
    ]
