"""Inputs just past each limit's real value are refused quickly, in little memory, and with the limit named."""

import gzip
import os
import sys
import tarfile
import zipfile

import pytest

from fairtrial.core.limits import MB
from support.caller import with_caller
from support.caps import GB, capped, stalling
from support.lab import SOLVE
from support.model_server import ModelServer
from support.workbooks import HEADER, ROWS, shared_strings, workbook, zipped

slow = pytest.mark.slow


def refusal(lab, *arguments, code=2, seconds=30):
    done = capped(lab, *arguments, code=code, memory=GB, seconds=seconds)
    return " ".join((done.stdout + done.stderr).split())


def sparse(name, size):
    def make(lab):
        with (lab.root / name).open("ab") as file:
            file.truncate(size)

    return make


def many_files(lab):
    """Links are far quicker to make than files."""
    for number in range(500_000):  # README.md is one more
        folder = f"{lab.root}/tasks/first/repo/{number // 1000}"
        if number % 1000:
            os.link(f"{folder}/0", f"{folder}/{number % 1000}")
        else:
            os.mkdir(folder)
            os.mknod(f"{folder}/0")


FOLDERS = {
    "experiment": (sparse("experiment.toml", 4 * MB + 1), "4 MB"),
    "task": (sparse("tasks/first/task.toml", 4 * MB + 1), "4 MB"),
    "instruction": (sparse("tasks/first/instruction.md", 32 * MB + 1), "32 MB"),
    "arms": (lambda lab: lab.experiment({f"a{n}": f"echo {n}" for n in range(257)}), "256"),
    "trials": (lambda lab: lab.change(design={"repeats": 100_001}), "200,000"),
    "bytes": (sparse("tasks/first/repo/big", 4096 * MB), "4096 MB"),
    "files": (many_files, "500,000"),
    "depth": (lambda lab: lab.write({f"tasks/first/repo/{'d/' * 101}file": "x"}), "100 folders deep"),
    "nesting": (lambda lab: lab.write({"tasks/first/task.toml": "env = " + "[" * MB}), "task.toml"),
    "disk": (lambda lab: lab.quick_task(disk="1000kB"), "1MB"),
    "processes": (lambda lab: lab.quick_task(processes=1_000_001), "1000000"),
    "few-processes": (lambda lab: lab.quick_task(processes=15), "16"),
    "memory": (lambda lab: lab.quick_task(memory="15MB"), "16MB"),
    "cpus": (lambda lab: lab.quick_task(cpus=1024.01), "1024"),
    "few-cpus": (lambda lab: lab.quick_task(cpus=0.009), "0.01"),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name == "bytes" else [slow]) for name in FOLDERS])
def test_an_experiment_past_a_limit_is_refused(lab, name):
    make, limit = FOLDERS[name]
    make(lab.experiment())
    assert limit in refusal(lab, "run")
    assert not lab.ledger()


@slow
def test_too_many_jobs_are_refused(lab):
    assert "1024" in refusal(lab.experiment(), "run", "--jobs", 1025).replace(",", "")


def rows(count, arms=2):
    return "arm,task,score\n" + "".join(f"a{n % arms},t{n // arms},{n % 2}\n" for n in range(count))


