"""The default rule: its coverage, its wrong verdicts and its efficiency, beside two published studies' rules.

Scores are drawn from 15 kinds of data: passes and fails at rates from .1 to 1, correlated shares of ten tests, tasks of
uneven difficulty, and arms that differ only in spread. Costs are lognormal with σ of .5 or 1, and up to a tenth of them
run away tenfold. Cases with costs approximate p by Pitman's method. `tests/stats/test_interval.py` covers unequal
repeats.

With four tasks, a cap of 116 blocks and a margin of .2, a rise from .5 to .7 is found in 81% of runs, after 83 blocks
on average. A rise to .9 is always found, after 36.
"""

import math
from collections.abc import Iterator

import numpy as np

from fairtrial.stats.decision import MetricGoal
from fairtrial.stats.interval import FloatArray
from fairtrial.stats.published_rules import apply_noise_floor_rule, apply_pooled_margin_rule
from simulations.common import (
    ALPHA,
    COST,
    COSTS,
    FAMILIES,
    FIXED,
    ROUNDING,
    SCORE,
    SCORES,
    SEQUENTIAL,
    Cell,
    binary,
    cost,
    coverage,
    generator,
    pair,
    rates,
    run,
    slack,
    wrong,
)

BESIDE_STUDIES = [(2, 5), (4, 30)]


def measure(runs: int) -> Iterator[Cell]:
    for sequential in (False, True):
        yield from score_cells(runs, sequential=sequential)
    yield from efficiency_cells(runs)
    yield from cost_cells(runs)
    yield from family_cells(runs)


def studies_rules(control: FloatArray, arm: FloatArray) -> Iterator[tuple[str, float]]:
    """How often each study's rule claims a difference. The floor takes a round's mean score as one value."""
    shares = zip(control.mean(axis=(1, 2)).tolist(), arm.mean(axis=(1, 2)).tolist(), strict=True)
    yield "Pooled margin", float(np.mean([apply_pooled_margin_rule((a, 1), (b, 1), 0.1) != "tie" for a, b in shares]))
    rounds = zip(control.mean(axis=1).tolist(), arm.mean(axis=1).tolist(), strict=True)
    yield (
        "Noise floor",
        float(np.mean([apply_noise_floor_rule(*r).conclusion == "likely_real_difference" for r in rounds])),
    )


def score_cells(runs: int, *, sequential: bool) -> Iterator[Cell]:
    table = "Sequential" if sequential else "Fixed"
    for tasks, repeats in SEQUENTIAL if sequential else FIXED:
        row = f"{tasks} × {repeats}"
        for data in SCORES:
            sample = data.draw(generator(table, row, data.name), (runs, tasks, repeats))
            found = run([data.goal], [sample], sequential=sequential)
            if not sequential:
                yield Cell(table, row, "Coverage", data.name, coverage(found, data.truth), 0.95 - slack(0.95, runs))
                yield Cell(table, row, "Narrowest", data.name, (found.high - found.low).min(), ROUNDING)
            errors = float(wrong(found, data).mean())
            yield Cell(table, row, "Wrong verdicts", data.name, errors, at_most=ALPHA + slack(ALPHA, runs))
            if data.truth == 0 and sequential and (tasks, repeats) in BESIDE_STUDIES:
                for rule, share in [("fairtrial", found.better + found.worse), *studies_rules(*sample)]:
                    yield Cell("Equal means", data.name, f"{rule}, {row}", "", share)


def cost_cells(runs: int) -> Iterator[Cell]:
    for data in COSTS:
        for tasks, repeats in FIXED:
            design = f"{tasks} × {repeats}"
            found = run([COST], [data.draw(generator(design, data.name), (runs, tasks, repeats))], sequential=False)
            yield Cell("Costs", data.name, "Coverage", design, coverage(found, data.truth), 0.93 - slack(0.93, runs))


def efficiency_cells(runs: int) -> Iterator[Cell]:
    for data, most in [(rates(0.5, 0.7), 88), (rates(0.5, 0.9), 40)]:
        found = run([MetricGoal(False, False, 0.2)], [data.draw(generator("efficiency", data.name), (runs, 4, 29))])
        blocks = 4 * found.size
        yield Cell("Efficiency", data.name, "Power", "4 × 29", found.better, 0.8 - slack(0.8, runs))
        most_blocks = most + 3 * blocks.std() / math.sqrt(runs)
        yield Cell("Efficiency", data.name, "Mean blocks", "4 × 29", blocks.mean(), at_most=most_blocks)


def family_cells(runs: int) -> Iterator[Cell]:
    same, gain = rates(0.5, 0.5), rates(0.3, 0.7)
    cheaper = pair("cheaper", cost(0.5), cost(0.5, times=0.6), 0.6)
    level, dearer = pair("level", cost(0.5), cost(0.5), 1), pair("dearer", cost(0.5), cost(0.5, times=1.1), 1.1)
    winner, approval = ["better", "worse"], ["better", "equivalent"]
    guarded = [
        ("Score and score guard, no effects", [SCORE, SCORE], [same, same], winner),
        ("Cost and score guard, no effects", [COST, SCORE], [level, same], winner),
        ("Better score, score guard on its margin", [SCORE, SCORE], [gain, rates(0.5, 0.4)], approval),
        ("Better score, cost guard on its margin", [SCORE, COST], [gain, dearer], approval),
        ("40% cheaper, guard on its margin from 0.5", [COST, SCORE], [cheaper, rates(0.5, 0.4)], approval),
        ("40% cheaper, guard on its margin from 1", [COST, SCORE], [cheaper, rates(1, 0.9)], approval),
    ]
    most = ALPHA + slack(ALPHA, runs)
    for tasks, repeats in FAMILIES:
        design, shape = f"{tasks} × {repeats}", (runs, tasks, repeats)
        for name, goals, datas, untrue in guarded:
            rng = generator(design, name)
            found = run(goals, [data.draw(rng, shape) for data in datas])
            yield Cell("Families", name, design, "", np.isin(found.verdict, untrue).mean(), at_most=most)
        for arms, rate, label in [(2, 0.5, "no effects"), (4, 0.5, "no effects"), (4, 0.7, "all on the margin")]:
            rng, data = generator(design, arms, rate), rates(0.5, rate)
            control = binary(0.5)(rng, shape)
            each = [
                wrong(run([data.goal], [(control, binary(rate)(rng, shape))], arms=arms), data) for _ in range(arms)
            ]
            yield Cell("Families", f"{arms} arms, {label}", design, "", np.any(each, axis=0).mean(), at_most=most)
