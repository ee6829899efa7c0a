"""Names the likely cause when a commit's tests do not tell its fix from no fix."""

import re

from fairtrial.core.text import format_count, shorten_to_line
from fairtrial.grading.grader import SuiteRun
from fairtrial.grading.results import FAILED, SKIPPED

_MAX_CHARACTERS, _MAX_LINE_CHARACTERS = 200_000, 300  # some patterns take a time that is quadratic in a line
# The first that matches is quoted: what is missing or does not build says more than a test that failed because of it.
_ERROR_LINES = (
    r"(?:ModuleNotFound|Import|PackageNotFound)Error\b.*|Cannot find (?:module|package)\b.*",
    r"(?<!\S)\S+: (?:command )?not found",
    r"(?i:failed to resolve address|could not resolve host)\b.*",
    r"(?:ERROR: )?(?:No matching distribution|No solution found|Could not resolve|ERR_PNPM_\w+|npm error \w+ \w)\b.*",
    r"^error(?:\[\w+\])?: (?!test failed|could not compile).*|(?<=^\[ERROR\] )\S.*|^\S+\.go:\d+:\d+: .*",
    r"\b(?!Assertion)[A-Z]\w*(?:Error|Exception|Warning): .*",
    r"\bAssertionError\b.*|^E +\S.*|^panic: .*",
)


def find_error_line(output: str) -> str:
    """Return the line of a command's output that best says what went wrong, or ""."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", output[-_MAX_CHARACTERS:]).split("\n")
    plain = "\n".join(line[:_MAX_LINE_CHARACTERS] for line in lines)
    for pattern in _ERROR_LINES:
        if found := re.search(pattern, plain, re.MULTILINE):
            return shorten_to_line(found[0], 160)
    return ""


def add_error_line(reason: str, output: str) -> str:
    """Return a rejection's reason, followed by the error in its output if one stands out."""
    return f"{reason}: {line}" if (line := find_error_line(output)) else reason


def has_failures(run: SuiteRun, output: str) -> bool:
    """Return whether a test failed in a run, or a file of tests did not load."""
    return FAILED in run.results.tests.values() or (run.process.exit_code != 0 and bool(find_error_line(output)))


def explain_why_nothing_is_fixed(fixed: SuiteRun, output: str) -> str:
    """Return why no test goes from failing to passing, given the run with the fix and what it printed."""
    opening, statuses = "no test goes from failing to passing, since", list(fixed.results.tests.values())
    if has_failures(fixed, output):
        return add_error_line(f"{opening} some fail even with the fix", output)
    if SKIPPED in statuses:
        skipped = format_count(statuses.count(SKIPPED), "test")
        return f"{opening} they pass without the fix too, or are skipped here: {skipped} skipped"
    return f"{opening} they pass without the fix too"
