"""Combines the judge's repeated verdicts on a check. Reading a record needs this, and no judge."""

from collections.abc import Sequence

from fairtrial.model.experiment import Check
from fairtrial.model.outcome import CheckOutcome, JudgeReason


def combine_verdicts(check: Check, reasons: Sequence[JudgeReason]) -> CheckOutcome:
    """Return a check's outcome, which is a pass if more than half of the judge's repeats gave what it expects."""
    own = tuple(reason for reason in reasons if reason.about == check.name)
    return CheckOutcome(passed=2 * sum(_is_as_expected(check, reason) for reason in own) > len(own), reasons=own)


def choose_deciding_reason(check: Check, outcome: CheckOutcome) -> JudgeReason:
    """Return the first of the judge's reasons that agrees with the check's outcome."""
    return next(reason for reason in outcome.reasons if _is_as_expected(check, reason) == outcome.passed)


def _is_as_expected(check: Check, reason: JudgeReason) -> bool:
    return reason.given == ("pass" if check.expect else "fail")  # "partial" shows neither
