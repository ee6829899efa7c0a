"""The HTML report, in a real browser where that matters."""

import json
import re
import shutil
from dataclasses import replace

import pytest

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import Finding, Scale
from fairtrial.core.hashing import digest
from fairtrial.record.folder import Record
from fairtrial.report.html.evidence import read_evidence_files
from fairtrial.report.html.page import render_html
from fairtrial.workflows.report import result_from_record
from support.browser import chromium, visit
from support.evidence import EXAMPLE, TRIAL, plant
from support.lab import SOLVE
from support.tables import table

HOSTILE = "</pre></title>\"'><script>alert(1)</script><img src=x onerror=alert(2)>{{7*7}}\x1b[31m\u202e"
AS_TEXT = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def result():
    return result_from_record(Record(EXAMPLE))


@pytest.fixture
def record(tmp_path):
    return Record(shutil.copytree(EXAMPLE, tmp_path / "record"))


@pytest.fixture
def show(browser, tmp_path):
    def show(result, record=None, **options):
        html = render_html(result, record)
        assert "could not be drawn" not in html, html[:400]
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        return visit(browser, tmp_path / "report.html", **options)

    return show


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_dot_opens_its_trial_beside_its_pair(show, result, record):
    with show(result, record) as page:
        assert page.locator(".task circle").count() == 48
        page.locator(".task a", has_text="repeat 4").first.click()
        trial, pair = page.locator(".trial:target"), page.locator(".trial:target + .trial")
        trial.get_by_text("Prompt", exact=True).click()
        for card, name in ((trial, "average.4.plain"), (pair, "average.4.edge-cases")):
            for file in ("1-main.prompt.txt", "delivered.diff"):
                assert (record.attempt_folder(name, 1) / file).read_text().strip() in card.inner_text()
        assert trial.bounding_box()["y"] == pair.bounding_box()["y"]


def test_a_phone_with_no_script_has_the_verdict_on_its_first_screen(show, result, record):
    weakened = replace(result, findings=(Finding(code="ceiling", message="Too easy."),))
    with show(weakened, record, width=390, height=844, java_script_enabled=False, color_scheme="dark") as page:
        for part in ("h1", ".sentence", ".interval", ".facts", "#findings"):
            box = page.locator(part).first.bounding_box()
            assert box["y"] + box["height"] < 844
        page.get_by_text("List 48 trials").click()
        page.locator(".block > summary").first.click()
        assert page.locator("ins").first.is_visible()
        assert fits(page)


@pytest.mark.parametrize(
    ("scale", "estimate", "interval", "better"),
    [
        (Scale(), 0.1, (-0.1, 0.3), "better →"),
        (Scale(better="lower", range=(0, 500)), 50, (-50, 150), "← better"),
        (Scale(better="lower", range=None), 1.1, (1 / 1.1, 1.1**3), "← better"),
    ],
)
def test_the_interval_is_drawn_to_scale_against_the_margin(show, result, scale, estimate, interval, better):
    rule = replace(result.decision, scales=result.decision.scales | {"primary": scale})
    comparison = replace(result.comparisons[0], estimate=estimate, interval=interval)
    with show(replace(result, decision=rule, comparisons=(comparison,))) as page:
        margin, span, dot = (
            page.locator(f"header .interval {part}").evaluate("e => (b => [b.x, b.x + b.width])(e.getBBox())")
            for part in (".margin", ".span", "circle")
        )
        assert [*span, sum(dot) / 2] == pytest.approx([margin[0], 2 * margin[1] - margin[0], margin[1]], abs=1)
        assert better in page.locator("header .ends").inner_text()


def test_the_tests_that_told_the_arms_apart_count_passes(show, result, record):
    with show(result, record) as page:
        rows = page.locator(".tests tbody tr").all()
        assert rows
        for row in rows:
            test, task = row.locator("code").inner_text(), row.locator("small").inner_text()
            for arm, cell in zip(("plain", "edge-cases"), row.locator("td + td").all_inner_texts(), strict=True):
                grades = [record.history.graded_attempt(f"{task}.{n}.{arm}").outcome.grade for n in range(1, 7)]
                assert cell == f"{sum(test not in grade.missed for grade in grades)}/6"


def test_hostile_evidence_stays_text(show, result, record):
    call = {"function_name": HOSTILE, "arguments": {HOSTILE: 1}}
    step = {"source": HOSTILE, "message": HOSTILE, "tool_calls": [call]}
    plant(record, "1-main.trajectory.json", json.dumps({"steps": [step]}))
    plant(record, "2-odd.trajectory.json", json.dumps({"steps": [7]}))
    for name in ("delivered.diff", "suite.stdout.txt", "1-<img src=x>.prompt.txt"):
        plant(record, name, "+" + HOSTILE)
    with show(result, record) as page:
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        assert page.locator(".transcript dd").first.text_content() == AS_TEXT
        assert page.locator("ins").first.text_content() == "+" + AS_TEXT
        assert '{"steps": [7]}' in page.locator(".trial").first.text_content()


