"""A column of cells as numbers, however people spell them."""

import re
from collections.abc import Callable, Sequence

from fairtrial.analysis.result import Scale
from fairtrial.core.errors import BadInput
from fairtrial.importers.observations import quote_value
from fairtrial.importers.options import normalise_text

CellValue = str | float  # a float is one that the file itself typed as a number

_MISSING_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—"}
_MISSING_WORDS |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # as they read in xlsx
_PASS_WORDS = {"pass", "passed", "true", "yes", "y", "success", "correct", "✓", "✔", "✅", "wahr", "vrai", "verdadero"}
_FAIL_WORDS = {"fail", "failed", "false", "no", "n", "failure", "incorrect", "✗", "✘", "❌", "falsch", "faux", "falso"}
_NUMBER_WITH_UNIT = re.compile(r"'?([$€£]?) ?([-+]?[0-9.,][0-9.,' ’e+-]{0,60}?) ?([%$€£]?)")
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}' ’][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)(e[-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}


def _parse_numbers(
    cells: Sequence[CellValue], scale: Scale | None, commas: bool, where: Callable[[int], str]
) -> list[float | None]:
    """`scale` is None for counts. `commas` says that the file may come from a place that writes 1.234,5."""
    readings: dict[CellValue, dict[str, float]] = {}
    units: set[str] = set()
    try:
        for cell in dict.fromkeys(cells):
            readings[cell] = _parse_cell_candidates(cell, scale, units)
        marks = {mark for found in readings.values() if len(found) == 1 for mark in found} - {""}
        values: dict[CellValue, float | None] = {}
        for cell, found in readings.items():
            values[cell] = _choose_candidate(found, marks, scale, commas and isinstance(cell, str), str(cell))
    except ValueError as error:
        raise BadInput(f"{where(cells.index(cell))}: {quote_value(cell)} {error}") from None
    return [values[cell] for cell in cells]


def _parse_cell_candidates(cell: CellValue, scale: Scale | None, units: set[str]) -> dict[str, float]:
    """The value under each decimal mark that fits, or under "" if the mark makes no difference."""
    if isinstance(cell, float):
        return {} if cell != cell else {"": cell}
    text = normalise_text(cell).casefold().replace("−", "-")
    if text in _MISSING_WORDS:
        return {}
    if text in _PASS_WORDS or text in _FAIL_WORDS:
        if scale and (scale.range != (0, 1) or scale.better == "lower"):
            raise ValueError("has no place on this metric's scale. Write a number, or drop --range and --cost.")
        return {"": float(text in _PASS_WORDS)}
    match = _NUMBER_WITH_UNIT.fullmatch(text)
    before, digits, after = match.groups() if match else ("", "", "")
    found = {
        mark: float(re.sub(f"[^-+0-9e{mark}]", "", digits).replace(",", "."))
        for mark, spelling in _NUMBER_BY_DECIMAL_MARK.items()
        if spelling.fullmatch(digits)
    }
    if not found:
        raise ValueError("is not a number, pass or fail. Correct it, or leave the cell empty if the value is missing.")
    if before or after:
        units.add(before + after)
        if len(units) > 1:
            raise ValueError("is in another unit than a cell above it. Use one unit.")
    if after == "%":
        if scale is None or scale.range is None or scale.range not in ((0, 1), (0, 100)):
            raise ValueError("is a percentage, but the range is not 0 to 1 or 0 to 100. Write a plain number.")
        found = {mark: value / (100 / scale.range[1]) for mark, value in found.items()}
    return {"": found["."]} if found.get(".") == found.get(",") else found


def _choose_candidate(
    found: dict[str, float], marks: set[str], scale: Scale | None, commas: bool, text: str
) -> float | None:
    if len(found) < 2:
        return next(iter(found.values()), None)
    if len(marks) == 1:
        return found[next(iter(marks))]
    if "." in text and not commas and not marks:
        return found["."]
    low, high = (scale and scale.range) or (0, 0)
    if len(inside := [value for value in found.values() if low <= value <= high]) == 1:
        return inside[0]
    small, large = sorted(found.values())
    raise ValueError(f"could be {small:g} or {large:g}. Write it as {small:.4f} or as {large:g}.")
