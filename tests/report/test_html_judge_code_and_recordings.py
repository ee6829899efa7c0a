"""The judge's scores, code measures and recordings in the HTML report."""

import json
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from fairtrial.analysis.result import Judged, Note, Reason
from fairtrial.core.hashing import digest
from fairtrial.record.folder import Record
from fairtrial.report.html.asciicast import CastRenderer
from fairtrial.report.html.page import render_html
from fairtrial.workflows.report import result_from_record
from support.browser import chromium, visit
from support.evidence import EXAMPLE, asciicast

HOSTILE = '</pre></span>"><script>alert(1)</script><img src=x>{{7*7}}'


BOARD = "\x0el" + "q" * 58 + "k\x1b[9;1Hm" + "q" * 58 + "j\x0f\x1b[10;1H" + HOSTILE
GAME = asciicast(BOARD, *(f"\x1b[4;{x}H ooo@" for x in range(2, 30)), "\x1b[2J")


def judged(trial):
    """One arm is judged high and has one mark that the tests dispute. The other's first repeat has no judgement."""
    high = trial.arm == "plain"
    metrics = trial.metrics | {"code.files": 1, "code.lines": 100 * trial.repeat, "code.unused": 2 if high else None}
    if not high and trial.repeat == 1:
        return replace(trial, metrics=metrics)
    disputed = trial.id == "average.1.plain"
    judgement = Judged(
        dimensions={"clarity": 0.75 if high else 0.25, HOSTILE: 0.5},
        requirements={"starts": "pass", "grows": "partial", HOSTILE: "fail"},
        tested={"starts": "fail" if disputed else "pass"},
        disagrees=("starts",) if disputed else (),
        agreement=0.9,
        architecture=HOSTILE,
        reasons=(Reason(repeat=1, about=HOSTILE, given=3, text=HOSTILE, citations=("a.py:1-2", HOSTILE)),),
        notes=(Note(time="2026-01-01T00:00:00Z", text=HOSTILE, about=HOSTILE),),
    )
    return replace(trial, judged=judgement, metrics=metrics | {"judge": 0.6})


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    record = Record(shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("work") / "record"))
    result = result_from_record(record)
    for trial in ("average.1.plain", "average.1.edge-cases"):
        attempt = record.history.graded_attempt(trial)
        for name, data in (("suite.b.cast", asciicast("second")), ("suite.a.cast", GAME)):
            (record.attempt_folder(trial, 1) / name).write_bytes(data)
            attempt.outcome = attempt.outcome.replace(files=attempt.outcome.files | {name: digest(data)})
    arms = tuple(replace(arm, levels={"prompt": arm.name}) for arm in result.arms)
    return replace(result, arms=arms, trials=tuple(map(judged, result.trials))), record


@pytest.fixture(scope="module")
def report(study):
    html = render_html(*study)
    assert "could not be drawn" not in html, html[:400]
    path = study[1].folder.parent / "report.html"
    path.write_text(html, encoding="utf-8")
    return path


def test_a_disagreement_is_marked_and_leads_to_its_trial(browser, report):
    with visit(browser, report) as page:
        assert page.locator(".disputed").all_text_contents() == ["✓≠"]
        assert "1 of the 44 marks" in page.locator("#judge").inner_text()
        page.locator(".marks tr:has(.disputed) a").click()
        trial = page.locator(".trial:target")
        expect(trial.get_by_text("starts: the judge says pass, and the tests fail.")).to_be_visible()
        expect(trial.locator(".live")).to_contain_text("ooo@")
        assert f"Architecture, model-written. {HOSTILE}" in trial.inner_text()
        assert f"A reader's note on {HOSTILE}. {HOSTILE}" in trial.inner_text()
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)


def test_what_is_unknown_is_no_low_score_and_no_dot(browser, report):
    with visit(browser, report, width=390) as page:
        assert page.locator("#judge .means tr", has_text="clarity").locator("td").all_inner_texts() == [
            "75%",
            "25%\n20 of 24",
        ]
        assert "4 graded trials" in page.locator("#judge .notice").inner_text()
        assert page.locator("#code tr", has_text="Lines").locator("td").all_inner_texts() == ["350", "350"]
        assert page.locator("#code tr", has_text="Unused").locator("td").all_inner_texts() == ["2", "unknown"]
        assert [plot.locator("circle").count() for plot in page.locator(".plots > div").all()] == [48, 48, 24]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_each_cell_plays_its_recording_and_prints_a_still(browser, report):
    with visit(browser, report) as page:
        assert page.locator(".grid .cast").count() == 2
        live = page.locator(".grid .live").first
        assert HOSTILE in page.locator(".grid .still").first.text_content()
        before = live.text_content()
        for _ in range(100):
            if live.text_content() != before:
                break
            page.wait_for_timeout(50)
        assert live.is_visible() and live.text_content() != before
        page.emulate_media(media="print")
        assert page.locator(".grid .still").first.is_visible() and not live.is_visible()


@pytest.mark.parametrize("options", [{"java_script_enabled": False}, {"reduced_motion": "reduce"}])
def test_a_still_stands_in_for_motion(browser, report, options):
    with visit(browser, report, **options) as page:
        still = page.locator(".grid .still").first
        assert still.is_visible() and "ooo@" in still.inner_text() and "┌──" in still.inner_text()


def test_the_page_keeps_to_its_size(study, monkeypatch):
    monkeypatch.setattr("fairtrial.report.html.page.MAX_PAGE_BYTES", 170_000)
    html = render_html(*study)
    assert len(html.encode()) <= 170_000 and "To stay small" in html


def test_frames_hold_the_rows_that_change_and_coloured_blanks():
    recording = CastRenderer().render(asciicast("a\r\nb", "\x1b[42m \x1b[m"))
    assert json.loads(recording.frames) == [[100, {"0": "a", "1": "b"}], [2000, {"1": "b█"}]]
    assert not recording.cut


def test_a_recording_shows_what_the_suite_saw_where_pyte_alone_would_not():
    recording = CastRenderer().render(asciicast("\x1b]P1ff0000a\x1b[1;2;3;4A\r\nb", "\x1b[M"))
    assert json.loads(recording.frames) == [[100, {"0": "a", "1": "b"}], [2000, {"1": ""}]]


@pytest.mark.parametrize(
    "data",
    [b"", b"[" * 9999, asciicast("a", width=10**9), asciicast("a", version=3), asciicast(7)],
    ids=["empty", "deep", "wide", "version", "number"],
)
def test_a_damaged_recording_is_named(data):
    assert CastRenderer().render(data).startswith("Not played")


@pytest.mark.parametrize(
    "data",
    [
        asciicast("a") + b'\n[NaN, "o", "b"]',
        asciicast("a", "\x1b#8" * 30_000, width=200, height=60),
        asciicast(*(f"\r{n}" for n in range(300))),
    ],
    ids=["time", "slow", "long"],
)
def test_a_recording_that_is_cut_says_so(data, monkeypatch):
    monkeypatch.setattr("fairtrial.report.html.asciicast._MAX_RECORDING_SECONDS", 0.3)
    assert CastRenderer().render(data).cut
