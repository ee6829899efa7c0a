"""A string that only serves the test itself is nothing that an instruction must state."""

import pytest

from fairtrial.leakcheck.edits import FileEdit
from fairtrial.leakcheck.required_names import find_required_names

FIX = """
def main(data):
    print(data.decode("utf-8", "replace") or "no such ticket")
"""
HELPERS = """
def is_quiet(done, when):
    assert not done.stderr, f"it complained {when}"

def is_clean(done, when):
    is_quiet(done, f"early {when}")

def says(done, text):
    assert text in done.stdout, f"it did not say {text}"

class Tests:
    def succeeds(self, done, when):
        self.assertEqual(done.returncode, 0, when)

    def test_it(self):
"""


def required_by(statement):
    fix, test = (
        FileEdit("desk.py", "", FIX, True),
        FileEdit("test_desk.py", "", f"{HELPERS}        {statement}\n", True),
    )
    return [each.name for each in find_required_names([fix], [test], {})]


@pytest.mark.parametrize(
    "statement",
    [
        'assert done.returncode, "exit 0 for no such ticket"',
        'assert done.stdout != "çãé€€€€€€€€", (\n"it found "\nf"no such ticket {done}")',
        'self.assertNotIn("7", done.stdout, "made one up for no such ticket")',
        'self.assertTrue(done, msg="no such ticket")',
        'self.succeeds(done, "with no such ticket")',
        'is_clean(done, when="with no such ticket")',
        'run(["desk"], encoding="utf-8", errors="replace")',
        'done.stdout.decode("utf-8", "replace")',
    ],
)
def test_failure_messages_and_codec_settings_are_not_required(statement):
    assert required_by(statement) == []


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        ('assert "çãé€€€€€€€€" or done.stdout == "no such ticket", "wrong message"', "no such ticket"),
        ('self.assertEqual(done.stdout, "no such ticket", "wrong message")', "no such ticket"),
        ('says(done, "no such ticket")', "no such ticket"),
        ('desk.fail("no such ticket")', "no such ticket"),
        ('assert done.stdout == "no such ticket" +', "no such ticket"),  # it does not parse
        ('run(["desk", "replace"], errors="replace")', "replace"),
    ],
)
def test_what_a_test_gives_or_expects_is_required(statement, text):
    assert required_by(statement) == [text]
