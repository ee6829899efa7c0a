"""The example record, and evidence to plant in a copy of it, for tests of the HTML report."""

import json
from pathlib import Path

from fairtrial.core.hashing import digest

EXAMPLE = Path(__file__).parents[2] / "examples/local-model/record"
TRIAL = "average.1.plain"


def plant(record, name, text):
    """Add an evidence file to one trial, as a stranger's ledger could."""
    attempt = record.history.graded_attempt(TRIAL)
    (record.attempt_folder(TRIAL, 1) / name).write_bytes(text.encode())
    attempt.outcome = attempt.outcome.replace(files=attempt.outcome.files | {name: digest(text.encode())})


def asciicast(*outputs, **header):
    events = ([n / 10, "o", text] for n, text in enumerate(outputs))
    return "\n".join(map(json.dumps, [{"version": 2, "width": 60, "height": 12} | header, *events])).encode()
