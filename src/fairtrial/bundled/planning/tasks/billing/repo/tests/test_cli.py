import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

# isort: split
from billing.cli import main

Cli = Callable[[str], Any]


@pytest.fixture
def cli(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> Cli:
    def call(line: str) -> Any:
        assert main(["--book", str(tmp_path / "book.json"), *line.split()]) == 0
        return json.loads(capsys.readouterr().out)

    call("plan basic --price 3000 --included 10 --overage 5")
    call("customer acme --tax 1000")
    return call


def test_month_ends(cli: Cli) -> None:
    cli("subscribe s acme basic --on 2025-01-31")
    assert [invoice["date"] for invoice in cli("run --on 2025-03-31")] == ["2025-02-28", "2025-03-31"]


def test_usage(cli: Cli) -> None:
    cli("subscribe s acme basic --on 2025-04-01")
    cli("usage s 30 --day 2025-04-09")
    assert cli("run --on 2025-05-01")[0]["total"] == 3410


def test_cancel_now(cli: Cli) -> None:
    cli("subscribe s acme basic --on 2025-04-01")
    cli("cancel s --now --on 2025-04-21")
    assert cli("balance acme") == 1100
    assert cli("run --on 2025-06-01") == []
