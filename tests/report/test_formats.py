import csv
import io
import json

import pytest

from support.lab import FAIL, SOLVE, Lab

HOSTILE = "=1+1;@SUM(A1) <img src=x> [a](b) |"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("forms") / "experiment")
    reports = f"""{SOLVE}; echo '{{"-2+3": -4, "arm": 1}}' > "$FAIRTRIAL_METRICS_FILE" """
    lab.experiment({"plain": FAIL, HOSTILE: reports}, question="\x1b]0;title\x07 <script>").run()
    lab.change(name="renamed").cli("amend", "--reason", "\x1b[2J</details>\n# heading")
    return lab


def test_csv_has_a_row_for_each_trial_and_no_formula(hostile):
    rows = list(csv.DictReader(io.StringIO(hostile.cli("report", "--format", "csv").stdout)))
    assert len(rows) == 4
    treated = next(row for row in rows if row["arm"] != "plain")
    assert treated["arm"].startswith("'=1+1;'@SUM")
    assert [treated[name] for name in ("primary", "primary_total", "'-2+3", "metric.arm", "cost_usd", "simulated")] == [
        "1.0",
        "1",
        "-4.0",
        "1.0",
        "",
        "true",
    ]


def test_analyze_reads_the_csv_back_to_the_same_estimate(hostile):
    hostile.cli("report", "--out", "trials.csv")
    (again,) = hostile.json("analyze", "trials.csv", "--metric", "primary", "--control", "plain")["comparisons"]
    (first,) = hostile.json("report")["comparisons"]
    assert (again["estimate"], again["interval"]) == (first["estimate"], first["interval"])


@pytest.mark.parametrize("flags", [["--study-rules"], ["--full"]])
def test_markup_and_escapes_stay_text(hostile, flags):
    text, markdown = (hostile.cli("report", "--format", form, *flags).stdout for form in ("text", "md"))
    for document in (text, markdown, (hostile.record / "PREREGISTRATION.md").read_text()):
        assert "\x1b" not in document
        assert "\n# heading" not in document
    assert [raw for raw in ("<img", "<script", "[a](b)") if raw in markdown] == []
    assert markdown.count("<details>") == markdown.count("</details>") == (1 if "--full" in flags else 3)
    assert json.loads(hostile.cli("report", "--format", "json").stdout)["arms"][1]["name"] == HOSTILE


def test_the_page_in_the_record_follows_every_run_and_amendment(hostile):
    page = (hostile.record / "report.html").read_text()
    assert "renamed" in page
    assert "could not be drawn" not in page


def test_the_columns_of_layers_are_in_the_same_order_every_time(lab):
    layers = ["primary", "edges", "speed", "style"]
    cases = "".join(f'<testcase classname=\\"c\\" name=\\"{name}\\">${name}</testcase>' for name in layers)
    command = 'grep -qx right answer.txt || primary="<failure/>"; '
    command += f'echo "<testsuite>{cases}</testsuite>" > $FAIRTRIAL_RESULTS/a.xml'
    lab.quick_task(suite={"command": command}, layers={name: [f"*{name}"] for name in layers}).experiment().run()
    for seed in "123":
        assert " | ".join(layers) in lab.cli("report", "--format", "md", env={"PYTHONHASHSEED": seed}).stdout
