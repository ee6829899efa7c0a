"""A terminal's recording, past its real size limit."""

import json
import sys

import pytest

from fairtrial.core.limits import MB
from fairtrial.terminal import Terminal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("caps")]


def test_a_recording_stops_at_two_megabytes_and_stays_valid(tmp_path):
    program = f"print('\\r' * {MB}, 'the end')"  # JSON spells each in two bytes
    with Terminal([sys.executable, "-c", program], columns=20, rows=10) as terminal:
        assert terminal.wait(timeout=60) == 0 and "the end" in terminal.screen.text
        terminal.save(tmp_path / "a.cast")
    saved = (tmp_path / "a.cast").read_text()
    assert 2 * MB - 200_000 < len(saved) <= 2 * MB and "the end" not in saved
    assert all(map(json.loads, saved.splitlines()))
