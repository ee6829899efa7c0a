"""Inputs just past each limit's real value are refused quickly, in little memory, and with the limit named."""

import os
import zipfile

import pytest

from fairtrial.core.limits import MB
from support.caller import with_caller
from support.caps import GB, capped
from support.lab import SOLVE
from support.model_server import ModelServer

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
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (name != "bytes")) for name in FOLDERS])
def test_an_experiment(lab, name):
    make, limit = FOLDERS[name]
    make(lab.experiment())
    assert limit in refusal(lab, "run")
    assert not lab.ledger()


@slow
def test_jobs(lab):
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


TABLES = {
    "bytes": (sparse("t.csv", 64 * MB + 1), "64 MB"),
    "rows": (lambda lab: lab.write({"t.csv": rows(200_001)}), "200,000"),
    "arms": (lambda lab: lab.write({"t.csv": rows(514, arms=257)}), "256 arms"),
    "columns": (wide, "16,384"),
    "unpacked": (swollen_workbook, "256 MB"),
    "nesting": (lambda lab: lab.write({"t.jsonl": '{"a":' * MB}), "too deep"),
}


@slow
@pytest.mark.parametrize("name", TABLES)
def test_a_table(lab, name):
    make, limit = TABLES[name]
    make(lab)
    assert limit in refusal(lab, "analyze", *lab.root.iterdir(), "--metric", "score")


@slow
def test_a_ledger_line(lab):
    lab.experiment().cli("freeze")
    sparse("record/ledger.jsonl", (lab.record / "ledger.jsonl").stat().st_size + 256 * MB + 1)(lab)
    assert "256 MB" in refusal(lab, "report", code=1)
    assert "ledger" in refusal(lab, "verify", code=1)


@slow
def test_an_export(lab):
    with zipfile.ZipFile(lab.root / "e.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("record/ledger.jsonl", bytes(256 * MB + 1))
    assert "unpacks to far more" in refusal(lab, "verify", "e.zip")


@slow
def test_a_request_through_the_gateway(lab):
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
