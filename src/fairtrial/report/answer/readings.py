"""Writes the short form's table of checks, or of a treatment's rules, with the notable ones first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fairtrial.analysis.result import AblationCheck, Result
from fairtrial.core.text import format_count, join_names, shorten_to_line
from fairtrial.report import check_rows, rule_rows, wording
from fairtrial.report.answer.parts import SCREEN_COLUMNS, Line, Part
from fairtrial.report.check_rows import READING_ORDER, CheckRow, format_passes, show_reading
from fairtrial.report.document import TextTable
from fairtrial.report.rule_rows import RuleRow

_MAX_ARM_LENGTH = 20
_MIN_NAME_LENGTH, _MAX_READING_LENGTH = 28, 36


@dataclass(frozen=True)
class _Row:
    """One rule or check, with a cell for each column of figures."""

    name: str
    cells: list[str]
    reading: str
    mark: str = ""  # follows the name, however much of that is cut


@dataclass(frozen=True)
class Readings:
    """Every rule and check of a result, with those that matter most first."""

    label: str
    text: str
    header: list[str]
    rows: list[_Row]
    differences: int  # how many of the rows show a difference

    @property
    def are_all_unclear(self) -> bool:
        """Whether there are several rows, and the trials say nothing sure about any."""
        return len(self.rows) > 1 and all(row.reading == "unclear" for row in self.rows)

    def build_part(self, most: int) -> Part:
        """Return the first `most` rows as a table, and a count of the others. 0 is for when all are unclear."""
        if not most:
            return Part(self.label, f"All {len(self.rows):,} are unclear, taken one by one. --full has their counts.")
        shown = self.rows if len(self.rows) <= most + 1 else self.rows[:most]  # the count would take a line too
        cells = [[*row.cells, shorten_to_line(row.reading, _MAX_READING_LENGTH)] for row in shown]
        header = [*self.header, "reading"]
        taken = sum(max(map(len, column)) + 2 for column in zip(header[1:], *cells, strict=True))
        room = max(SCREEN_COLUMNS - 2 - taken, _MIN_NAME_LENGTH)
        names = (shorten_to_line(row.name, room - len(row.mark)) + row.mark for row in shown)
        rows = [[name, *rest] for name, rest in zip(names, cells, strict=True)]
        if not any(row.reading for row in shown):
            header, rows = header[:-1], [row[:-1] for row in rows]
        lines: list[Line] = [TextTable(header, rows, may_split=True)]
        if left := self.rows[len(shown) :]:
            counts = Counter(row.reading for row in left if row.reading)
            tally = join_names([f"{number:,} {reading}" for reading, number in counts.items()], 3)
            lines.append(f"And {len(left):,} more in --full{f': {tally}' if tally else ''}.")
        return Part(self.label, self.text, lines)


def collect_readings(result: Result) -> Readings | None:
    """Return a result's rules and checks, or None if it has none."""
    if result.ablation_checks:
        return _collect_for_ablation(result)
    if not (checks := check_rows.list_check_rows(result)):
        return None
    rules, others = rule_rows.split_by_rule(result, checks)
    arms = check_rows.list_arm_names(result)
    rows = [row for rule in rules for row in _list_rows_of_rule(result, rule, arms)]
    rows += (_describe_check(result, row, arms) for row in others)
    rows.sort(key=_rank)
    columns = [shorten_to_line(arm, _MAX_ARM_LENGTH) for arm in arms]
    if len(arms) == 1:
        columns = ["passed", wording.name_interval(result)]
    text = "The trials that passed each." if result.complete else "The trials that passed each, so far."
    if any(row.reading for row in rows):
        text += " A reading is no verdict."
    if any(row.mark for row in rows):
        text += " * is model-judged."
    first = "check" if not rules else "rule or check" if others else "rule"
    return Readings("Rules" if rules else "Checks", text, [first, *columns], rows, sum(map(_shows_difference, rows)))


def _rank(row: _Row) -> int:
    """Return a row's place among the readings. A row with none is unclear, and one that is in no score is last."""
    reading = row.reading.partition(" ")[0] or "unclear"
    return READING_ORDER.index(reading) if reading in READING_ORDER else len(READING_ORDER)


def _shows_difference(row: _Row) -> bool:
    return row.reading.startswith(("helps", "hurts"))


def _list_rows_of_rule(result: Result, rule: RuleRow, arms: Sequence[str]) -> list[_Row]:
    """Return one row for a rule with one check, and otherwise a row for each check, since their counts do not add."""
    if len(rule.checks) == 1:
        return [_describe_check(result, rule.checks[0], arms, f"“{rule.text}”")]
    return [_describe_check(result, row, arms, f"{row.check.name}: “{rule.text}”") for row in rule.checks]


def _describe_check(result: Result, row: CheckRow, arms: Sequence[str], name: str = "") -> _Row:
    cells = [format_passes(row.counts.get(arm)) for arm in arms]
    if len(arms) == 1:
        cells.append(wording.format_span(row.check.interval))
    reading = show_reading(row.check) if row.check.scored else "in no score"
    if len(arms) > 2 and reading and len({show_reading(check) for check in row.by_arm.values()}) > 1:
        alike = [arm for arm, check in row.by_arm.items() if show_reading(check) == reading]
        reading += f" in {join_names(alike, 2)}" if alike else ""
    return _Row(name or row.check.name, cells, reading, "*" if row.check.model_judged else "")


def _collect_for_ablation(result: Result) -> Readings:
    checks = sorted(result.ablation_checks, key=lambda c: (not _name_moves(c), c.passed[0] / c.passed[1], c.name))
    rows = [_Row(c.name, [format_passes(c.passed)], _name_moves(c), "*" if c.model_judged else "") for c in checks]
    text = f"The trials that passed each of {format_count(len(rows), 'check')}, and any section that moves it."
    if any(row.mark for row in rows):
        text += " * is model-judged."
    return Readings("Checks", text, ["check", "passed"], rows, sum(bool(row.reading) for row in rows))


def _name_moves(check: AblationCheck) -> str:
    moves = [f"{each.reading}: {each.section}" for each in check.sections if each.reading != "not-found"]
    return moves[0] if len(moves) == 1 else f"{len(moves)} sections move it" if moves else ""