def test_hostile_names_stay_text_in_a_factorial(show):
    levels = {f"{a}+{b}": {HOSTILE: a, "b": b} for a in (HOSTILE, "x") for b in ("y", HOSTILE)}
    made = table({arm: [[n / 4] * 3] for n, arm in enumerate(levels)}, name=HOSTILE, question=HOSTILE, flags=(HOSTILE,))
    result = compute_result(replace(made, levels=levels, trials=tuple(replace(t, task=HOSTILE) for t in made.trials)))
    result = replace(result, simulated=True, stopped=HOSTILE, findings=(Finding(code=HOSTILE, message=HOSTILE),))
    with show(result, width=390) as page:
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        assert page.locator("h1").text_content() == AS_TEXT
        assert "\x1b" not in page.content()
        assert page.locator(".grid b").all_inner_texts() == ["0.0%", "25.0%", "50.0%", "75.0%"]
        assert page.locator(".simulated").is_visible()
        assert fits(page)


def test_the_policy_stops_a_script_that_got_in(browser, result, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(render_html(result, None).replace("<main>", "<main><script>alert(1)</script>"), encoding="utf-8")
    with pytest.raises(AssertionError, match="Content Security Policy"), visit(browser, path):
        pass


def test_evidence_that_is_absent_changed_or_elsewhere_is_named_and_not_shown(result, record, tmp_path):
    folder = record.attempt_folder(TRIAL, 1)
    for name in ("linked.txt", "../outside.txt"):
        plant(record, name, "private words")
    (folder / "linked.txt").rename(tmp_path / "private.txt")
    (folder / "linked.txt").symlink_to(tmp_path / "private.txt")
    (folder / "suite.stdout.txt").unlink()
    (folder / "delivered.diff").write_text("private words")
    shutil.rmtree(record.folder / "blobs")
    notes = {
        e.path.removeprefix("attempt-1/"): e.note.split()[:2] for e in read_evidence_files(record, TRIAL) if e.note
    }
    assert notes == {
        "linked.txt": ["Not", "read:"],
        "../outside.txt": ["Not", "read:"],
        "suite.stdout.txt": ["Withheld", "or"],
        "delivered.diff": ["Not", "shown:"],
    }
    html = render_html(result, record)
    assert "Withheld or missing" in html and "private words" not in html
    folder.parent.rename(tmp_path / "moved")
    folder.parent.symlink_to(tmp_path / "moved")
    assert all(exhibit.note.startswith("Not read") for exhibit in read_evidence_files(record, TRIAL))


def test_a_resumed_trial_shows_its_early_phases_from_the_earlier_attempt(record):
    first = record.history.graded_attempt(TRIAL)
    phase, kept = first.outcome.phases[0], {"2-build.prompt.txt": digest(b"again")}
    outcome = first.outcome.replace(flags=("resumed",), phases=(phase, phase), files=kept)
    plant(record, "2-build.stderr.txt", "it broke off")
    first.checkpoint, first.outcome = first.outcome, None
    record.history.attempts[TRIAL].append(replace(first, number=2, outcome=outcome))
    record.attempt_folder(TRIAL, 2).mkdir()
    (record.attempt_folder(TRIAL, 2) / "2-build.prompt.txt").write_text("again")
    early = [f"attempt-1/1-main.{kind}.txt" for kind in ("prompt", "stdout", "stderr")]
    assert [e.path for e in read_evidence_files(record, TRIAL) if e.text] == [*early, "attempt-2/2-build.prompt.txt"]


def test_an_unfinished_and_regraded_run(show, lab):
    lab.experiment({"plain": SOLVE, "broken": "exit 75"}, limits={"attempts": 1}).run(code=3)
    lab.quick_task(
        suite={
            "command": "echo second suite; grep -q right answer.txt && n=1 || n=0; "
            'echo "{\\"primary\\": $n}" > "$FAIRTRIAL_RESULTS/metrics.json"'
        }
    )
    with lab.start("regrade", "--reason", "<img src=x> was wrong") as regrade:
        regrade.communicate()
    record = Record(lab.record)
    with show(result_from_record(record), record) as page:
        assert page.locator(".headline").inner_text() == "Incomplete"
        assert page.locator("header .interval").count() == 0
        assert "<img src=x> was wrong" in page.locator(".marked").inner_text()
        trials = page.locator("#trials").text_content()
        assert "second suite" in trials and "attempt-1/suite." not in trials
        assert "Attempt 1: exit-75" in trials


def test_a_page_that_would_be_too_large_keeps_every_score_and_says_what_it_left(result, record, monkeypatch):
    whole = render_html(result, record)
    assert whole == render_html(result, Record(EXAMPLE))
    assert "To stay small" not in whole
    monkeypatch.setattr("fairtrial.report.html.page.MAX_PAGE_BYTES", 150_000)
    html = render_html(result, record)
    assert len(html.encode()) <= 150_000
    assert html.count('<div class="trial ') == 48
    held = int(re.search(r"holds the evidence of (\d+) trials", html)[1])
    assert 0 < held == 48 - html.count("Evidence left to the record") < 48


def test_a_drawing_error_leaves_the_text_report(result, monkeypatch):
    monkeypatch.setattr("fairtrial.report.html.charts.build_cost_scatter", lambda _: 1 / 0)
    html = render_html(replace(result, question=HOSTILE), None)
    assert "ZeroDivisionError" in html and "Verdict: inconclusive" in html and "<script" not in html
