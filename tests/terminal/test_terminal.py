import json
import os
import signal
import sys
import textwrap

import psutil
import pytest

from fairtrial.terminal import Terminal
from fairtrial.terminal.driver import Emulator
from support.lab import wait_until


def python(source, **options):
    return Terminal([sys.executable, "-c", textwrap.dedent(source)], **options)


def until(terminal, text):
    while text not in terminal.screen.text:
        assert terminal.frame(60, quiet=0.001), terminal.screen.text
    return terminal.screen


def test_a_curses_program_sees_its_size_and_the_arrow_keys():
    source = """
        import curses
        def main(window):
            window.addstr(2, 3, "█ %d %d" % window.getmaxyx())
            window.addstr(3, 0, " ".join([window.getkey(), window.getkey(), "done"]))
            window.getkey()
        curses.wrapper(main)
        raise SystemExit(7)
    """
    with python(source, columns=30, rows=6) as terminal:
        assert until(terminal, "30").lines[2] == "   █ 6 30".ljust(30)
        terminal.send("left", "x")
        assert until(terminal, "done").lines[3].rstrip() == "KEY_LEFT x done"
        assert terminal.frame(0.01) is None
        assert terminal.wait(0) is None
        terminal.send("enter")
        assert terminal.wait(60) == 7
        terminal.send("q")
        assert terminal.frame() is None


def test_the_program_gets_none_of_the_suites_variables(monkeypatch):
    monkeypatch.setenv("FAIRTRIAL_RESULTS", "/results")
    with Terminal(["env"], columns=1000, env={"EXTRA": "1"}) as terminal:
        assert terminal.wait(60) == 0
        assert {"TERM=linux", "EXTRA=1"} <= set(terminal.screen.text.split())
        assert "FAIRTRIAL_RESULTS" not in terminal.screen.text


def test_it_is_the_programs_controlling_terminal():
    with Terminal(["sh", "-c", "echo ready; exec sleep 600"]) as terminal:
        until(terminal, "ready")
        terminal.send("\x03")
        assert terminal.wait(60) == -signal.SIGINT


@pytest.mark.parametrize("leader", ["wait", "exit"])
def test_closing_ends_the_program_and_its_children(leader):
    def gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with Terminal(["sh", "-c", f"trap '' HUP TERM; sleep 600 & echo $$ $! ready; {leader}"]) as terminal:
        pids = [int(word) for word in until(terminal, "ready").text.split()[:2]]
    wait_until(lambda: all(map(gone, pids)))
    assert terminal.wait(0) is not None


def test_endless_output_and_unread_keys_block_nothing():
    with Terminal(["yes"]) as terminal:
        assert wait_until(lambda: terminal.frame(0.1))
        terminal.send(*"x" * 200_000)
        assert terminal.wait(0.1) is None


def test_the_recording_is_an_asciicast(tmp_path):
    with python("import os, time; os.write(1, b'\\xe2'); time.sleep(0.05); os.write(1, b'\\x96\\x88')") as terminal:
        terminal.wait(60)
    terminal.save(tmp_path / "a.cast")
    header, *events = map(json.loads, (tmp_path / "a.cast").read_text().splitlines())
    assert (header["version"], header["width"], header["height"]) == (2, 80, 24)
    assert [event[1:] for event in events] == [["o", "█"]]


def test_bad_input_is_refused_and_leaks_nothing(tmp_path):
    before = psutil.Process(os.getpid()).num_fds()
    with pytest.raises(ValueError, match="must be a list"):
        Terminal("ls -l")
    with pytest.raises(ValueError, match="0x24"):
        Terminal(["true"], columns=0)
    with pytest.raises(FileNotFoundError):
        Terminal(["true"], cwd=tmp_path / "absent")
    with Terminal([tmp_path / "absent"]) as terminal:
        assert terminal.wait(60) == 127
        with pytest.raises(ValueError, match="not a key"):
            terminal.send("UP")
    assert psutil.Process(os.getpid()).num_fds() <= before


def test_arrows_follow_application_cursor_mode():
    emulator = Emulator(10, 3)
    sent = []
    for output in ("", "\x1b[?1h", "\x1b[?1l"):
        emulator.feed(output)
        sent.append(emulator.encode_key("up"))
    assert sent == ["\x1b[A", "\x1bOA", "\x1b[A"]


@pytest.mark.parametrize(
    ("pieces", "shown"),
    [
        (["a\x1b]P1ff", "0000b"], "ab"),
        (["a\x1b[?4mb\x1b[1mc"], "abc"),
        (["gone\x1b[H\x1b[M"], ""),
        (["日x"], "日 x"),
    ],
)
def test_output_that_trips_pyte_is_shown_correctly(pieces, shown):
    emulator = Emulator(10, 3)
    for piece in pieces:
        emulator.feed(piece)
    assert emulator.lines()[0] == shown.ljust(10)
