"""What a trial prints, delivers and reports, just past each limit's real value."""

import json

import pytest

from fairtrial.core import limits
from fairtrial.model.outcome import Grade, PhaseOutcome, TrialOutcome
from support.caps import GB, capped
from support.lab import SOLVE
from support.limits import in_suite, outcomes, python, said, write

MB = limits.MB


def printing(count):
    return f"echo first; yes | head -c {count - 11}; echo last"


def nested(depth):
    return f"mkdir -p {'d/' * depth} && echo deep >{'d/' * depth}file"


def numbers(count, path):
    return python(f'print(json.dumps({{f"n{{i}}": i for i in range({count})}}))') + f" >{path}"


def padded(size, text, path):
    return f"{{ printf '%s' '{text}'; head -c {size - len(text)} /dev/zero | tr '\\0' ' '; }} >{path}"


def evidence(lab, arm, name):
    return sorted(lab.record.glob(f"trials/*.{arm}/attempt-1/{name}"))


def test_pipes_links_deep_nesting_and_large_metrics_are_handled(lab, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "metrics.json").write_text('{"planted": 1}')
    metrics, results = "$FAIRTRIAL_METRICS_FILE", "$FAIRTRIAL_RESULTS"
    arms = {
        "within": f"{nested(100)}; {numbers(1000, metrics)}",
        "deep": nested(101),
        "pipes": f"mkfifo pipe {metrics} $HOME/pipe; rm README.md; mkfifo README.md",
        "links": f"ln -s {outside} folder; ln -s {outside}/metrics.json file; cp -P file {metrics}; ln -s / root",
        "suite": in_suite(f"mkfifo {results}/a.xml {results}/a.cast; ln -s {outside}/metrics.json {results}/b.xml"),
        "numbers": numbers(1001, metrics),
        "bytes": padded(MB + 1, '{"n": 1}', metrics),
    }
    assert outcomes(lab, arms, {}) == {
        "within": (1,),
        "deep": (1, "left-out"),
        "pipes": (1, "bad-metrics", "left-out"),
        "links": (1, "bad-metrics"),
        "suite": (1, "bad-result"),
        "numbers": (1, "bad-metrics"),
        "bytes": (1, "bad-metrics"),
    }
    assert not any(b"planted" in path.read_bytes() for path in lab.record.rglob("*") if path.is_file())
    assert [path.name for path in outside.iterdir()] == ["metrics.json"]


@pytest.mark.slow
def test_output_past_its_limit_is_cut(lab):
    arms = {
        "within": printing(32 * MB),
        "past": printing(32 * MB + 1),
        "flood": printing(GB + MB),
        "line": f"head -c {33 * MB} /dev/zero | tr '\\0' x",
        "suite": in_suite(printing(32 * MB + 1)),
    }
    found = outcomes(lab, arms, {}, jobs=1, memory=GB, seconds=200)
    assert found == dict.fromkeys(arms, (1, "output-cut")) | {"within": (1,)}
    kept = said(lab, "flood", "1-*.stdout.txt")
    assert kept.startswith("first\n") and kept.endswith("last\n") and len(kept) < 32 * MB + 100
    assert (lab.record / "report.html").stat().st_size < 9_000_000


@pytest.mark.slow
def test_too_many_delivered_files_are_flagged(lab):
    def files(count):  # answer.txt is one of them
        return python(f'os.mkdir("many")\nfor i in range({count - 1}): open(f"many/{{i}}", "w").write("x" * 30)')

    found = outcomes(lab, {"within": files(50_000), "past": files(50_001)}, {}, memory=GB, seconds=600)
    assert found == {"within": (1,), "past": (1, "left-out")}
    assert said(lab, "past", "left-out.txt").count("\n") == 1
    assert said(lab, "past", "delivered.diff").endswith("more files changed\n")
    assert evidence(lab, "past", "delivered.diff")[0].stat().st_size < MB + 1000


@pytest.mark.slow
def test_delivered_bytes_and_nesting_past_the_longest_path(lab):
    arms = {
        "within": f"truncate -s {512 * MB - 6} big",
        "past": f"truncate -s {512 * MB - 5} big",
        "sparse": "truncate -s 1T big",
        "abyss": python('for _ in range(5000): os.mkdir("d"); os.chdir("d")'),
    }
    found = outcomes(lab, arms, {}, jobs=1, seconds=300)
    assert found == dict.fromkeys(arms, (1, "left-out")) | {"within": (1,)}


@pytest.mark.slow
def test_a_suites_reports_and_recordings(lab):
    def reports(count):  # metrics.json is one of them, and sorts first
        return f"for i in $(seq {count - 1}); do echo '<a/>' >$FAIRTRIAL_RESULTS/r$i.xml; done"

    arms = {
        "within": reports(5000),
        "many": reports(5001),
        "large": padded(64 * MB + 1, "<a/>", "$FAIRTRIAL_RESULTS/r.xml"),
        "dense": python('print("<a>" + "<b/>" * 1_999_999 + "</a>")') + " >$FAIRTRIAL_RESULTS/r.xml",
        "deep": python(f'print("<a>" * {9 * MB} + "</a>" * {9 * MB})') + " >$FAIRTRIAL_RESULTS/r.xml",
        "tags": python('print("<a>" * 1_000_000 + "</a>" * 1_000_000)') + " >$FAIRTRIAL_RESULTS/r.xml",
        "casts": "for i in $(seq 21); do echo x >$FAIRTRIAL_RESULTS/$i.cast; done",
        "long": f"{write(8, '$FAIRTRIAL_RESULTS/a.cast')}; echo >$FAIRTRIAL_RESULTS/b.cast",
    }
    found = outcomes(lab, {name: in_suite(arm) for name, arm in arms.items()}, {}, jobs=1, memory=GB, seconds=300)
    assert found == dict.fromkeys(arms, (1, "bad-result")) | dict.fromkeys(["within", "tags", "casts", "long"], (1,))
    assert [len(evidence(lab, arm, "*.cast")) for arm in ("casts", "long")] == [20, 1]
    assert json.loads(capped(lab, "verify", "--format", "json", memory=GB).stdout)["ok"]


@pytest.mark.slow
def test_the_report_of_talkative_trials(lab):
    noisy = "yes '<<<<<<<' | head -c 17000 | tee /dev/stderr; " + SOLVE
    lab.experiment({"a": noisy, "b": f"{noisy}; true"}, design={"repeats": 50})
    capped(lab, "run", memory=GB, seconds=200)
    page = (lab.record / "report.html").read_text()
    assert 8_000_000 < len(page.encode()) <= 9_000_000
    assert "To stay small" in page and "characters left to the record" in page
    assert page.count('<div class="trial ') == 100


def test_a_regrade_keeps_a_flag_that_a_phase_shares_with_the_old_grade():
    phase = PhaseOutcome(name="main", exit_code=0, seconds=1, changes="0" * 64, changed=0, flags=("output-cut",))
    flags = ("output-cut", "no-result")
    outcome = TrialOutcome(phases=(phase,), grade=Grade(layers={}, flags=flags), flags=flags)
    assert outcome.with_new_grade(Grade(layers={}), {}).flags == ("output-cut",)
