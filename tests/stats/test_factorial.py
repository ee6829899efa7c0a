from itertools import permutations, product

import numpy as np
import pytest

from fairtrial.stats import factorial
from fairtrial.stats.factorial import interaction_p, main_effect_p


def p_of(strata):
    rows = [(v, s, k) for s, cells in enumerate(strata) for k, cell in enumerate(cells) for v in cell]
    values, where, levels = map(np.array, zip(*rows, strict=True))
    return main_effect_p(values.astype(float), where, levels, 1)


def brute_force(strata):
    def relabelled(cells):
        cuts = np.cumsum([len(cell) for cell in cells])[:-1]
        return [[np.mean(c) for c in np.split(np.array(order), cuts)] for order in permutations(np.concatenate(cells))]

    statistics = np.array(list(product(*map(relabelled, strata)))).mean(axis=1).var(axis=1)
    return np.mean(statistics >= statistics[0] - 1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_both_methods_match_brute_force_with_ties_and_unequal_cells(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    sizes = [[(1, 1, 1)] * 4, [(2, 1, 2), (1, 2, 1)], [(2, 2), (1, 3)]][seed % 3]
    strata = [[rng.integers(11 if seed % 2 else 2, size=n) / 10 for n in cells] for cells in sizes]
    expected = brute_force(strata)
    assert p_of(strata) == pytest.approx(expected, abs=1e-10)
    monkeypatch.setattr(factorial, "_MAX_ENUMERATED", 0)
    assert p_of(strata) == pytest.approx(expected, abs=0.006)


def test_three_failures_among_thousands_are_counted_exactly():
    assert p_of([[[0] * 3 + [1] * 2997, [1] * 3000, [1] * 3000]]) == pytest.approx(2999 * 2998 / (8999 * 8998))


def test_the_normal_remainder_matches_plain_shuffling(monkeypatch):
    monkeypatch.setattr(factorial, "_MAX_RELABELLED_VALUES", 40)
    rng = np.random.default_rng(3)
    values = rng.random((100, 6)) + np.array([0, 0, 0, 0, 0.03, 0.03])
    shuffled = np.array([rng.permuted(values, axis=1).mean(axis=0) for _ in range(5000)])

    def statistic(means):
        return np.stack([means[..., 0], means[..., 1:4].mean(-1), means[..., 4:].mean(-1)]).var(axis=0)

    expected = np.mean(statistic(shuffled) >= statistic(values.mean(axis=0)))
    assert 0.03 < expected < 0.9
    assert p_of([[row[:1], row[1:4], row[4:]] for row in values]) == pytest.approx(expected, abs=0.02)


def rejected(runs, form, bounded=True):
    sizes = np.full(runs.shape[1:-1], runs.shape[-1])
    ps = [interaction_p(run.mean(-1), run.var(-1, ddof=1), sizes, form, bounded=bounded) for run in runs]
    return np.mean(np.array(ps) <= 0.05)


ADDITIVE = [[[0.5, 0.5], [0.5, 0.5]], [[0, 0.5], [0.5, 1]], np.add.outer([0, 0.05, 0.6], [0.02, 0.1, 0.4])]


@pytest.mark.parametrize("chances", ADDITIVE)
@pytest.mark.parametrize(("form", "tasks", "repeats"), [("within", 1, 2), ("within", 4, 20), ("across", 40, 2)])
def test_the_interaction_test_holds_its_level_under_main_effects(chances, form, tasks, repeats):
    rng, chances = np.random.default_rng(0), np.array(chances)[..., None]
    shape = (400, tasks, 1, *chances.shape[:2], repeats)
    assert rejected((rng.random(shape) < chances) * 1.0, form) <= 0.06
    assert rejected(5 * chances + rng.normal(size=shape) * (0.2 + chances), form, bounded=False) <= 0.08


@pytest.mark.parametrize("form", ["within", "across"])
def test_a_real_interaction_is_found(form):
    chances = np.array([[0.3, 0.3], [0.3, 0.9]])[..., None]
    assert rejected((np.random.default_rng(0).random((100, 40, 1, 2, 2, 3)) < chances) * 1.0, form) > 0.8
