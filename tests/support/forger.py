"""Edits a record as a careful forger would, mending the chain afterwards."""

import json
import subprocess

from fairtrial.core.hashing import digest_json
from fairtrial.publishing.verify import verify
from fairtrial.workflows.project import ExperimentPaths


def lines_of(lab):
    return [json.loads(line) for line in (lab.record / "ledger.jsonl").read_text().splitlines()]


def rewrite(lab, lines, *, mend=True):
    previous = "0" * 64
    for number, line in enumerate(lines if mend else (), 1):
        del line["hash"]
        line |= {"n": number, "prev": previous}
        line["hash"] = previous = digest_json(line)
    (lab.record / "ledger.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    if mend:
        (lab.record / "ledger.head").write_text(f"{len(lines)} {previous}\n")


def data_of(lines, kind, trial=None):
    return next(line["data"] for line in lines if line["kind"] == kind and trial in (None, line["data"].get("trial")))


def problems(path, **options):
    return "\n".join(verify(ExperimentPaths.from_folder(path), **options).problems)


def git(folder, *arguments):
    who = ["-c", "user.name=Someone", "-c", "user.email=someone@example.invalid"]
    return subprocess.run(["git", "-C", folder, *who, *arguments], check=True, capture_output=True, text=True).stdout
