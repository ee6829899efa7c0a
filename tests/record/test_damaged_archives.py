"""Exports from strangers."""

import gzip
import io
import os
import shutil
import stat
import struct
import tarfile
import warnings
import zipfile

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.record import archive
from support.fuzzing import check_message, damage, fuzz

FILES = {"record/ledger.jsonl": b"{}\n" * 50, "record/blobs/ab/cd": b"x" * 700, "record/trials/é/out": b""}
PARTS = [
    "record",
    "record",
    "blobs",
    "ledger.jsonl",
    "..",
    ".",
    "",
    "a" * 300,
    "..\\x",
    "C:",
    "\udcff",
    "\x1b[2J",
    "kept",
]
SIZES = [0, 1, 511, 513, 2**31, 2**32 - 1, 2**63, 10**30, -1, -512]
PAX = ["path", "linkpath", "size", "mtime", "uid", "hdrcharset", "GNU.sparse.map", "GNU.sparse.size", "GNU.sparse.name"]
PAX += ["GNU.sparse.realsize", "GNU.sparse.major"]


def odd_name(rng, outside):
    return rng.choice(
        [str(outside / "kept"), "../kept", "a/" * 200 + "b", *["/".join(rng.choices(PARTS, k=rng.randint(1, 4)))] * 5]
    )


def members(rng, outside):
    found = list(FILES.items())
    for _ in range(rng.randrange(3)):
        found.insert(rng.randint(0, len(found)), (rng.choice([odd_name(rng, outside)] * 9 + [*FILES]), b"odd"))
    return found


def odd_tar(rng, outside):
    data = b""
    for name, content in members(rng, outside):
        info, form = tarfile.TarInfo(name), rng.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
        info.size = len(content)
        match rng.randrange(12):
            case 0:
                info.type, info.linkname = bytes([rng.choice(b"1234567xgLKSXV\0")]), rng.choice(["..", str(outside)])
            case 1:
                info.size = rng.choice(SIZES[:-3] if form == tarfile.GNU_FORMAT else SIZES)
            case 2:
                values = [odd_name(rng, outside), *map(str, SIZES), "nan", "1e999", "0,1,5,9", "BINARY"]
                info.pax_headers = {key: rng.choice(values) for key in rng.sample(PAX, 2)}
        data += info.tobuf(form) + content + bytes(-len(content) % 512)
    data += bytes(1024)
    return gzip.compress(damage(rng, data) if rng.random() < 0.2 else data, 1, mtime=0)


def odd_zip(rng, outside):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as packed, warnings.catch_warnings(action="ignore"):
        for name, content in members(rng, outside):
            info = zipfile.ZipInfo(name.replace("\udcff", "ÿ"))
            packed.writestr(info, content, rng.choice([0, 8] * 10 + [12]))
            # Only the directory at the end gets these, so it disagrees with the member's own header.
            match rng.randrange(12):
                case 0:
                    info.external_attr = rng.choice([stat.S_IFLNK, stat.S_IFIFO, stat.S_IFDIR, 0o104777]) << 16
                case 1:
                    setattr(info, rng.choice(["file_size", "compress_size", "header_offset"]), rng.choice(SIZES[:-3]))
                case 2:
                    info.flag_bits = 1 << rng.randrange(16)
                case 3:
                    info.extra = struct.pack("<HH", rng.choice([1, 0x7075]), rng.randrange(12)) + rng.randbytes(8)
    return damage(rng, out.getvalue()) if rng.random() < 0.2 else out.getvalue()


def unpack(folder, data):
    shutil.rmtree(into := folder / "into", ignore_errors=True)
    into.mkdir()
    (folder / "export").write_bytes(data)
    return archive.unpack(folder / "export", into)


@fuzz(100, 6_000)
def test_an_archive_is_refused_or_stays_in_its_folder(rng, tmp_path):
    (tmp_path / "kept").write_text("as it was")
    try:
        unpack(tmp_path, rng.choice([odd_tar, odd_zip])(rng, tmp_path))
    except BadInput as error:
        check_message(error)
    assert sorted(os.listdir(tmp_path)) == ["export", "into", "kept"] and (tmp_path / "kept").read_text() == "as it was"
    for status in (path.lstat() for path in (tmp_path / "into").rglob("*")):
        plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and not status.st_mode & 0o7111
        assert stat.S_ISDIR(status.st_mode) or (plain and status.st_size < 10_000)


@fuzz(60, 3_000)
def test_a_damaged_export_is_refused_or_gives_no_other_content(rng, tmp_path):
    for number, content in enumerate(FILES.values()):
        (tmp_path / str(number)).write_bytes(content)
    files = {name.removeprefix("record/"): tmp_path / str(number) for number, name in enumerate(FILES)}
    archive.pack(files, whole := io.BytesIO(), as_zip=rng.random() < 0.3)
    data = bytearray(whole.getvalue())
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    try:
        record = unpack(tmp_path, data)
    except BadInput:
        return
    assert {f"record/{p.relative_to(record)}": p.read_bytes() for p in record.rglob("*") if p.is_file()} == FILES


def test_long_headers_count_towards_the_size(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "ALWAYS_ALLOWED_BYTES", 0)
    folder = tarfile.TarInfo("record")
    folder.type, folder.pax_headers = tarfile.DIRTYPE, {"comment": "x" * 60_000}
    with pytest.raises(BadInput, match="far more"):
        unpack(tmp_path, gzip.compress(folder.tobuf() * 200))


def test_a_false_length_hides_no_member(tmp_path):
    (tmp_path / "empty").touch()
    archive.pack(dict.fromkeys(["ledger.jsonl", "more"], tmp_path / "empty"), whole := io.BytesIO(), as_zip=True)
    data = bytearray(whole.getvalue())
    data[data.index(b"PK\x01\x02") + 33] = 1  # the first entry's comment now covers the second entry
    with pytest.raises(BadInput, match="damaged"):
        unpack(tmp_path, data)


def test_a_damaged_header_is_not_taken_for_the_end(tmp_path):
    first, second = (tarfile.TarInfo(name).tobuf() for name in ("record/ledger.jsonl", "record/more"))
    assert (unpack(tmp_path, gzip.compress(first + second + bytes(1024))) / "more").exists()
    for rest in (b"?" + second[1:] + first, bytes(1024) + second):
        with pytest.raises(BadInput, match="damaged"):
            unpack(tmp_path, gzip.compress(first + rest))
