"""Simulates the experiments that `init --from-repo` writes, by the product's own rule, for docs/init.md.

Each run draws its own tasks of uneven difficulty.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from simulations.common import generator, run

from fairtrial.scaffold.compare.options import DecideOn
from fairtrial.scaffold.compare.question import choose_decision
from fairtrial.scaffold.evals import EvalSet
from fairtrial.stats.decision import MetricGoal
from fairtrial.stats.interval import FloatArray

RUNS, TASKS, REPEATS = 4000, 6, 5
CHECK_SPREAD, SOLVE_SPREAD = 1.0, 2.0  # between tasks, in logits
FIVE, NINE = [0.8, 0.5, 0.7, 0.9, 0.1], [0.8, 0.5, 0.8, 0.7, 0.9, 0.1, 0.2, 0.2, 0.1]  # the control's pass rates
# What decides, the case, each check's rate in the control and in the arm, and the change in the solve rate.
CASES: list[tuple[DecideOn, str, list[float], list[float], float]] = [
    ("checks", "5 checks, no effect", FIVE, FIVE, 0),
    ("checks", "9 checks, no effect", NINE, NINE, 0),
    ("checks", "1 of 5 rises to .9", FIVE, [*FIVE[:4], 0.9], 0),
    ("checks", "1 of 9 rises to .9", NINE, [*NINE[:8], 0.9], 0),
    ("checks", "3 of 9 rise to .9", NINE, [*NINE[:6], 0.9, 0.9, 0.9], 0),
    ("checks", "all 5 rise to .95", FIVE, [0.95] * 5, 0),
    ("checks", "all 5 rise, 20 points fewer solved", FIVE, [0.95] * 5, -0.2),
    ("checks", "all 5 rise, 35 points fewer solved", FIVE, [0.95] * 5, -0.35),
    ("tests", "no effect", FIVE, FIVE, 0),
    ("tests", "30 points more solved", FIVE, FIVE, 0.3),
]


def draw(rng: np.random.Generator, rates: tuple[float, float], spread: float) -> list[FloatArray]:
    """Return passes and failures of the control and the arm, on tasks that are as hard for one as for the other."""
    ease = rng.normal(0, spread, (RUNS, TASKS, 1))
    shifts = [brentq(lambda shift, rate: expit(shift + ease).mean() - rate, -20, 20, args=(rate,)) for rate in rates]
    return [(rng.random((RUNS, TASKS, REPEATS)) < expit(shift + ease)).astype(np.float64) for shift in shifts]


def main() -> None:
    for decide_on, name, control, arm, change in CASES:
        decision = choose_decision("gain", EvalSet({}), TASKS * REPEATS, decide_on)
        margins = {decision.metric: decision.margin, **decision.guards}
        goals = [MetricGoal(False, False, margin, "gain") for margin in margins.values()]
        for solved in (rate for rate in (0.6, 0.95) if rate + change < 1):
            rng = generator(name, solved)
            checks = np.mean([draw(rng, rates, CHECK_SPREAD) for rates in zip(control, arm, strict=True)], axis=0)
            samples = {"checks": list(checks), "primary": draw(rng, (solved, solved + change), SOLVE_SPREAD)}
            found = run(goals, [(samples[metric][0], samples[metric][1]) for metric in margins])
            shares = "  ".join(f"{each} {found.share(each):4.0%}" for each in ("better", "no-gain", "worse"))
            print(f"{decide_on:7}{name:36} solves {solved:<5} {shares}  trials {found.mean_size * TASKS * 2:.0f}")


if __name__ == "__main__":
    main()
