"""The other metrics, at the look where each comparison stands. They get no verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fairtrial.analysis.result import Comparison
from fairtrial.analysis.scaling import build_comparison_without_verdict
from fairtrial.analysis.table import Table
from fairtrial.analysis.verdicts import paired_values_at_look
from fairtrial.stats.paired__1_paired import compare_ratios, compare_scores
from fairtrial.stats.paired__2_multiplicity import adjust_holm


def compare_secondary_metrics(table: Table, comparisons: Sequence[Comparison]) -> tuple[Comparison, ...]:
    found = [
        other for comparison in comparisons if comparison.looks for other in _compare_other_metrics(table, comparison)
    ]
    adjusted = adjust_holm([other.p or 0.0 for other in found])
    return tuple(replace(other, p_adjusted=p) for other, p in zip(found, adjusted, strict=True))


def _compare_other_metrics(table: Table, primary: Comparison) -> Iterator[Comparison]:
    rule, look = table.rule, primary.looks[-1]
    for metric, scale in rule.scales.items():
        cells = paired_values_at_look(table, primary.arm, metric, look.size) if metric != rule.metric else None
        if cells is None or (scale.floor and all(v <= scale.floor for pair in cells for cell in pair for v in cell)):
            continue
        # A guard shows the interval that decided it.
        alpha = rule.looks[len(primary.looks) - 1][2] if metric in rule.guards else rule.alpha
        contrast = (compare_scores if scale.range else compare_ratios)(cells, table.form, alpha, rule.seed)
        yield build_comparison_without_verdict(primary.arm, rule.control, metric, scale, contrast, alpha)
