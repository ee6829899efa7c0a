"""Argument checks shared by the package. Each is written so that NaN fails it."""

import math


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie strictly between 0 and 1, not {alpha}")


def check_share_margin(margin: float) -> None:
    if not 0 <= margin <= 1:
        raise ValueError(f"the margin must lie in [0, 1] (10 points is 0.1), not {margin}")


def check_ratio_margin(margin: float) -> None:
    if not 0 <= margin < math.inf:
        raise ValueError(f"the margin must be finite and not negative, not {margin}")
