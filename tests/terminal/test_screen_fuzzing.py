"""What a program under test may write to its terminal."""

from fairtrial.terminal.driver import Emulator
from support.fuzzing import fuzz


def sequence(rng):
    numbers = ";".join(rng.choices(["", "0", "1", "3", "5", "6", "38", "99", "9" * 12, "²"], k=rng.randrange(4)))
    control = f"\x1b[{rng.choice(['', '', '?', '>'])}{numbers}{chr(rng.randrange(0x40, 0x7F))}"
    other = rng.choice(
        ["word", "\r\n", "\t", "\b", "漢", "\u0301", "\x9b", "\x1b]0;t\x07", "\x1b]P1", "\x1b#8", "\x1b(0"]
    )
    return rng.choice([control, control, other, "\x1b" + chr(rng.randrange(128)), chr(rng.randrange(32))])


@fuzz(100, 5_000)
def test_any_output_leaves_a_screen_of_the_same_size(rng):
    emulator = Emulator(20, 6)
    for _ in range(10):
        emulator.feed("".join(sequence(rng) for _ in range(5)))
        assert [len(line) for line in emulator.lines()] == [20] * 6


def test_a_program_cannot_widen_its_screen():
    emulator = Emulator(4, 2)
    emulator.feed("\x1b[?3habcde")
    assert emulator.lines() == ("abcd", "e   ")
