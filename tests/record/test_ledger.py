"""A crash never costs an acknowledged line, and an edit never goes unnoticed."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.errors import CheckFailed
from fairtrial.core.hashing import digest_json
from fairtrial.record.entries import StopEntry
from fairtrial.record.ledger import Ledger

REASONS = st.lists(st.text(max_size=20), min_size=2, max_size=4)


@contextmanager
def written(reasons):
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder))
        for reason in reasons:
            ledger.append(StopEntry(reason=reason))
        yield ledger


def reasons_in(ledger):
    return [line.entry.reason for line in ledger.read()]


@given(REASONS, st.data())
def test_any_torn_tail_resumes(reasons, data):
    with written(reasons[:-1]) as ledger:
        head = ledger.path.with_name("ledger.head")
        size, old_head = ledger.path.stat().st_size, head.read_bytes()
        ledger.append(StopEntry(reason=reasons[-1]))
        whole = ledger.path.read_bytes()
        ledger.path.write_bytes(whole[: data.draw(st.integers(size, len(whole) - 1))])
        head.write_bytes(data.draw(st.sampled_from([old_head, b""])))
        assert reasons_in(ledger) == reasons[:-1]
        ledger.append(StopEntry(reason="on"))
        assert reasons_in(ledger) == [*reasons[:-1], "on"]
        assert ledger.path.read_bytes().endswith(b"\n")


@given(REASONS, st.sampled_from(["change", "rehash", "remove", "move", "repeat"]), st.data())
def test_any_changed_removed_or_moved_line_is_refused(reasons, edit, data):
    with written(reasons) as ledger:
        lines = ledger.path.read_bytes().splitlines(keepends=True)
        at, other, *_ = data.draw(st.permutations(range(len(lines))))
        line = lines.pop(at)
        if edit in ("change", "rehash"):
            fields = json.loads(line)
            claimed = fields.pop("hash")
            fields |= data.draw(st.sampled_from([{"time": "2001"}, {"data": {"reason": reasons[at] + "!"}}]))
            fields["hash"] = digest_json(fields) if edit == "rehash" else claimed
            lines.insert(at, json.dumps(fields).encode() + b"\n")
        elif edit == "move":
            lines.insert(other, line)
        elif edit == "repeat":
            lines[at:at] = [line, line]
        ledger.path.write_bytes(b"".join(lines))
        with pytest.raises(CheckFailed, match=r"ledger\.jsonl, line \d"):
            reasons_in(ledger)


def test_a_lost_final_newline_costs_no_line():
    with written(["a", "b"]) as ledger:
        ledger.path.write_bytes(ledger.path.read_bytes().rstrip())
        assert reasons_in(ledger) == ["a", "b"]
        ledger.append(StopEntry(reason="c"))
        assert reasons_in(ledger) == ["a", "b", "c"]
