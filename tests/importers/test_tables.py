import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import fairtrial
from fairtrial.importers import files
from fairtrial.report.forms import Presentation
from fairtrial.workflows.report import render_result
from support.workbooks import HEADER, ROWS, workbook

CSV = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *ROWS])


FORMS = {
    "bom": CSV.encode("utf-8-sig"),
    "utf-16-tabs": CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CSV.encode("cp1252"),
    "decimal-commas": CSV.replace(",", ";").replace("0.25", "0,250").replace(".", ","),
    "title-and-blanks": "Results, by score\n\n" + CSV.replace("\n", "\n,,\n\n"),
    "case": CSV.replace("arm,task,score", " ARM ,Task,Score").replace("b,café,0", "B,CAFÉ,0"),
    "words": CSV.replace(",0\n", ",Fail\n").replace(",1\n", ",TRUE\n").replace("0.85", "85%"),
    "pasted": "```csv\n" + CSV.replace("0.25", "０．２５").replace("\nb", "\n\x1b[32mb\x1b[0m") + "```\n",
    "json-lines": "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS),
    "xlsx": workbook([("Notes",)], [("Title",), HEADER, *ROWS]),
}


@pytest.fixture(scope="module")
def analyze(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "scores"

    def run(data, **options):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return fairtrial.analyze(path, **{"metric": "score", "control": "a", **options})

    return run


def message(result, code):
    return " ".join(finding.message for finding in result.findings if finding.code == code)


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(analyze, form):
    assert [(t.arm, t.task, t.metrics["score"]) for t in analyze(FORMS[form]).trials] == ROWS


def test_an_empty_cell_is_missing_and_not_zero(analyze):
    result = analyze(CSV + "b,café,\n")
    assert (result.trials[-1].status, result.trials[-1].metrics) == ("faulted", {})
    assert result.comparisons[0].estimate == approx(0.8)
    assert "scores, row 6" in message(result, "missing-values")


def test_no_task_is_dropped_in_silence(analyze):
    lacking = analyze(CSV + "a,other,1\na,other,1\n")
    assert "b has fewer than two values of score for 1 of 2 tasks: 'other'" in message(lacking, "unpaired-tasks")
    once = CSV + "a,other,1\nb,other,1\n"
    assert (analyze(once).decision.scope, message(analyze(once), "unpaired-tasks")) == ("similar-tasks", "")
    assert "row 7" in message(analyze(once, scope="these-tasks"), "unpaired-tasks")


def test_costs_are_ratios_where_lower_is_better(analyze):
    table = "arm,task,score,Seconds\n" + "".join(f'a,t,"${n},000.00",{n}\nb,t,{n}00,{2 * n}\n' for n in range(4, 10))
    result = analyze(table, cost=True)
    assert (result.comparisons[0].estimate, result.comparisons[0].verdict) == (approx(0.1), "better")
    assert [(other.metric, other.estimate) for other in result.secondary] == [("seconds", approx(2))]
    assert analyze(table, metric="seconds").comparisons[0].verdict == "worse"


def test_copied_rows_are_pointed_out(analyze):
    assert "row 4 has the same" in message(analyze("arm,repeat,score\na,1,0\nb,1,1\nb,1,1\n"), "duplicate-rows")


def test_shares_under_a_range_of_percentages_are_pointed_out(analyze):
    assert "drop --range" in message(analyze(CSV, range=(0, 100)), "narrow-values")


REFUSALS = {
    "row 6: score is 85, outside.*--range": (CSV + "b,café,85\n", {}),
    "row 6, column score: 'timeout' is not a number": (CSV + "b,café,timeout\n", {}),
    "row 2, column score: '1.250' could be 1.25 or 1250": ("arm;score\na;1.250\nb;3\n", {"cost": True}),
    "row 5: the header has 3 cells and this row has 4": (CSV.replace("0.85", "0,85"), {}),
    "row 6: a quote does not close": (CSV + 'b,"café,1\nb,café,1\n', {}),
    "row 6: arm is empty": (CSV + ",café,1\n", {}),
    "row 6: arm is 'Total'": (CSV + "Total,café,1\n", {}),
    "two columns are named 'score'": ("arm,score,Score\na,1,0\nb,1,0\n", {}),
    "Did you mean 'score'": (CSV, {"metric": "scores"}),
    "row 3: score is 0, but a cost": (CSV, {"cost": True}),
    "'85%' is a percentage": (CSV.replace("0.85", "85%"), {"range": (0, 25)}),
    "row 2: score_total must be above 0": ("arm,score_passed,score_total\na,3,2\nb,1,2\n", {}),
    "No task can compare a and b": ("arm,task,score\na,x,1\nb,y,1\n", {}),
    "3 of the 4 combinations": ("x,y,score\na,c,1\na,d,1\nb,c,1\n", {"factors": ["x", "y"]}),
    "row 5 is not valid JSON": (FORMS["json-lines"] + '\n{"arm', {}),
    "'S1' and 'S2' both": (workbook([HEADER, *ROWS], [HEADER, *ROWS]), {}),
    "'S1', row 8: score is 2": (workbook([HEADER, *ROWS, ("b", "café", 2)]), {}),
    "limit of 5,000,000 cells": (workbook([HEADER], extra='<row><c r="Z200000"><v>1</v></c></row>'), {}),
    "--margin is a share": (CSV, {"margin": 10}),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_what_cannot_be_trusted_is_refused(analyze, words):
    data, options = REFUSALS[words]
    with pytest.raises(fairtrial.FairtrialError, match=words):
        analyze(data, **options)


@pytest.mark.parametrize(
    ("limit", "form"), [("MAX_FILE_BYTES", "bom"), ("MAX_ROWS", "bom"), ("MAX_UNPACKED_BYTES", "xlsx")]
)
def test_each_limit_refuses(analyze, monkeypatch, limit, form):
    monkeypatch.setattr(files, limit, 3)
    with pytest.raises(fairtrial.FairtrialError, match="over the limit"):
        analyze(FORMS[form])


PIECES = [b"", b",", b";", b'"', b"\n", b"\0", b"\xff", b"%", b"-", b"1e999", b"9" * 400, b"[", b"null", b"\\ud800"]


@settings(max_examples=400)
@given(
    st.sampled_from(list(FORMS)),
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 4), st.sampled_from(PIECES) | st.binary(max_size=4)), max_size=3
    ),
    st.sampled_from([{}, {"cost": True}, {"range": (-1, 100)}, {"factors": ["arm"], "control": None}]),
)
def test_a_damaged_table_gives_a_result_or_a_message(analyze, form, edits, options):
    data = bytearray(FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form])
    for share, length, piece in edits:
        start = int(share * len(data))
        data[start : start + length] = piece
    with suppress(fairtrial.FairtrialError):
        result = analyze(bytes(data), **options)
        assert render_result(result, "json") and render_result(result, "text")
        assert "Next: " in render_result(result, "text", how=Presentation())
