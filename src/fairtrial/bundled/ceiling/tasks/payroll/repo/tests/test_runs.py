import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def book(tmp_path: Path) -> Path:
    shutil.copytree(ROOT / "example", tmp_path / "book")
    return tmp_path / "book"


def enter(book: Path, **record: object) -> None:
    with (book / "journal.jsonl").open("a") as journal:
        print(json.dumps(record), file=journal)


def last_payslips(book: Path, month: str) -> dict[str, Any]:
    output = subprocess.check_output([sys.executable, "-m", "payroll", str(book), "run", month], cwd=ROOT)
    return {slip["employee"]: slip for slip in json.loads(output)[-1]["payslips"]}


def test_first_month(book: Path) -> None:
    slips = last_payslips(book, "2024-01")
    assert (slips["ana"]["net"], slips["bo"]["tax"], slips["bo"]["net"]) == (16000, 60000, 340000)


def test_late_trip(book: Path) -> None:
    slip = last_payslips(book, "2024-03")["bo"]
    assert {"month": "2024-02", "code": "mileage", "amount": 3600} in slip["lines"]
    assert slip["net"] == 343600


def test_corrected_hours(book: Path) -> None:
    enter(book, id="8", replaces="5", entered="2024-03-05", kind="shift", employee="ana", date="2024-01-08", hours=9)
    assert last_payslips(book, "2024-03")["ana"]["lines"] == [{"month": "2024-01", "code": "basic", "amount": 2000}]
