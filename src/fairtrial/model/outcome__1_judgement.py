"""What a model judge made of one tree."""

from typing import Literal

from fairtrial.core.usage import ModelNames, Tokens
from fairtrial.core.values import Value

RequirementMark = Literal["pass", "partial", "fail"]


class Citation(Value):
    path: str
    first: int
    last: int


class JudgeReason(Value):
    repeat: int
    about: str  # a dimension's name or a requirement's ID
    given: int | RequirementMark  # on the rubric's own scale
    text: str
    citations: tuple[Citation, ...] = ()


class Judgement(Value):
    score: float  # the metric `judge`: the mean of every dimension and requirement, from 0 to 1
    dimensions: dict[str, float] = {}  # the mean over repeats, from 0 to 1
    requirements: dict[str, RequirementMark] = {}
    agreement: float | None = None  # with itself, from 0 to 1; None at one repeat
    reasons: tuple[JudgeReason, ...] = ()
    architecture: str = ""
    usage: dict[str, tuple[Tokens | None, ...]] = {}  # the judge's own: spend, but not the arm's cost
    models: tuple[ModelNames, ...] = ()

    def metrics(self) -> dict[str, float]:
        return {"judge": self.score, **{f"judge.{name}": score for name, score in self.dimensions.items()}}
