"""Writes the checks of a new experiment.toml, and in comments those that the user may add."""

from collections.abc import Iterator, Sequence

from fairtrial.core import limits
from fairtrial.scaffold.compare.rule_checks import UNSHARED_LAYER, CheckTables, RuleCheck


def render_check_tables(tables: CheckTables) -> Iterator[str]:
    """Yield the lines of the [task_defaults.checks] tables. A commented one works once its "# " is taken off."""
    if tables.ran:
        yield "\n# Every arm is graded by these, and by the checks in each task's task.toml."
    for check in tables.ran:
        yield ""
        yield from _render_check(check)
    if tables.offered:
        yield "\n# The treatment lists these commands and does not ask for them. Uncomment any that should be run."
    yield from _render_commented(tables.offered)
    if tables.judged:
        yield "\n# No check covers these rules. To have a model judge one, uncomment its table, and [judge] if need be."
        yield "# The judge sees the reply, the commits and the changed files, and not the commands that were run."
    yield from _render_commented(tables.judged)
    if tables.more_uncovered:
        yield f"\n# Nor does one cover these, but a task may have only {limits.JUDGED_CHECKS} checks for the judge."
        yield from (f"#   {quote_toml(rule)}" for rule in tables.more_uncovered)


def quote_toml(text: str) -> str:
    """Return `text` as a TOML string of one printable line, which is as safe in a comment as out of one."""

    def escape(character: str) -> str:
        if character in '"\\':
            return f"\\{character}"
        code = 0xFFFD if 0xD800 <= ord(character) <= 0xDFFF else ord(character)  # TOML has no lone surrogates
        return character if character.isprintable() else f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"

    return f'"{"".join(map(escape, text))}"'


def _render_commented(checks: Sequence[RuleCheck]) -> Iterator[str]:
    for check in checks:
        yield ""
        yield from (f"# {line}" for line in _render_check(check))


def _render_check(check: RuleCheck) -> Iterator[str]:
    yield f"[task_defaults.checks.{check.name}]"
    yield f"rule = {quote_toml(check.rule)}"
    is_script = check.kind == "ran" and check.value.startswith("run ")
    yield f"{check.kind} = {quote_toml(check.value)}" + ("  # that script or target, however run" if is_script else "")
    if not check.expect:
        yield "expect = false"
    # Without a layer, it would join the score of a task that comes from evals.
    reason = "  # only some versions ask for it, so it does not decide" if check.layer == UNSHARED_LAYER else ""
    yield f'layer = "{check.layer}"{reason}'
