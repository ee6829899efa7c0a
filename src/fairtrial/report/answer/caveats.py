"""Writes the short form's part on what weakens a result, with the most serious first."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.analysis.phrases import choose_bounded_metric, has_one_arm
from fairtrial.analysis.result import Finding, Result
from fairtrial.core.text import join_names, shorten_to_line, split_words
from fairtrial.report.answer.parts import Line, Part
from fairtrial.report.document import Bullets

# With one of these, the result may not be about the treatment at all. The most serious is first.
INVALIDATING = (
    *("post-hoc", "unisolated", "alias-changed", "same-model", "no-instruction", "knows-the-fix", "undelivered"),
    *("contaminated", "reached", "tampered", "unsteady-grader", "model-changed", "missing-could-reverse"),
)
# These change what the verdict means. Like those above, they are shown however little room there is.
_SERIOUS = (
    *("floor", "ceiling", "unknown-metric", "underpowered", "amended-after-data", "regraded", "selection-outdated"),
    *("totals-disagree", "mixed-effects", "idle-method", "low-uptake", "uneven-faults", "nothing-passes"),
    *("broken-skill", "unread-instructions", "unseen-descriptions", "unfinished", "task-changed", "doubtful-metric"),
)
_ALWAYS_SHOWN = (*INVALIDATING, *_SERIOUS)
# These come last, after any finding that is listed nowhere here.
_MINOR = split_words(
    "agent-reported-tokens chosen-control chosen-metric cost-at-least ended-early harbor-unknown-keys joined-files "
    "no-naive-reference outlier rebuilt reserved-metric scrubbed shows-harm split-seats unmetered unpriced "
    "unscored-tests web-tool-removed zero-cost"
)
# The names or the messages of these give a score away.
_ABOUT_SCORES = split_words(
    "bad-result ceiling few-blocks floor inside-margin judge-disagrees missing-could-reverse mixed-effects no-change "
    "no-result outlier regraded selection-outdated shows-harm suite-timeout task-ceiling task-floor totals-disagree"
)
# Most results have some of these, and often no room for more than a few words on each.
_IN_A_FEW_WORDS = {
    "early stop": "an early stop flatters the estimate",
    "model-judged": "a model did the grading",
    "no-naive-reference": "the suites may pass wrong work",
    "uncalibrated-checks": "the checks were not tried on good work",
}
_MAX_MESSAGE_LENGTH, _MAX_BRIEF_LENGTH = 380, 220
_MAX_CODES_NAMED = 8


@dataclass(frozen=True)
class _Caveat:
    """All the findings that have one code, or one limit of the design."""

    name: str
    message: str
    count: int = 1

    def describe(self, is_brief: bool) -> str:
        message = self.message
        if is_brief and ". " in message:
            message = message.partition(". ")[0] + "."
        message = shorten_to_line(message, _MAX_BRIEF_LENGTH if is_brief else _MAX_MESSAGE_LENGTH)
        return f"{self.name}{f' (first of {self.count:,})' if self.count > 1 else ''}: {message}"


def build_caveats(result: Result, most: int, *, is_brief: bool, with_scores: bool) -> Part:
    """Return every serious caveat, then others up to `most` in all, and then the names of the rest.

    If `is_brief`, each has only its first sentence. Without scores, those that would give one away are only counted.
    """
    findings = [finding for finding in result.findings if with_scores or finding.code not in _ABOUT_SCORES]
    caveats = sorted([*_group_by_code(findings), *(_list_limits(result) if with_scores else ())], key=_rank)
    shown = max(most, sum(caveat.name in _ALWAYS_SHOWN for caveat in caveats))
    lines: list[Line] = [Bullets([each.describe(is_brief) for each in caveats[:shown]])] if caveats[:shown] else []
    sentences = []
    if not result.publishable:
        reasons = result.unpublishable_because
        sentences.append(f"Not publishable: it is {join_names(reasons, len(reasons))}.")
    if left := [_IN_A_FEW_WORDS.get(caveat.name, caveat.name) for caveat in caveats[shown:]]:
        named = "; ".join(left[:_MAX_CODES_NAMED])
        if len(left) > _MAX_CODES_NAMED:
            named += "; and others"
        more = f"{len(left)} {'more ' if shown else ''}in --full: {named}."
        if shown:
            lines.append(f"And {more}")
        else:
            sentences.append(more)
    if held_back := len(result.findings) - len(findings):
        sentences.append(f"Findings that would give a score away are held back: {held_back:,}.")
    if not (sentences or caveats):
        sentences.append("No warning was raised. --full lists what this does not show.")
    return Part("Caveats", " ".join(sentences), lines)


def _rank(caveat: _Caveat) -> tuple[int, bool]:
    position = _ALWAYS_SHOWN.index(caveat.name) if caveat.name in _ALWAYS_SHOWN else len(_ALWAYS_SHOWN)
    return position, caveat.name in _MINOR


def _group_by_code(findings: list[Finding]) -> Iterator[_Caveat]:
    messages: dict[str, list[str]] = {}
    for finding in findings:
        messages.setdefault(finding.code, []).append(finding.message)
    yield from (_Caveat(code, own[0], len(own)) for code, own in messages.items())


def _list_limits(result: Result) -> Iterator[_Caveat]:
    """Yield the limits of the design that most change how a verdict reads. The full form has them all."""
    rule = result.decision
    score = choose_bounded_metric(rule)
    if score and score not in (rule.metric, *rule.guards) and not has_one_arm(result):
        yield _Caveat("no guard", f"The verdict is on {rule.metric} alone, so the work may be worse on {score}.")
    if not result.registered:
        yield _Caveat("unregistered", "The metric and the margin were chosen with the data at hand.")
    if any(comparison.stopped_early == "decided" for comparison in result.comparisons):
        bias = "runs high" if rule.asks == "difference" else "leans towards its verdict"
        yield _Caveat("early stop", f"An estimate from an early stop {bias}.")
    if rule.metric in result.model_judged:
        yield _Caveat("model-judged", f"A model gave some or all of {rule.metric}, and can be wrong.")
