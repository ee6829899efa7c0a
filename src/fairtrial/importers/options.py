"""The options of `analyze`, and the rules by which names in them match names in a file."""

import math
import re
import unicodedata
from dataclasses import dataclass

from fairtrial.analysis.result import Scale
from fairtrial.core.errors import BadInput
from fairtrial.model.experiment import built_in_scale
from fairtrial.stats.decision import VERDICTS_BY_QUESTION, Question

# Not NFKC, which would also make 10² into 102.
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


@dataclass(frozen=True, kw_only=True)
class AnalyzeOptions:
    """The options of `fairtrial analyze`, checked when it is made."""

    metric: str
    control: str | None = None
    arm: str | None = None
    task: str | None = None
    factors: tuple[str, ...] = ()
    margin: float = 0.10
    alpha: float = 0.05
    scope: str | None = None
    range: tuple[float, float] | None = None
    cost: bool = False
    asks: Question = "difference"
    pass_fail: bool = False

    def __post_init__(self) -> None:
        if self.range is not None and not (len(self.range) == 2 and 0 < self.range[1] - self.range[0] < 1e100):
            raise BadInput("--range takes the lowest possible value and then the highest, as in --range 0 100.")
        if not 0 < self.margin < (1 if self.scale.range else math.inf):
            raise BadInput("--margin is a share of the metric's range, above 0 and below 1. For 5%, give 0.05.")
        if not 1e-6 <= self.alpha <= 0.5:
            raise BadInput("--alpha must be from 0.000001 to 0.5. The usual value is 0.05.")
        if self.scope not in (None, "these-tasks", "similar-tasks"):
            raise BadInput("--scope must be these-tasks or similar-tasks.")
        if self.asks not in tuple(VERDICTS_BY_QUESTION):
            raise BadInput("--asks must be difference, gain or no-loss.")
        if self.asks != "difference" and self.alpha >= 0.5:
            raise BadInput(f"--alpha must be under 0.5 with --asks {self.asks}. The usual value is 0.05.")
        if self.asks != "difference" and self.factors and self.control is None:
            raise BadInput(f"--asks {self.asks} compares each arm with a control. Name one with --control.")
        if self.pass_fail and self.scale.range is None:
            raise BadInput(f"--pass-fail is for a score, and {self.metric} is compared as a cost. Leave it out.")
        if self.arm and self.factors:
            raise BadInput("--factor takes the place of --arm. Give only one of them.")
        keys = [column_key(name) for name in (self.metric, self.task or "task", *self.arm_columns)]
        if len(set(keys)) < len(keys) or not all(keys):
            raise BadInput("The metric, the task and the arm or each factor must each name a column of its own.")

    @property
    def arm_columns(self) -> tuple[str, ...]:
        """The columns that together name a trial's arm."""
        return self.factors or (self.arm or "arm",)

    @property
    def scale(self) -> Scale:
        """The metric's range and direction, from the options or else from its name."""
        usual = built_in_scale(column_key(self.metric))
        if self.cost or (usual and usual.better == "lower"):
            return Scale(better="lower", range=self.range)
        return Scale(range=self.range or (0.0, 1.0))


def normalise_text(text: str) -> str:
    """Return text without the differences that mean nothing: spacing, colour codes, and how a letter is encoded."""
    if not text.isascii():
        text = re.sub("[\u200b\u2060\ufeff]", "", unicodedata.normalize("NFC", text)).translate(_FULL_WIDTH_TO_ASCII)
    if "\x1b" in text:
        text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    return " ".join(text.split())


def column_key(name: str) -> str:
    """Return the key by which a column is matched, which is the same for `Cost USD`, `cost-usd` and `cost_usd`."""
    return normalise_text(name).casefold().replace(" ", "_").replace("-", "_")
