"""One contrast's verdict, by the path that a look takes."""

from fairtrial.stats.decision import VERDICTS, MetricEvidence, MetricGoal, classify_verdict


def score_verdict(contrast, alpha, margin, *, lower_is_better=False):
    return VERDICTS[
        int(classify_verdict(MetricGoal(False, lower_is_better, margin), MetricEvidence.from_contrast(contrast, alpha)))
    ]


def ratio_verdict(contrast, alpha, margin, *, lower_is_better=True):
    return VERDICTS[
        int(classify_verdict(MetricGoal(True, lower_is_better, margin), MetricEvidence.from_contrast(contrast, alpha)))
    ]
