"""Which section of an ablated file moves which check."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from fairtrial.analysis.ablation_checks import summarise_ablation_checks
from fairtrial.model.experiment import ABLATION_ARMS, Ablation, Section
from support.check_tables import NOTHING, check, fill, register

SECTIONS = tuple(Section(name=name, characters=10) for name in "abcd")


def build_table(passes, names, tasks=6, repeats=10, seed=0, **keys):
    """`passes(sections, repeat, check)` gives an outcome, or None if the trial is pending."""
    registration = register(ABLATION_ARMS, {str(task): [*map(check, names)] for task in range(tasks)}, repeats, **keys)
    experiment = registration.experiment.replace(ablation=Ablation(file="A.md", sections=SECTIONS, text=NOTHING))
    registration = registration.replace(experiment=experiment, looks=experiment.plan_looks())
    coins = np.random.default_rng(seed).integers(2, size=(tasks, repeats, len(SECTIONS))).tolist()

    def had(arm, task, repeat):
        drawn = zip(SECTIONS, coins[int(task)][repeat - 1], strict=True)
        return tuple(section.name for section, coin in drawn if ABLATION_ARMS[coin] == arm)

    table = fill(registration, lambda a, t, r, c: passes(had(a, t, r), r, c), lambda *trial: {"sections": had(*trial)})
    return replace(table, sections=SECTIONS)


def obey(sections, repeat, name):
    return {"needs-a": "a" in sections, "spoilt-by-c": "c" not in sections, "always": True}[name]


def list_moves(checks):
    return [(c.name, each.section, each.reading) for c in checks for each in c.sections if each.reading != "not-found"]


def test_each_check_has_its_rate_and_the_section_that_moves_it():
    found = summarise_ablation_checks(build_table(obey, ["needs-a", "spoilt-by-c", "always"], repeats=3))
    assert [each.passed for each in found] == [(18, 36), (18, 36), (36, 36)]
    assert found[2].interval == pytest.approx(tuple(binomtest(18, 18).proportion_ci()))
    assert list_moves(found) == [("needs-a", "a", "helps"), ("spoilt-by-c", "c", "hurts")]
    effect = found[0].sections[0]
    assert (effect.passed_with, effect.passed_without) == ((18, 18), (0, 18))
    assert effect.p_adjusted == pytest.approx(12 * binomtest(18, 18).pvalue)


def test_an_early_stop_is_paid_for_and_later_blocks_are_left_out():
    table = build_table(lambda sections, *_: "a" in sections, ["needs-a"], stopping="sequential", margin=0.9)
    (found,) = summarise_ablation_checks(table)
    blocks, looks = found.sections[0].passed_with[1], len(table.rule.looks)
    assert blocks < 60 and found.sections[0].p_adjusted == pytest.approx(4 * 2 * 0.5**blocks * 2 * (looks - 1))


def test_repeats_of_few_tasks_say_nothing_of_tasks_like_them():
    (found,) = summarise_ablation_checks(build_table(obey, ["needs-a"], tasks=3, scope="similar-tasks"))
    assert (found.sections[0].passed_with, found.sections[0].reading) == ((30, 30), "not-found")


def test_an_unfinished_ablation_gets_only_counts():
    (found,) = summarise_ablation_checks(build_table(lambda had, repeat, _: repeat < 10 or None, ["always"]))
    assert (found.passed, found.interval, found.sections) == ((108, 108), None, ())


@pytest.mark.slow
@pytest.mark.parametrize("stopping", ["fixed", "sequential"])
def test_a_section_that_does_nothing_to_a_check_is_rarely_named(stopping):
    rng, wrong, found = np.random.default_rng(1), 0, 0

    def passes(sections, repeat, name):
        return rng.random() < ((0.8 if "a" in sections else 0.2) if name == "needs-a" else 0.5)

    for seed in range(500):
        table = build_table(passes, ["needs-a", "x", "y"], seed=seed + 2, stopping=stopping, margin=0.3)
        moves = set(list_moves(summarise_ablation_checks(table)))
        wrong += bool(moves - {("needs-a", "a", "helps")})
        found += ("needs-a", "a", "helps") in moves
    print(f"\n{stopping}: wrong in {wrong} of 500, and the true effect found in {found}")
    assert wrong <= 25 and found >= 400
