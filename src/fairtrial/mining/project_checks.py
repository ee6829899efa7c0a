"""Chooses a mined task's checks: the project's own lint, format and type commands, a new test and the changelog."""

import re
from collections.abc import Callable, Iterator, Mapping
from posixpath import dirname
from typing import Any

from fairtrial.analysis.statements import NEEDS_A_CHANGE
from fairtrial.checks.evaluate import decide_check
from fairtrial.core.faults import FaultError, FaultKind
from fairtrial.core.globs import path_to_pattern
from fairtrial.grading.grader import Grader, Work
from fairtrial.mining.change import TEST_FILE_GLOBS, CommitChange, is_changelog_path
from fairtrial.mining.diagnosis import add_error_line
from fairtrial.mining.toolchains.recipe import ProjectCommand, SuiteRecipe
from fairtrial.model.experiment import Check

# The checks by name, each with the rule that it stands for unless the treatment has words of its own for it.
USUAL_RULES = {
    "lint": "Keep the project's linter passing.",
    "format": "Keep the code formatted.",
    "types": "Keep the project's type check passing.",
    "adds-a-test": "Add a test for each change.",
    "updates-changelog": "Update the changelog.",
}
_MAKE_TARGETS = (
    ProjectCommand("lint", "lint"),
    *(ProjectCommand("format", name) for name in ("format-check", "fmt-check", "check-format")),
    *(ProjectCommand("types", name) for name in ("typecheck", "type-check")),
)
_REWRITES_FILES = re.compile(r"--(?:fix|write)\b|\s-[wi]\b|\b(?:black|isort|ruff format|cargo fmt)\b(?!.*--check)")
_RUST_TEST_LINE = r"#\[(\w+::)?test\b|^\s*assert\w*!"


def choose_checks(
    grader: Grader, change: CommitChange, recipe: SuiteRecipe, rules: Mapping[str, str], step: Callable[[str], None]
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Return the [checks] that the real fix passes, and a line on each command of the project's that is left out.

    A command must pass on the starting tree too, or an agent would be blamed for what it found there. A check whose
    rule is "" is not wanted.
    """
    start, fix = Work(grader.repo, grader.repo), Work(grader.repo, grader.reference_tree("careful"))
    tables: dict[str, dict[str, Any]] = {}
    left_out = []
    for kind, command in (*recipe.project_commands, *_list_make_targets(change)):
        if kind in tables:
            continue
        step(f"trying the project's {kind} command")
        check = Check(name=kind, kind="command", value=command, layers=(), timeout=grader.suite.timeout)
        for work, where in ((start, "the starting tree"), (fix, "the real fix")):
            if (output := _find_failure(check, work, grader)) is not None:
                left_out.append(add_error_line(f"No {kind} check from `{command}`, which fails on {where}", output))
                break
        else:
            tables[kind] = {"command": NEEDS_A_CHANGE + command}
    for check in _list_checks_on_files(change):
        if check.name not in tables and _find_failure(check, fix, grader) is None:
            value = check.value if isinstance(check.value, str) else list(check.value)
            tables[check.name] = {check.kind: value} | ({"files": list(check.files)} if check.files else {})
    words = USUAL_RULES | dict(rules)
    return {name: {"rule": words[name], **keys} for name, keys in tables.items() if words[name]}, left_out


def _list_make_targets(change: CommitChange) -> Iterator[ProjectCommand]:
    """Yield the Makefile's own targets, for a project whose tools no toolchain knows. One that fixes cannot fail."""
    makefile = change.read_text("Makefile", old=True)
    for kind, target in _MAKE_TARGETS:
        # A target that depends on others may run anything.
        found = re.search(rf"(?m)^{target}:[ \t]*(?:#.*)?\r?\n((?:\t.*\n?)+)", makefile)
        if found and not _REWRITES_FILES.search(found[1]):
            yield ProjectCommand(kind, f"make {target}")


def _find_failure(check: Check, work: Work, grader: Grader) -> str | None:
    """Return what a check said if the work fails it, and None if it passes."""
    try:
        decided = decide_check(check, work, grader)
    except FaultError as error:
        if error.fault.kind is not FaultKind.BAD_CHECK:
            raise
        return error.fault.detail
    return None if decided.outcome.passed else "\n".join(decided.quotes or ())


def _list_checks_on_files(change: CommitChange) -> Iterator[Check]:
    if any(path.endswith(".rs") for path in change.touched):  # where a test may be in any file
        yield Check(name="adds-a-test", kind="added", value=_RUST_TEST_LINE, files=("*.rs",), layers=())
    # Any line, since a new case is often one more row of a table.
    yield Check(name="adds-a-test", kind="added", value=r"\w", files=TEST_FILE_GLOBS, layers=())
    globs = set()
    for path in filter(is_changelog_path, change.touched):
        # Where each change gets a file of its own, the agent chooses the name.
        is_fragment = path not in change.before and dirname(path)
        pattern = path_to_pattern(dirname(path) if is_fragment else path)
        globs.add(f"{pattern}/*" if is_fragment else pattern)
    if globs:
        yield Check(name="updates-changelog", kind="changed", value=tuple(sorted(globs)), layers=())