def swollen_workbook(lab):
    with zipfile.ZipFile(lab.root / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        with book.open("xl/worksheets/sheet1.xml", "w") as sheet:
            for _ in range(256):
                sheet.write(b" " * MB)
        book.writestr("xl/workbook.xml", " ")


def wide(lab):
    lab.write({"t.csv": "arm,task,score" + "".join(f",c{n}" for n in range(16_382)) + "\na,t,1\nb,t,0\n"})


def stray(place):
    extra = f"<row><c {place}><v>1</v></c></row>"
    return lambda lab: lab.write({"t.xlsx": workbook([HEADER, *ROWS], extra=extra)})


def repeated_text(megabytes):
    return lambda lab: lab.write({"t.xlsx": zipped(shared_strings(b"x" * MB, megabytes))})


def swollen_log(lab):
    with zipfile.ZipFile(lab.root / "t.eval", "w", zipfile.ZIP_DEFLATED) as log:
        log.writestr("header.json", "{}")
        log.writestr("summaries.json", bytes(256 * MB - 1))


def harbor_result(lab):
    lab.write({"job/trial/result.json": "{}"})
    sparse("job/trial/result.json", 64 * MB + 1)(lab)


TABLES = {
    "cells": (stray('r="E1000001"'), "5,000,000 cells"),
    "cells-spelt-oddly": (stray('r = "F1000003"'), "5,000,000 cells"),
    "text": (repeated_text(256), "256 MB of text"),
    "log": (swollen_log, "256 MB"),
    "harbor": (harbor_result, "64 MB"),
    "name": (lambda lab: lab.write({"t.csv": f"arm,score\na,1\n{'b' * 1001},1\n"}), "over the limit"),
    "values": (lambda lab: lab.write({"t.json": "[{}" + ",0" * 19_999_999 + "]"}), "20,000,000 JSON values"),
    "bytes": (sparse("t.csv", 64 * MB + 1), "64 MB"),
    "rows": (lambda lab: lab.write({"t.csv": rows(200_001)}), "200,000"),
    "arms": (lambda lab: lab.write({"t.csv": rows(514, arms=257)}), "256 arms"),
    "columns": (wide, "16,384"),
    "unpacked": (swollen_workbook, "256 MB"),
    "nesting": (lambda lab: lab.write({"t.jsonl": '{"a":' * MB}), "too deep"),
}


@slow
@pytest.mark.parametrize("name", TABLES)
def test_a_table_past_a_limit_is_refused(lab, name):
    make, limit = TABLES[name]
    make(lab)
    assert limit in refusal(lab, "analyze", *lab.root.iterdir(), "--metric", "score")


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_a_workbook_that_needs_too_much_memory_is_refused(lab):
    repeated_text(2049)(lab)
    done = capped(lab, "analyze", "t.xlsx", "--metric", "score", code=2, memory=3 * GB)
    assert "2048 MB of memory" in " ".join(done.stderr.split())


@slow
def test_a_workbook_that_takes_too_long_is_refused(lab, tmp_path):
    lab.write({"t.xlsx": workbook([HEADER, *ROWS])})
    env = stalling("workbook_program", 310, tmp_path)
    done = capped(lab, "analyze", "t.xlsx", "--metric", "score", code=2, memory=GB, seconds=340, env=env)
    assert "300 seconds" in " ".join(done.stderr.split())


@slow
def test_an_overlong_ledger_line_is_refused(lab):
    lab.experiment().cli("freeze")
    sparse("record/ledger.jsonl", (lab.record / "ledger.jsonl").stat().st_size + 256 * MB + 1)(lab)
    assert "256 MB" in refusal(lab, "report", code=1)
    assert "ledger" in refusal(lab, "verify", code=1)


@slow
def test_an_export_that_unpacks_too_large_is_refused(lab):
    with zipfile.ZipFile(lab.root / "e.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("record/ledger.jsonl", bytes(256 * MB + 1))
    assert "unpacks to far more" in refusal(lab, "verify", "e.zip")


def declaring(path, sizes, packed):
    """An archive of `packed` bytes whose members claim these sizes, and hold nothing."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("record/padding", bytes(packed))
            for number, size in enumerate(sizes):
                archive.writestr(f"record/{number}", "")
                archive.infolist()[-1].file_size = size
    else:
        header = tarfile.TarInfo("record/0")
        (header.size,) = sizes
        path.write_bytes(gzip.compress(header.tobuf() + bytes(packed), compresslevel=0))


@slow
@pytest.mark.parametrize(
    ("name", "sizes", "packed", "said"),
    [
        ("e.zip", [GB] * 15 + [GB - 90 * MB + 1], 90 * MB, "limit of 16 GB"),
        ("e.tar.gz", [16 * GB + 1], 90 * MB, "limit of 16 GB"),
        ("e.tar.gz", [16 * GB - MB], 90 * MB, "is damaged"),
        ("e.tar.gz", [401 * MB], 2 * MB, "far more than a record of its size would (over 400 MB)"),
        ("e.tar.gz", [399 * MB], 2 * MB, "is damaged"),
    ],
    ids=["zip", "tar", "within", "ratio", "within-ratio"],
)
def test_an_exports_declared_size_is_held_to_the_limits(lab, name, sizes, packed, said):
    declaring(lab.root / name, sizes, packed)
    assert said in refusal(lab, "verify", name)


@slow
def test_an_export_with_too_many_members_is_refused(lab):
    folder = tarfile.TarInfo("record")
    folder.type = tarfile.DIRTYPE
    members = gzip.compress(folder.tobuf() * 10_000) * 200 + gzip.compress(folder.tobuf())
    lab.write({"e.tar.gz": members + bytes(50 * MB)})  # or else the ratio would refuse it first
    assert "2,000,000 files" in refusal(lab, "verify", "e.tar.gz", seconds=400)


@slow
def test_an_oversized_request_is_refused_by_the_gateway(lab):
    send = f"""
        #!/usr/bin/env python3
        import os, urllib.request
        headers = {{"x-api-key": os.environ["FAIRTRIAL_API_KEY"]}}
        url = os.environ["FAIRTRIAL_BASE_URL"] + "/v1/messages"
        urllib.request.urlopen(urllib.request.Request(url, b" " * {128 * MB + 1}, headers))
    """
    with ModelServer() as server:
        env = with_caller(lab, server, {"small": "ask 1", "large": f"{SOLVE}; send"}, design={"repeats": 1})
        lab.write({"tools/send": send})
        capped(lab, "run", memory=GB, env=env)
    assert "413" in lab.evidence("first.1.large", "1-main.stderr.txt")
    assert all("fault" not in end["outcome"] for end in lab.ledger("end"))
