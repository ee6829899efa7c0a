import json
from pathlib import Path

from rooms.cli import execute


def test_book_change_and_clash(tmp_path: Path) -> None:
    def run(line: str) -> tuple[int, str]:
        return execute(["--db", str(tmp_path / "db.json"), *line.split()])

    run("room add oak --rate 1200")
    assert run("book a --room oak --date 2025-03-04 --time 09:00 --minutes 30 --every 7")[0] == 0
    assert run("book b --room oak --date 2025-03-11 --time 09:15 --minutes 30")[0] == 1
    assert run("change a/2025-03-11 --time 10:00")[0] == 0
    assert [m["time"] for m in json.loads(run("agenda 2025-03-01 2025-03-12")[1])] == ["09:00", "10:00"]
