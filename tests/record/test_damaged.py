"""Whatever a ledger holds, status, report and verify give a result or a clear error: no traceback, and no hang."""

import json
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairtrial.core.errors import CheckFailed, FairtrialError
from fairtrial.publishing.verify import verify
from fairtrial.record.archive import unpack
from fairtrial.report.document import render_text
from fairtrial.report.forms import Presentation
from fairtrial.report.status import build_status_document
from fairtrial.workflows.project import ExperimentPaths
from fairtrial.workflows.report import render_report
from fairtrial.workflows.status import read_status
from support.forger import data_of, lines_of, rewrite
from support.mutations import mutate, places, with_defaults

SAMPLE = Path(__file__).with_name("samples") / "format-1.tar.gz"
FORMS = st.sampled_from(["text", "json", "html", "csv", "md"])
RUNS = [10, pytest.param(300, marks=pytest.mark.slow)]


@pytest.fixture
def sample(tmp_path):
    found = SimpleNamespace(record=unpack(SAMPLE, tmp_path))
    found.paths = ExperimentPaths.from_folder(found.record, found.record)
    return found


def read_every_way(paths, form):
    """Returns what verify found."""
    with suppress(FairtrialError):
        found = read_status(paths)
        json.dumps(found, allow_nan=False), render_text(build_status_document(found))
    with suppress(FairtrialError):
        render_report(paths, form, Presentation(full=form != "md"))  # Markdown then has the short form and the full one
    return json.loads(json.dumps(verify(paths).to_dict()))["problems"]


@pytest.mark.parametrize("runs", RUNS)
def test_any_change_behind_a_mended_chain(sample, runs):
    lines = with_defaults(lines_of(sample))
    shapes, text = places(lines), json.dumps(lines)

    @settings(max_examples=runs)
    @given(st.randoms(use_true_random=True), FORMS)
    def check(draw, form):
        changed = json.loads(text)
        mutate(changed, draw.choice(shapes), draw)
        rewrite(sample, changed)
        read_every_way(sample.paths, form)

    check()


@pytest.mark.parametrize("runs", RUNS)
def test_any_bytes_spliced_in_are_noticed(sample, runs):
    path = sample.record / "ledger.jsonl"
    whole = path.read_bytes()
    odd = st.sampled_from([b"\0", b"\n\n", b"\xff", b"[" * 100_000, b"9" * 5000, b"\n[]\n", b"\nNaN\n", b"1e999"])

    @settings(max_examples=runs)
    @given(st.integers(0, len(whole) - 2), st.integers(0, 3000), odd | st.binary(max_size=20).map(b"\x01".__add__))
    def check(at, cut, put):
        path.write_bytes(whole[:at] + put + whole[at + cut :])
        assert read_every_way(sample.paths, "text")

    check()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda registration: registration["looks"].reverse(), "looks cannot be right"),
        (lambda registration: registration["experiment"]["decision"].update(metric="x"), "metrics cannot be right"),
        (lambda registration: registration["experiment"]["design"].update(repeats=10**9), "trials cannot be right"),
    ],
)
def test_status_and_report_name_what_is_impossible(sample, spoil, said):
    lines = lines_of(sample)
    spoil(data_of(lines, "regrade")["registration"])
    rewrite(sample, lines)
    for read in (read_status, lambda paths: render_report(paths, "text")):
        with pytest.raises(CheckFailed, match=said):
            read(sample.paths)


def test_a_number_past_all_arithmetic_is_a_clear_error(sample):
    lines = lines_of(sample)
    for line in lines:
        if line["kind"] == "usage":
            line["data"]["request"]["tokens"] = [10**400, 0, 0, 0, 0]
    rewrite(sample, lines)
    for read in (read_status, lambda paths: render_report(paths, "text")):
        with pytest.raises(CheckFailed, match="holds a value that fairtrial cannot work with"):
            read(sample.paths)
