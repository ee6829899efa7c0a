"""Finds which sections of a file matter, from blocks whose two trials had complementary random halves of them.

A *signed difference* is one block's trial with a section, less its trial without. For a cost it is that of logs.
Arrays of them are shaped (..., sections, blocks), and any leading axes are simulated runs.

Over n signed differences Y, with the usual boundaries at alpha/k for k sections:

    S = ΣY        Q = min(ΣY² + 2, Σ|Y|)        Z = (|S| − ½)/√Q

A cost has Q = ΣY² and no ½. The estimate is S/n. The interval holds every effect e that the same test would not reject,
with Q − 2eS + ne² as the variance. For a score it is at least as wide as Wilson's limits, so it has no limits until n
exceeds z².
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from fairtrial.stats.decision import BoolArray, MetricGoal, PlannedLook
from fairtrial.stats.interval import MAX_LOG, NO_SPREAD, FloatArray, IntArray, wilson_upper_count

SectionVerdict = Literal["helps", "hurts", "not-found"]
SECTION_VERDICTS: tuple[SectionVerdict, ...] = ("helps", "hurts", "not-found")
HELPS, HURTS, NOT_FOUND = range(3)
_FRACTION_PADDING = 2.0  # as in the padded interval


class SectionEffects(NamedTuple):
    """Each section's effect and confidence limits: a difference of scores, or a ratio. NaN is no limit."""

    estimate: FloatArray
    low: FloatArray
    high: FloatArray


class SectionDecisions(NamedTuple):
    """Where each section stands: at the look that settled it, or else at the latest look."""

    effects: SectionEffects
    verdict: IntArray  # an index into SECTION_VERDICTS
    look: IntArray  # an index into the looks
    settled: BoolArray


def sign_differences(first: FloatArray, second: FloatArray, in_first: BoolArray, *, ratio: bool) -> FloatArray:
    """Return the signed differences, from two trials' values (..., blocks) and which sections the first had."""
    differences = np.log(first) - np.log(second) if ratio else first - second
    return np.where(in_first, 1.0, -1.0) * differences[..., None, :]


def _sum_squares(signed: FloatArray, *, ratio: bool) -> FloatArray:
    """Return the sum of the squared differences. For fractions it is padded, and for passes and fails it is not."""
    squares = (signed**2).sum(axis=-1)
    # Many small steady gains could hide a rare large loss, such as a trial that scores nothing.
    return np.asarray(squares if ratio else np.minimum(squares + _FRACTION_PADDING, np.abs(signed).sum(axis=-1)))


def section_z(signed: FloatArray, *, ratio: bool) -> FloatArray:
    """Return each section's Z, which is 0 where no block differs."""
    root = np.sqrt(_sum_squares(signed, ratio=ratio))
    excess = np.maximum(np.abs(signed.sum(axis=-1)) - (0.0 if ratio else 0.5), 0.0)
    return np.asarray(excess / np.where(root > NO_SPREAD, root, np.inf))


def estimate_sections(signed: FloatArray, z: float, *, ratio: bool) -> SectionEffects:
    """Return each section's effect, with the range of effects that a test like `section_z` at `z` would not reject."""
    n, total, squares = signed.shape[-1], signed.sum(axis=-1), _sum_squares(signed, ratio=ratio)
    if not ratio:
        return SectionEffects(total / n, -_upper_limit(-total, squares, n, z), _upper_limit(total, squares, n, z))
    half = np.full_like(total, np.nan)
    if n > z**2:  # with fewer blocks, Z could never reach z
        half = np.where(np.sqrt(squares) > NO_SPREAD, z * signed.std(axis=-1) / np.sqrt(n - z**2), np.nan)
    return SectionEffects(*np.exp(np.clip([total / n, total / n - half, total / n + half], -MAX_LOG, MAX_LOG)))


def _upper_limit(total: FloatArray, squares: FloatArray, n: int, z: float) -> FloatArray:
    """Return the largest effect e for which n·e − total − ½ is at most z standard errors, as e would have them."""
    if n <= z**2:
        return np.ones_like(total)
    count = total + 0.5
    # The larger root of (n·e − count)² = z² · Σ(difference − e)².
    a, b, c = n * (n - z**2), n * count - z**2 * total, count**2 - z**2 * squares
    observed = (b + np.sqrt(np.maximum(b**2 - a * c, 0))) / a
    # The blocks so far may have missed a rare large difference, so the variance is at least that of a count.
    if_gain = wilson_upper_count(count, n, z) / n
    if_loss = np.where(count < 0, wilson_upper_count(n + count, n, z) / n - 1, -np.inf)
    return np.asarray(np.minimum(np.maximum.reduce([observed, if_gain, if_loss]), 1.0))


def decide_sections(
    goal: MetricGoal, looks: Sequence[PlannedLook], signed: FloatArray, blocks_per_stage: int
) -> SectionDecisions | None:
    """Take each look that `signed` has the blocks for, or return None if there is none.

    A section is settled once its interval excludes no effect or lies inside the margin, or at the last look.
    """
    found: SectionDecisions | None = None
    for number, look in enumerate(looks):
        if (blocks := look.size * blocks_per_stage) > signed.shape[-1]:
            break
        effects = estimate_sections(signed[..., :blocks], look.z, ratio=goal.ratio)
        above, below = effects.low > goal.no_effect, effects.high < goal.no_effect
        verdict = np.select([below, above] if goal.lower_is_better else [above, below], [HELPS, HURTS], NOT_FOUND)
        inside = (goal.equivalence_band[0] < effects.low) & (effects.high < goal.equivalence_band[1])
        settled = above | below | inside | (number == len(looks) - 1)
        latest = SectionDecisions(effects, verdict, np.full_like(verdict, number), settled)
        found = latest if found is None else _keep_settled(found, latest)
    return found


def _keep_settled(earlier: SectionDecisions, latest: SectionDecisions) -> SectionDecisions:
    settled = earlier.settled
    return SectionDecisions(
        SectionEffects(*np.where(settled, earlier.effects, latest.effects)),
        np.where(settled, earlier.verdict, latest.verdict),
        np.where(settled, earlier.look, latest.look),
        settled | latest.settled,
    )
