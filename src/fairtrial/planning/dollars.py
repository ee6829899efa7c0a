"""Guesses what a trial costs from list prices, and turns a budget in dollars into a number of trials.

A budget prices a run that does not stop early, with the judge if its cost is known. The pilot, the rehearsal and
retries are extra. If `--trials` is given too, the smaller budget counts.

For the guess, `sonnet`, `opus` and `haiku` are priced as the newest listed model of that family, and Claude Code with
no model as `sonnet`. If any other arm has no priced model, there is no guess, and `--budget` is refused.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from fairtrial.analysis.task_kinds import classify_tasks
from fairtrial.config.reachability import DesignShape
from fairtrial.core.errors import BadInput
from fairtrial.core.limits import PLANNED_TRIALS
from fairtrial.core.text import format_count, join_names
from fairtrial.core.usage import Tokens
from fairtrial.gateway.model_names import CLAUDE_SHORT_NAMES, resolve_seat_alias
from fairtrial.model.experiment import Experiment, Phase
from fairtrial.model.prices import ModelPrice, PriceList
from fairtrial.planning.judging import JudgeEstimate
from fairtrial.planning.priors import PilotData
from fairtrial.workflows.freeze import prices_to_freeze


class _Usage(NamedTuple):
    """A guess at one phase of a trial: its requests, and the tokens of each."""

    requests: int
    input: int
    output: int


# The low guess and the high one.
_CHAT = (_Usage(1, 1_000, 200), _Usage(1, 10_000, 2_000))
_SHORT_WORK = (_Usage(2, 15_000, 300), _Usage(15, 30_000, 500))
_CODING = (_Usage(5, 20_000, 300), _Usage(40, 40_000, 500))
_CACHED_SHARE = 0.85  # of the input of a phase that makes several requests


@dataclass(frozen=True)
class PriceGuess:
    """The low and high guess at the dollars of one trial of each arm, the control first, and what they assume."""

    low: list[float]
    high: list[float]
    assumption: str

    @property
    def middle(self) -> list[float]:
        """The guess that is as many times the low one as the high one is of it."""
        return [math.sqrt(low * high) for low, high in zip(self.low, self.high, strict=True)]

    def range_at_cap(self, design: DesignShape) -> tuple[float, float]:
        """Return the low and the high dollars of a run that no look stops."""
        low, high = (add_up_trials(design, each, design.stages, design.stages) for each in (self.low, self.high))
        return low, high


def guess_trial_prices(experiment: Experiment) -> PriceGuess | None:
    """Price a guess at each arm's tokens. Return None if no arm has a model, or some model's price is unknown."""
    arms = sorted(experiment.arms, key=lambda arm: arm.name != experiment.design.control)
    phases = [phase for arm in arms for phase in arm.phases if phase.has_model]
    if not phases:
        return None
    listed = prices_to_freeze(experiment, None)
    prices = PriceList(listed, experiment.prices)
    models = {phase: model for phase in phases if (model := _find_priced_model(experiment, phase, prices, listed))}
    if len(models) < len(set(phases)):
        return None
    work = _CODING if classify_tasks(experiment.tasks) == "code" else _SHORT_WORK
    guesses = {phase: _CHAT if phase.agent == "chat" else work for phase in phases}
    low, high = (
        [sum(_price(prices, models[p], guesses[p][end]) for p in arm.phases if p.has_model) for arm in arms]
        for end in (0, 1)
    )
    tokens = ", or ".join(dict.fromkeys(_describe_usage(*guess) for guess in guesses.values()))
    assumption = (
        f"Dollars are a guess, at the prices of {join_names(list(dict.fromkeys(models.values())))}: "
        f"each phase of a trial makes {tokens}."
    )
    return PriceGuess(low, high, assumption)


def _find_priced_model(
    experiment: Experiment, phase: Phase, prices: PriceList, listed: Sequence[ModelPrice]
) -> str | None:
    """Return the name under which a phase's model has a price. A Claude family's is that of its newest member."""
    # Claude Code's default depends on the account. The range is wide enough for that to matter little.
    model = phase.model or ("sonnet" if phase.agent == "claude-code" else None)
    if model is None:
        return None
    names = [model, *(resolve_seat_alias(model, experiment.seats[seat].models) for seat in phase.seats)]
    if (family := model.removesuffix("[1m]")) in CLAUDE_SHORT_NAMES:
        members = [price.model for price in listed if re.fullmatch(rf"claude-{family}(-\d\d?)+", price.model)]
        names += sorted(members, key=lambda name: [int(part) for part in name.split("-")[2:]], reverse=True)
    return next((name for name in names if prices.find_tiers(name)), None)


def _price(prices: PriceList, model: str, usage: _Usage) -> float:
    cached = round(usage.input * _CACHED_SHARE) if usage.requests > 1 else 0
    cost = prices.cost(model, Tokens(input=usage.input - cached, cache_read=cached, output=usage.output))
    assert cost is not None  # the model has a price
    return usage.requests * cost.billed


def _describe_usage(low: _Usage, high: _Usage) -> str:
    tokens = f"{low.input:,} to {high.input:,} tokens in and {low.output:,} to {high.output:,} out"
    if high.requests == 1:
        return f"one request of {tokens}"
    return f"{low.requests} to {high.requests} requests of {tokens}, with {_CACHED_SHARE:.0%} of the input cached"


def add_up_trials(design: DesignShape, each: Sequence[float], stages: float, control_stages: float) -> float:
    """Return a run's total of something of which a trial of each arm takes `each`, the control first."""
    blocks = design.tasks * design.repeats / design.stages
    others = design.selection_trials + blocks * stages * design.compared_arms
    return blocks * control_stages * each[0] + others * fmean(each[1:] or [0])


