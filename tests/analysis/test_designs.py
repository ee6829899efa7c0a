"""The analysis of ablations and selections, on made-up tables."""

import random
from dataclasses import replace
from statistics import fmean

import pytest

from fairtrial.analysis.ablation import assess_sections
from fairtrial.analysis.findings.trials import find_uneven_faults
from fairtrial.analysis.result import Scale
from fairtrial.analysis.table import RunFacts
from fairtrial.core.faults import FaultKind
from fairtrial.model.experiment import Section
from fairtrial.stats.decision import plan_looks
from support.tables import table

SECTIONS = tuple(Section(name=name, characters=1) for name in "xyz")


def random_ablation(seed, scope, tasks, repeats):
    """A latency from 0 to 200, which the section x lowers by 100."""
    draw, empty = random.Random(seed), [[0] * repeats] * tasks
    looks = plan_looks(repeats if scope == "these-tasks" else tasks, 0.05 / 3, sequential=True)
    scales = {"primary": Scale(better="lower", range=(0, 200))}
    made = table({"half-a": empty, "half-b": empty}, scope=scope, looks=looks, scales=scales)
    coins = {(trial.task, trial.repeat, name): draw.choice(made.arms) for trial in made.trials for name in "xyz"}
    trials = []
    for trial in made.trials:
        had = tuple(name for name in "xyz" if coins[trial.task, trial.repeat, name] == trial.arm)
        trials.append(replace(trial, sections=had, metrics={"primary": draw.uniform(100, 200) - 100 * ("x" in had)}))
    trials.sort(key=lambda t: (t.repeat, t.task) if scope == "these-tasks" else (t.task, t.repeat))
    return replace(made, trials=tuple(trials), sections=SECTIONS, waits_for_trials=True)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("scope", "tasks", "repeats"), [("these-tasks", 3, 20), ("similar-tasks", 40, 3)])
def test_a_section_is_estimated_from_the_blocks_of_its_look_and_no_later_trial_changes_it(seed, scope, tasks, repeats):
    made = random_ablation(seed, scope, tasks, repeats)
    sections = assess_sections(made).sections
    assert sections[0].verdict == "helps" and sections[0].interval[0] < -100 < sections[0].interval[1] < 0
    for section in sections:
        used = made.trials[: 2 * section.blocks]
        with_it, without = (
            [t.metrics["primary"] for t in used if (section.name in t.sections) == has] for has in (1, 0)
        )
        assert section.estimate == pytest.approx(fmean(with_it) - fmean(without))

    trials, first_later = list(made.trials), 2 * sections[0].blocks
    trials[first_later] = replace(trials[first_later], status="pending", metrics={})
    early = assess_sections(replace(made, trials=tuple(trials)))
    assert (early.sections[0], early.is_settled) == (sections[0], False)


def test_across_tasks_repeats_do_not_narrow_a_sections_interval():
    few_tasks = random_ablation(1, "similar-tasks", 4, 30)
    assert {section.verdict for section in assess_sections(few_tasks).sections} == {"not-found"}


def with_faults(made, counts, stage="deciding"):
    trials = tuple(replace(trial, stage=stage) for trial in made.trials)
    faults = {f"0.1.{arm}": [FaultKind.OVERLOAD] * count for arm, count in counts.items()}
    return list(find_uneven_faults(replace(made, trials=trials, read_run=lambda: RunFacts(faults=faults)), ()))


def test_faults_are_uneven_in_a_selection_only_by_their_rate_and_never_between_an_ablations_halves():
    made = table({"dropped": [[0] * 10], "kept": [[1] * 30]})
    assert with_faults(made, {"dropped": 5, "kept": 15})
    assert not with_faults(made, {"dropped": 5, "kept": 15}, "selection")
    assert with_faults(made, {"dropped": 8, "kept": 8}, "selection")[0].message.startswith("dropped met 8")
    assert not with_faults(replace(made, sections=SECTIONS), {"kept": 15})
