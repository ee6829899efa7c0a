"""What a crash can leave in a record, put there on purpose."""

import random
import shutil
from pathlib import Path

import pytest

from fairtrial.core.errors import CheckFailed
from fairtrial.publishing.verify import verify
from fairtrial.record import entries
from fairtrial.record.archive import unpack
from fairtrial.record.folder import Record, open_record_writer
from fairtrial.workflows.project import ExperimentPaths
from support.forger import lines_of, problems, rewrite
from support.lab import scores

SAMPLE = Path(__file__).parents[1] / "record/samples/format-1.tar.gz"


def tears(line, at):
    """A power cut may leave the file's new length, with zeros for the blocks that were not written."""
    rest = len(line) - at
    return [line[:at], line[:at] + bytes(rest), line[:at] + bytes(4096), bytes(at + 1) + line[at + 1 :]]


def rewind(lab, lines, tail=b""):
    """To the moment after the last of `lines` was logged."""
    rewrite(lab, lines)
    with (lab.record / "ledger.jsonl").open("ab") as file:
        file.write(tail)


@pytest.fixture
def sample(lab):
    assert unpack(SAMPLE, lab.root) == lab.record
    return lab


@pytest.mark.parametrize("step", [97, pytest.param(1, marks=pytest.mark.slow)])
def test_a_last_line_torn_at_any_byte_is_dropped(sample, step):
    ledger, head = sample.record / "ledger.jsonl", sample.record / "ledger.head"
    lines = lines_of(sample)
    number = next(n for n, line in enumerate(lines) if line["kind"] == "end")
    torn = ledger.read_bytes().splitlines(keepends=True)[number]
    rewrite(sample, lines[:number])
    sound, named = ledger.read_bytes(), head.read_bytes()
    for at in {*range(0, len(torn), step), len(torn) - 2, len(torn) - 1}:
        for tail in tears(torn, at):
            ledger.write_bytes(sound + tail)
            head.write_bytes((named, b"", bytes(len(named)))[at % 3])
            with open_record_writer(sample.record):
                assert (ledger.read_bytes(), head.read_bytes()) == (sound, named)


def test_zeros_are_damage_in_a_line_that_was_acknowledged(sample):
    ledger = sample.record / "ledger.jsonl"
    *earlier, before, last = ledger.read_bytes().splitlines(keepends=True)
    ledger.write_bytes(b"".join([*earlier, before, b"\0" + last[1:]]))
    with pytest.raises(CheckFailed, match="is not a ledger entry"):
        Record(sample.record)
    (sample.record / "ledger.head").write_bytes(b"")
    ledger.write_bytes(b"".join([*earlier, b"\0" + before[1:], last]))
    with pytest.raises(CheckFailed, match="is not a ledger entry"):
        Record(sample.record)


def test_a_regrade_that_was_cut_short_does_not_spoil_the_next_amendment(sample):
    *lines, regrade = lines_of(sample)
    rewind(sample, lines)
    for draft in (".draft-1", "blobs/.draft-2"):
        (sample.record / draft).touch()
    with open_record_writer(sample.record) as record:
        history = record.history
        amendment = entries.AmendmentDetails(reason="Another change.", changed=(), after_data=True)
        entry = entries.AmendEntry(registration=history.registration, document=history.document, amendment=amendment)
        record.append_registration(entry, record.blobs)
    assert regrade["kind"] == "regrade"
    assert not problems(sample.record)
    assert not [*sample.record.rglob(".draft-*"), *sample.record.glob("report.html")]


def test_an_old_document_is_excused_only_while_the_head_is_behind(sample):
    lines = lines_of(sample)
    earlier = [line["data"]["document"] for line in lines if "document" in line["data"]][-2]
    shutil.copyfile(Record(sample.record).blobs.path(earlier), sample.record / "PREREGISTRATION.md")
    assert "PREREGISTRATION.md was changed" in problems(sample.record)
    (sample.record / "ledger.head").write_text(f"{len(lines) - 1} {lines[-2]['hash']}\n")
    audit = verify(ExperimentPaths.from_folder(sample.record))
    assert not audit.problems
    assert any("A crash came before PREREGISTRATION.md" in note for note in audit.notes)


@pytest.mark.slow
def test_a_run_resumes_from_a_tear_in_each_of_its_lines(lab, tmp_path):
    calm, draw = lab.experiment(limits={"jobs": 1}).run(), random.Random(1)
    lines, raw = lines_of(lab), (lab.record / "ledger.jsonl").read_bytes().splitlines(keepends=True)
    whole = lab.record.rename(tmp_path / "whole")
    for number, torn in enumerate(raw):
        shutil.copytree(whole, lab.record)
        rewind(lab, lines[:number], tears(torn, draw.randrange(1, len(torn) - 1))[number % 4])
        started = {entry["trial"] for entry in (line["data"] for line in lines[:number]) if "trial" in entry}
        for folder in (lab.record / "trials").iterdir():
            if folder.name not in started:
                shutil.rmtree(folder)
        assert not (number and problems(lab.root))
        result = lab.run()
        assert (scores(result, "treated"), result["comparisons"]) == ([1, 1], calm["comparisons"])
        assert len(lab.ledger("start")) == 4 + (lines[number]["kind"] == "end")
        assert lines_of(lab)[-1]["kind"] == "stop"
        assert not problems(lab.root)
        shutil.rmtree(lab.record)