def scale_to_other_models(
    experiment: Experiment, earlier: PilotData, usd: Sequence[float], guess: PriceGuess | None
) -> list[float]:
    """Return each arm's dollars for a trial. One that has not run uses the control's tokens, at its own prices."""
    if guess is None or not guess.middle[0]:
        return list(usd)
    measured = {trial.arm for trial in earlier.trials}
    others = [arm.name for arm in experiment.arms if arm.name != experiment.design.control]
    arms = zip(others, usd[1:], guess.middle[1:], strict=True)
    return [usd[0], *(cost if arm in measured else cost * price / guess.middle[0] for arm, cost, price in arms)]


def price_per_trial(design: DesignShape, usd_at_cap: float | None, judge: JudgeEstimate | None) -> float:
    """Return the mean dollars of a trial, with its judging if that is known. Raise BadInput if the rest is not."""
    if usd_at_cap is None:
        raise BadInput(
            "--budget needs the price of a trial, but no arm has a model, or one has a model with no known price. "
            "In experiment.toml, name each arm's model and give any missing price under [prices]. Or use --trials."
        )
    return (usd_at_cap + (judge.usd if judge and judge.usd else 0.0)) / design.trials


def count_affordable_trials(usd: float, price: float) -> int:
    """Return how many trials at this mean price fit in a budget."""
    if not 0 < usd < math.inf:
        raise BadInput(f"--budget must be a number of dollars above 0, not {usd:g}.")
    return PLANNED_TRIALS if usd >= price * PLANNED_TRIALS else math.floor(usd / price + 1e-9)


def format_rough_usd(usd: float) -> str:
    """Format dollars to two significant figures, with cents for under ten dollars."""
    rough = float(f"{usd:.2g}")
    if 0 < rough < 0.01:
        return f"${rough:.6f}".rstrip("0") if rough >= 1e-6 else "$0.00"
    return f"${rough:,.2f}" if rough < 10 else f"${rough:,.0f}"


def describe_budget(usd: float, trials: int, price: float, is_guess: bool) -> str:
    """Return a sentence on how many trials a budget buys."""
    basis = "the middle of the guess" if is_guess else "what earlier trials cost"
    caution = " The true price could be a few times higher or lower, so run a pilot first." if is_guess else ""
    each = format_rough_usd(price)
    if not trials:
        return f"${usd:,.2f} is not enough for one trial, at about {each} each, which is {basis}.{caution}"
    return f"${usd:,.2f} buys about {format_count(trials, 'trial')} at {each} each, which is {basis}.{caution}"
