"""The HTML report at and just past the real value of each limit on what it shows."""

import json
import shutil
from dataclasses import replace

import pytest

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import Judged, Note, Reason
from fairtrial.record.folder import Record
from fairtrial.report.document import TextTable
from fairtrial.report.html import page, score_tables
from fairtrial.report.html.asciicast import CastRenderer
from fairtrial.report.html.evidence import read_evidence_files
from fairtrial.workflows.report import result_from_record
from support.evidence import EXAMPLE, TRIAL, asciicast, plant
from support.tables import table

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("caps")]
at_and_past = pytest.mark.parametrize("past", [0, 1], ids=["at", "past"])


@pytest.fixture
def record(tmp_path):
    return Record(shutil.copytree(EXAMPLE, tmp_path / "record"))


def html_of(result, record=None):
    html = page.render_html(result, record)
    assert "could not be drawn" not in html, html[:400]
    return html


def made_up(count, **changes):
    result = compute_result(table({"a": [[0.0] * (count - count // 2)], "b": [[1.0] * (count // 2)]}))
    return replace(result, trials=tuple(replace(trial, **changes) for trial in result.trials))


@at_and_past
def test_the_page_lists_at_most_6000_trials(past):
    html = html_of(made_up(6000 + past))
    assert html.count('<div class="trial ') == 6000
    assert ("Only the first 6,000 trials of 6,001" in html) == past


@at_and_past
def test_an_evidence_file_past_the_size_limit_is_left_out(record, past):
    plant(record, "long.txt", "a" * 8000 + "!" * past + "z" * 8000)
    plant(record, "large.txt", "y" * (16_000_000 + past))
    html = html_of(result_from_record(record), record)
    assert "a" * 8000 + "\n[… 1 character left to the record …]\n" * past + "z" * 8000 in html
    assert ("too large for this page" in html, "y" * 8000 not in html) == (past, past)


@at_and_past
def test_a_trials_files_past_the_limit_are_only_counted(record, past):
    for number in range(60 + past - len(read_evidence_files(record, TRIAL))):
        plant(record, f"{number}.txt", "x")
    assert ("<b>1 more file</b>" in html_of(result_from_record(record), record)) == past
    assert sum(not shown.note for shown in read_evidence_files(record, TRIAL)) == 60


@at_and_past
def test_a_long_transcript_loses_its_middle(record, past):
    said = ["a" * 750 + "!" * past + "z" * 750, *(f"turn {number}." for number in range(2, 81 + past))]
    plant(record, "1-main.trajectory.json", json.dumps({"steps": [{"source": "agent", "message": m} for m in said]}))
    html = html_of(result_from_record(record), record)
    assert "a" * 750 + "\n[… 1 character left to the record …]\n" * past + "z" * 750 in html
    assert [words for words in said[1:] if f"<dd>{words}</dd>" not in html] == ["turn 41."] * past
    assert ("[1 turn left to the record]" in html) == past


@pytest.mark.parametrize("past", [{"width": 201}, {"height": 61}])
def test_a_recording_of_too_large_a_screen_is_not_played(past):
    largest = {"width": 200, "height": 60}
    assert CastRenderer().render(asciicast("a", **largest)).still == "a"
    assert "too large" in CastRenderer().render(asciicast("a", **largest | past))


def frames_of(size):
    """199 frames of one row, which JSON wraps in 8 bytes, and a last one that makes up the size."""
    rows = [str(number % 10) * 192 for number in range(199)] + ["x" * (size - 199 * 200 - 8)]
    return asciicast(*(f"\r\x1b[K{row}" for row in rows), width=200)


RECORDINGS = {
    "frames": (lambda count: asciicast(*(f"\r{number}" for number in range(count))), 200),
    "bytes": (frames_of, 40_000),
    "characters": (lambda count: asciicast("a", "\r" * (count - 1)), 100_000),
    "events": (lambda count: asciicast("a", *[""] * (count - 1)), 5000),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_is_cut_just_past_each_limit(name):
    make, most = RECORDINGS[name]
    assert [CastRenderer().render(make(size)).cut for size in (most, most + 1)] == [False, True]


def test_recordings_that_are_made_to_be_slow_run_out_of_time():
    """Each is cut after 3 seconds, so ten use up a page's 30."""
    renderer, recording = CastRenderer(), asciicast("a", "\x1b#8" * 33_000, width=200, height=60)
    assert all(renderer.render(recording).cut for _ in range(10))
    assert "no room for more recordings" in renderer.render(recording)


def test_only_the_first_cells_of_a_factorial_play_a_recording(record, monkeypatch):
    result, recording = result_from_record(record), CastRenderer().render(asciicast("a"))
    monkeypatch.setattr(score_tables, "read_recording", lambda *_: ("suite.a.cast", recording))
    result = replace(result, arms=tuple(replace(arm, levels={"f": arm.name}) for arm in result.arms))
    trials = [replace(result.trials[0], arm=f"a{number}") for number in range(37)]
    assert [shown for _, shown in score_tables.read_cell_recordings(result, trials, record).values()] == [
        *[recording] * 36,
        "Left to the trial's view.",
    ]


@at_and_past
def test_the_table_of_requirements_is_cut_just_past_its_limits(past):
    marks = {f"r{number}": "pass" for number in range(60 + past)}
    last = next(reversed(marks))
    judged = Judged(requirements=marks, tested={last: "fail"}, disagrees=(last,))
    html = html_of(made_up(300 + past, judged=judged))
    assert html.count('<td class="held') == 300 * 60
    assert f"{300 + past} of the {300 + past} marks" in html
    assert ("first 300 trials of 301" in html, "And 1 more requirement" in html) == (past, past)


@at_and_past
def test_a_judgements_notes_and_reasons_are_cut_just_past_their_limits(past):
    reason = Reason(repeat=1, about="r", given=3, text="y" * (1000 + past), citations=())
    note = Note(time="2026-01-01T00:00:00Z", text="z" * (2000 + past), about="")
    html = html_of(made_up(2, judged=Judged(reasons=(reason,) * (200 + past), notes=(note,) * (50 + past))))
    assert html.count("y" * 999 + "y…"[past]) == 2 * 200
    assert html.count("note.</b> " + "z" * 1999 + "z…"[past]) == 2 * 50
    assert ("And 1 more reason" in html, "And 1 more note" in html) == (past, past)


@at_and_past
def test_plots_of_code_measures_draw_at_most_600_trials(past):
    html = html_of(made_up(600 + past, metrics={"primary": 1, "code.files": 1}))
    assert html.partition('<section id="code">')[2].partition("</svg>")[0].count("<circle") == 600
    assert ("600 trials of 601" in html) == past


@at_and_past
def test_a_table_shows_at_most_300_rows(monkeypatch, past):
    monkeypatch.setattr(page, "build_closing_sections", lambda _: [TextTable(("name",), [("a row",)] * (300 + past))])
    html = html_of(made_up(2))
    assert (html.count("<td>a row</td>"), "And 1 more row" in html) == (300, past)


@at_and_past
def test_the_timeline_lists_at_most_200_of_the_drivers_events(record, past):
    result, events = result_from_record(record), record.history.events
    events[:] = events[:1] * (200 + past)
    html = html_of(result, record)
    assert (html.count("Run began"), "1 more event of the driver" in html) == (200, past)
