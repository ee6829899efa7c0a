"""Gives an ablation's results check by check: each pass rate, and the sections that move it.

A fair coin gives a section to one trial of each block. If the section does nothing to a check, the trial that passes
where only one does is as likely to lack it as to have it, whatever the other sections do. So a sign test is exact.

It counts the blocks in which only one trial passed. Holm's method adjusts for all pairs of a check and a section. With
early stopping, the last look gets half of alpha and the others share the rest. So with 8 checks and 8 sections, a
reading needs at least 13 such blocks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fairtrial.analysis.ablation import assess_sections, pair_trials
from fairtrial.analysis.checks import collect_definitions, get_shared_rule
from fairtrial.analysis.result import AblationCheck, SectionCheckEffect, Trial
from fairtrial.analysis.statements import describe_shared_check
from fairtrial.analysis.table import Table
from fairtrial.stats.paired import adjust_holm
from fairtrial.stats.permutation import round_p
from fairtrial.stats.rates import rate_interval


class _BlockOutcome(NamedTuple):
    """How the two trials of a block did on one check."""

    task: str
    sections: frozenset[str]  # those of the first trial. The second has the rest
    first: bool
    second: bool

    def split_by(self, section: str) -> tuple[bool, bool]:
        """Return whether the trial with the section passed, and whether the one without it did."""
        return (self.first, self.second) if section in self.sections else (self.second, self.first)


def summarise_ablation_checks(table: Table) -> tuple[AblationCheck, ...]:
    """Return each check's pass rate over the blocks of the last look. An unfinished run gets only the counts."""
    if not table.sections or not (definitions := collect_definitions(table)):
        return ()
    state = assess_sections(table)
    size = table.rule.looks[state.looks - 1 if state.is_settled else -1][0]
    outcomes = _collect_outcomes(pair_trials(table, size))
    found = []
    for name, checks in definitions.items():
        if not (blocks := outcomes.get(name)):
            continue
        same_name = list(checks.values())
        found.append(
            AblationCheck(
                name=name,
                passed=(sum(block.first + block.second for block in blocks), 2 * len(blocks)),
                interval=_compute_interval(table, blocks) if state.is_settled else None,
                statement=describe_shared_check(same_name),
                rule=get_shared_rule(same_name),
                tasks=tuple(checks),
                model_judged=any(check.kind == "judge" for check in same_name),
            )
        )
    if not state.is_settled:
        return tuple(found)
    ps = [_test_section(table, outcomes[check.name], section.name) for check in found for section in table.sections]
    share = _compute_share_of_alpha(state.looks, len(table.rule.looks))
    adjusted = (min(1.0, p / share) for p in adjust_holm(ps))
    return tuple(replace(c, sections=tuple(_read_sections(table, outcomes[c.name], adjusted))) for c in found)


def _collect_outcomes(blocks: Sequence[tuple[Trial, Trial]]) -> dict[str, list[_BlockOutcome]]:
    """Return, by check, the outcomes of the blocks in which both trials have one."""
    outcomes = defaultdict(list)
    for first, second in blocks:
        of_second, sections = {check.name: check.passed for check in second.checks}, frozenset(first.sections or ())
        for check in first.checks:
            if check.name in of_second:
                outcomes[check.name].append(_BlockOutcome(first.task, sections, check.passed, of_second[check.name]))
    return outcomes


def _compute_interval(table: Table, blocks: Sequence[_BlockOutcome]) -> tuple[float, float]:
    # A block's two trials share their coins, and so are one observation.
    by_task = defaultdict(list)
    for block in blocks:
        by_task[block.task].append((block.first + block.second) / 2)
    return rate_interval(list(by_task.values()), table.analysis_form, table.rule.alpha)


def _test_section(table: Table, blocks: Sequence[_BlockOutcome], section: str) -> float:
    """Return the two-sided p of the sign test. For tasks like these, a task gives one sign."""
    from scipy.special import bdtr

    gains = Counter[object]()
    for number, block in enumerate(blocks):
        having, lacking = block.split_by(section)
        gains[number if table.analysis_form == "within" else block.task] += having - lacking
    up, down = sum(gain > 0 for gain in gains.values()), sum(gain < 0 for gain in gains.values())
    return round_p(2 * float(bdtr(min(up, down), up + down, 0.5))) if up + down else 1.0


def _compute_share_of_alpha(look: int, looks: int) -> float:
    """Return the share of alpha that the checks get if the run ends at this look. The shares add up to 1."""
    # The checks make up the score that stops the run, so the look at which it ends is no accident.
    if looks == 1:
        return 1.0
    return 0.5 if look == looks else 0.5 / (looks - 1)


def _read_sections(
    table: Table, blocks: Sequence[_BlockOutcome], adjusted: Iterator[float]
) -> Iterator[SectionCheckEffect]:
    """Yield each section's effect on one check, taking its p from `adjusted`."""
    for section in table.sections:
        having, lacking = map(sum, zip(*(block.split_by(section.name) for block in blocks), strict=True))
        p = next(adjusted)
        is_found = p <= table.rule.alpha and having != lacking
        yield SectionCheckEffect(
            section=section.name,
            passed_with=(having, len(blocks)),
            passed_without=(lacking, len(blocks)),
            p_adjusted=p,
            reading=("helps" if having > lacking else "hurts") if is_found else "not-found",
        )
