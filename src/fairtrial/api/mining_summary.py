"""What `mine` prints, and DIR/REVIEW.md."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from fairtrial.authoring.mining.outcome import Mined
from fairtrial.core.durations import show_duration
from fairtrial.core.text import count
from fairtrial.report.document import Block, Bullets, Grid, Heading, Paragraph, section


def mined_data(mined: Mined) -> dict[str, Any]:
    kept = [
        {"name": t.name, "commit": t.commit, "date": t.date, "review": [found.plain() for found in t.review]}
        for t in mined.kept
    ]
    return {"kept": kept, "rejected": list(map(asdict, mined.rejected)), "seconds": round(mined.seconds, 1)}


def mined_document(mined: Mined) -> list[Block]:
    reasons = Counter(rejection.reason.partition(":")[0] for rejection in mined.rejected)
    commits = count(len(mined.kept) + len(mined.rejected), "commit")
    return [
        Paragraph(f"Kept {count(len(mined.kept), 'task')} of {commits} in {show_duration(round(mined.seconds))}."),
        *[Paragraph(mined.note)] * bool(mined.note),
        *[Paragraph(f"The folder holds {count(len(mined.others), 'other task')}, also listed.")] * bool(mined.others),
        *_tasks(mined),
        *section("Rejected", Bullets([f"{number}: {reason}" for reason, number in reasons.most_common()])),
        Paragraph("Read each instruction before you rely on it. REVIEW.md, beside the tasks, lists each commit read."),
    ]


def review_document(mined: Mined) -> list[Block]:
    rows = [(rejection.commit[:8], rejection.subject, rejection.reason) for rejection in mined.rejected]
    return [
        Heading("Mined tasks", level=1),
        Paragraph(
            "Read each instruction.md beside its tests. It should say what is wanted, and not how the commit did it. "
            "Edit it, or delete the task: mine undoes neither, though it does write this page again."
        ),
        *_tasks(mined),
        *section("Rejected commits", Grid(("Commit", "Subject", "Reason"), rows), folded=True),
    ]


def _tasks(mined: Mined) -> list[Block]:
    tasks = (*mined.kept, *mined.others)
    rows = [(task.name, task.date[:10], ", ".join(found.code for found in task.review)) for task in tasks]
    flagged = [f"{found.message} ({found.code})" for task in tasks for found in task.review]
    return [*section("Tasks", Grid(("Task", "Date", "Flags"), rows)), *section("To review", Bullets(flagged))]
