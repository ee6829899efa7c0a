"""Answers questions about the closed runs."""

from collections import defaultdict
from collections.abc import Iterable

from .model import Line, Month, Payslip, Run, total


class History:
    def __init__(self, runs: list[Run]) -> None:
        self.runs = runs
        self.seen = runs[-1].seen if runs else 0
        self._payslips: dict[tuple[str, Month], Payslip] = {}
        self._lines: dict[tuple[str, Month], list[Line]] = defaultdict(list)
        for run in runs:
            for slip in run.payslips:
                self._payslips[slip.employee, run.month] = slip
                for line in slip.lines:
                    self._lines[slip.employee, line.month].append(line)

    def payslip(self, employee: str, month: Month) -> Payslip | None:
        return self._payslips.get((employee, month))

    def lines(self, employee: str, month: Month) -> list[Line]:
        return self._lines.get((employee, month), [])

    def amount(self, employee: str, months: Iterable[Month], codes: frozenset[str]) -> int:
        return sum(total(self.lines(employee, month), codes) for month in months)

    def year_to_date(self, month: Month) -> list[Month]:
        """The closed months that count towards the yearly figures of this one."""
        return [run.month for run in self.runs if run.month.year == month.year and run.month != month]
