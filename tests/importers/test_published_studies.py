"""Three published studies, restated from their authors' figures.

Planning: jillesmc/spec-method-ab. Ceiling: Juanpacol/VerityAI (MIT). Snake: nimanch/multi-agent-benchmark.
"""

import json
import subprocess
import sys

import pytest
from pytest import approx

import fairtrial

PLANNING = """arm,task,primary_passed,primary_total
spec-cycle,store,9,10
spec-cycle,store,10,10
spec-cycle,indexador,12,12
spec-cycle,indexador,12,12
OpenSpec,store,9,10
OpenSpec,store,9,10
OpenSpec,indexador,12,12
OpenSpec,indexador,12,12
"""
SNAKE = """orchestrator,toolkit,spec_compliance,total
squad,gsd,5,21
squad,openspec,5,21
squad,speckit,4,17
superpowers,gsd,5,20
superpowers,openspec,4,17
superpowers,speckit,4,19
deerflow,gsd,5,18
deerflow,openspec,4,17
deerflow,speckit,5,18
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.csv"


def test_the_planning_study(path):
    path.write_text(PLANNING)
    result = fairtrial.analyze(path, metric="primary", control="spec-cycle")
    (found,) = result.comparisons
    assert (found.estimate, found.p, *found.interval) == approx((-0.025, 1, -0.7757, 0.7357), abs=1e-4)
    assert (found.verdict, result.registered) == ("inconclusive", False)
    assert [arm.passed["primary"] for arm in result.arms] == [(43, 44), (42, 44)]
    (across,) = fairtrial.analyze(path, metric="primary", control="spec-cycle", scope="similar-tasks").comparisons
    assert across.interval == (-1, 1)


@pytest.mark.parametrize(
    ("passes", "tasks", "estimate", "p", "interval", "verdict"),
    [
        (5, 2, 0, 1, (-0.3429, 0.3429), "inconclusive"),
        (0, 1, 1, 2 / 252, (0.2047, 1), "better"),
        (0, 2, 1, 2 / 63504, (0.5662, 1), "better"),
        (1, 1, 0.8, 12 / 252, (-0.0658, 1), "inconclusive"),
    ],
)
def test_the_ceiling_study_and_its_neighbours(path, passes, tasks, estimate, p, interval, verdict):
    rows = [f"alone,t{task},{int(n < passes)}\nverity,t{task},1.0\n" for task in range(tasks) for n in range(5)]
    path.write_text("arm,task,success\n" + "".join(rows))
    result = fairtrial.analyze([str(path)], metric="success", control="alone")
    (found,) = result.comparisons
    assert (found.estimate, found.p, found.verdict) == (approx(estimate), approx(p), verdict)
    assert found.interval == approx(interval, abs=1e-4)
    assert ("ceiling" in {finding.code for finding in result.findings}) == (passes == 5)


def test_the_snake_study_through_the_command(path):
    path.write_text(SNAKE)
    options = "--factor toolkit --factor orchestrator --metric total --range 5 25 --format json"
    command = [sys.executable, "-m", "fairtrial", "analyze", path, *options.split()]
    toolkit, orchestrator = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["effects"]
    assert toolkit["means"] == approx({"gsd": 19.667, "speckit": 18, "openspec": 18.333}, abs=1e-3)
    assert orchestrator["means"] == approx({"squad": 19.667, "superpowers": 18.667, "deerflow": 17.667}, abs=1e-3)
    assert (toolkit["p"], orchestrator["p"]) == approx((120 / 216, 96 / 216))
    for effect in (toolkit, orchestrator):
        assert (effect["p_adjusted"], effect["conclusion"]) == (approx(0.889, abs=1e-3), "inconclusive")
    subscore = fairtrial.analyze(path, metric="spec_compliance", factors=["toolkit", "orchestrator"], range=(1, 5))
    assert subscore.effects[0].p == approx(96 / 216)


def test_no_control_is_ever_guessed(path):
    path.write_text(PLANNING.replace("spec-cycle", "control"))
    for control in (None, "contro", ""):
        with pytest.raises(fairtrial.FairtrialError, match=r"--control.*'control' and 'OpenSpec'"):
            fairtrial.analyze(path, metric="primary", control=control)
    path.write_text(SNAKE)
    options = {"metric": "total", "factors": ["toolkit", "orchestrator"], "range": (5, 25)}
    result = fairtrial.analyze(path, **options)
    assert (result.decision.control, result.comparisons, result.rules) == ("", (), ())
    named = fairtrial.analyze(path, control="gsd+squad", **options)
    assert [found.confidence for found in named.comparisons] == approx([1 - 0.05 / 8] * 8)
