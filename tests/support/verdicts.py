"""One contrast's verdict, by the path that a look takes."""

from fairtrial.stats.verdict import VERDICTS, Evidence, Goal, judge


def score_verdict(contrast, alpha, margin, *, lower_is_better=False):
    return VERDICTS[int(judge(Goal(False, lower_is_better, margin), Evidence.of(contrast, alpha)))]


def ratio_verdict(contrast, alpha, margin, *, lower_is_better=True):
    return VERDICTS[int(judge(Goal(True, lower_is_better, margin), Evidence.of(contrast, alpha)))]
