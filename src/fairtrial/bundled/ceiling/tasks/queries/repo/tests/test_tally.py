from pathlib import Path

from tally.engine import execute


def test_a_summary_follows_its_table(tmp_path: Path) -> None:
    for statement in (
        "CREATE TABLE t (day date, qty int)",
        "CREATE SUMMARY s AS SELECT sum(qty) FROM t GROUP BY month(day)",
        "INSERT INTO t VALUES ('2024-01-30', 2), ('2024-02-01', 3), ('2024-02-02', 4)",
        "DELETE FROM t WHERE qty = 3",
    ):
        assert execute(tmp_path, statement) == {"ok": True}
    assert execute(tmp_path, "SELECT sum(qty) FROM t") == {"rows": [[6]], "source": "s"}
    assert execute(tmp_path, "SELECT max(qty) FROM t") == {"rows": [[4]], "source": "rows"}
