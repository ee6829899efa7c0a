import io
import json
import random
import stat
import tarfile
import zipfile
from contextlib import suppress

import pytest

from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.publishing.export import export
from fairtrial.publishing.verify import verify
from fairtrial.publishing.withholding import WITHHOLDING_KINDS
from fairtrial.record import archive
from fairtrial.workflows.project import ExperimentPaths
from fairtrial.workflows.report import open_record, result_from_record
from support.forger import problems


def unpacked(path):
    (into := path.with_name(path.name + ".d")).mkdir()
    return archive.unpack(path, into)


def canaries(record):
    content = b"".join(path.read_bytes() for path in record.rglob("*") if path.is_file())
    return {kind for kind in WITHHOLDING_KINDS if f"CANARY{kind.upper()}".encode() in content}


def reasons(path):
    with open_record(ExperimentPaths.from_folder(path)) as record:
        return result_from_record(record).unpublishable_because


@pytest.mark.parametrize("name", ["result.zip", "result.tar.gz"])
def test_an_export_replays_and_has_the_same_bytes_each_time(finished, copy, tmp_path, name):
    out, again = tmp_path / name, tmp_path / f"again-{name}"
    assert "uses its tasks up" in copy.cli("export", "--out", out).stderr
    export(ExperimentPaths.from_folder(finished.root), again)
    assert out.read_bytes() == again.read_bytes()
    assert problems(out, replay_in="auto") == ""
    assert reasons(out) == ("simulated",)
    assert canaries(unpacked(out)) == set(WITHHOLDING_KINDS)


@pytest.mark.parametrize("kind", WITHHOLDING_KINDS)
def test_what_is_withheld_is_absent_even_where_it_is_quoted(finished, tmp_path, kind):
    export(ExperimentPaths.from_folder(finished.root), out := tmp_path / "result.zip", [kind])
    left = canaries(unpacked(out))
    assert kind not in left
    assert ("suites" in left) == (kind != "suites")
    result = verify(ExperimentPaths.from_folder(out))
    assert (list(result.problems), result.withheld) == ([], (kind,))
    replayable = kind in ("references", "transcripts")
    assert ("not replayable" not in reasons(out)) == replayable
    assert ("Cannot replay 4 trials" not in problems(out, replay_in="auto")) == replayable


def test_a_withholding_list_hides_no_change(finished, tmp_path):
    export(ExperimentPaths.from_folder(finished.root), out := tmp_path / "result.zip", ["transcripts"])
    record, folder = unpacked(out), "trials/first.1.plain/attempt-1"
    (record / folder / "1-main.stdout.txt").write_text("other")
    (record / folder / "suite.metrics.json").unlink()
    listing = json.loads((record / "withheld.json").read_text())
    listing["paths"].append(f"{folder}/suite.metrics.json")
    (record / "withheld.json").write_text(json.dumps(listing))
    assert "1-main.stdout.txt was changed" in problems(record)
    assert "suite.metrics.json is missing" in problems(record)
    before = out.read_bytes()
    with pytest.raises(CheckFailed, match="does not verify"):
        export(ExperimentPaths.from_folder(record), out)
    assert out.read_bytes() == before


def tar_of(path, members):
    with tarfile.open(path, "w:gz") as tar:
        for name, kind, size in members:
            header = tarfile.TarInfo(name)
            header.type, header.size, header.linkname = kind, size, "../outside"
            tar.addfile(header, io.BytesIO(bytes(size)))
    return path


@pytest.mark.parametrize(
    ("name", "kind", "size", "why"),
    [
        ("../outside", tarfile.REGTYPE, 1, "leads outside"),
        ("{tmp}/outside", tarfile.REGTYPE, 1, "leads outside"),
        ("record/x", tarfile.SYMTYPE, 0, "link or a device"),
        ("record/x", tarfile.LNKTYPE, 0, "link or a device"),
        ("record/x", tarfile.CHRTYPE, 0, "link or a device"),
        ("record/ledger.jsonl", tarfile.REGTYPE, 1, "twice"),
        ("record/x", tarfile.REGTYPE, 8 << 20, "far more"),
        ("record/x", tarfile.XHDTYPE, 1 << 20, "impossible header"),
    ],
)
def test_a_hostile_tar_is_refused(tmp_path, monkeypatch, name, kind, size, why):
    monkeypatch.setattr(archive, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    members = [("record/ledger.jsonl", tarfile.REGTYPE, 1), (name.format(tmp=tmp_path), kind, size)]
    with pytest.raises(BadInput, match=why):
        unpacked(tar_of(tmp_path / "bad.tar.gz", members))
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(("name", "mode"), [("../outside", stat.S_IFREG), ("record/x", stat.S_IFLNK)])
def test_a_hostile_zip_is_refused(tmp_path, name, mode):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        info = zipfile.ZipInfo(name)
        info.external_attr = mode << 16
        bad.writestr(info, "../outside")
    with pytest.raises(BadInput, match="refused"):
        unpacked(tmp_path / "bad.zip")


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_damaged_archive_is_only_ever_bad_input(tmp_path, as_zip):
    (source := tmp_path / "source").write_text("some words\n" * 20)
    archive.pack({"ledger.jsonl": source, "trials/" + "é" * 60: source}, whole := io.BytesIO(), as_zip=as_zip)
    chance, read = random.Random(1), 0
    for number in range(600):
        data = bytearray(whole.getvalue())
        for _ in range(chance.randint(1, 4)):
            data[chance.randrange(len(data))] = chance.choice([0, 255, chance.randrange(256)])
        (path := tmp_path / str(number)).write_bytes(data[: chance.choice([None, None, chance.randrange(len(data))])])
        with suppress(BadInput):
            read += unpacked(path).is_dir()
    assert 0 < read < 600
