"""Rules, costs, a verdict on checks and the choice of tasks, in every form of the report."""

import html
import re

import pytest

from fairtrial.record.folder import Record
from fairtrial.workflows.report import render_result, result_from_record
from support.browser import chromium, visit
from support.lab import SOLVE, Lab, findings
from support.rule_tables import analyse_rules, register_rules, rule_check

FORMS = ("text", "md", "html")
TOLD, ALWAYS, NEVER = "Write notes in NOTES.", "Never touch <script>alert(1)</script> files.", "Sign every reply."
FILE = f"# Rules\n\n- {TOLD}\n- {ALWAYS}\n- {NEVER}\n"
CHECKS = {
    "notes": {"changed": "NOTES", "rule": TOLD},
    "hands-off": {"changed": "*.js", "expect": False, "rule": ALWAYS},
    "signs": {"reply": "Yours", "rule": NEVER},
    "stock": {"changed": "answer.txt", "rule": "Update the changelog."},
}


def read(result, form, record=None):
    """A report's words, less its markup."""
    text = render_result(result, form, record)
    assert "could not be drawn" not in text, text[:600]
    if form == "html":
        text = re.sub(r"<[^>]*>", " ", text.partition("<body>")[2])
    return " ".join(html.unescape(text.replace("\\", "").replace("**", "")).split())


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("rules") / "experiment").write({"treatment/AGENTS.md": FILE})
    lab.quick_task(checks=CHECKS, origin={"order": "difficulty", "rank": 7, "candidates": 140, "replaces": ["easy"]})
    agent = f"{SOLVE}; if grep -qs NOTES AGENTS.md; then echo done > NOTES; fi"
    lab.experiment(
        {"without": agent, "with": {"command": agent, "files": "treatment"}},
        design={"repeats": 6},
        decision={"metric": "checks", "margin": 0.2},
    )
    return lab, lab.run()


def test_the_json_has_the_files_rules_its_size_and_the_choice_of_tasks(mined):
    _, result = mined
    (treatment,) = result["treatments"]
    assert {rule["rule"]: rule["reading"] for rule in treatment["rules"]} == {
        TOLD: "helps",
        ALWAYS: "followed-anyway",
        NEVER: "ignored",
    }
    assert (treatment["files"], result["check_layers"]) == ({"AGENTS.md": len(FILE)}, ["checks"])
    assert [cost["difference"] is None for cost in treatment["costs"]] == [True, True, False]
    assert result["task_choice"]["mined"] == [
        {"task": "first", "order": "difficulty", "rank": 7, "candidates": 140, "replaces": ["easy"]}
    ]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_each_check_once_under_its_rule_or_apart(mined, form):
    record = Record(mined[0].record)
    text = read(result_from_record(record), form, record)
    rules, _, rest = text.partition("Rule by rule")[2].partition("Other checks")
    others, _, costs = rest.partition("What the treatment costs")
    assert "Of 3 rules with a check, 1 helps, 1 is ignored and 1 is followed anyway." in text
    assert re.search(f"{TOLD}.*Keep it.*{NEVER}.*with a hook.*{re.escape(ALWAYS)}.*was not tested", rules)
    assert "Update the changelog" in others and "Update the changelog" not in rules and TOLD not in others
    assert "Check by check" not in text
    assert f"{len(FILE)} characters in AGENTS.md" in costs and re.search(r"dollars\W+unknown\W+unknown", costs)
    assert "hardest-looking first, from 140 candidate commits" in text and "typical work" in text
    assert "found 1 task too easy, so the present set has 1 replacement" in text and "overstates" in text


def test_the_tables_of_rules_costs_and_arms_fit_eighty_columns(mined):
    text = render_result(result_from_record(Record(mined[0].record)), "text")
    lines = text.partition("Rule by rule")[2].partition("Other metrics")[0].splitlines()
    assert [line for line in lines if "  " in line and len(line) > 80] == []
    assert "75.0% (pooled 18/24)" in text and "100.0% (pooled 6/6)" in text


def test_the_preregistration_says_how_the_tasks_were_chosen(mined):
    text = (mined[0].record / "PREREGISTRATION.md").read_text()
    assert "| first | difficulty | 7 of 140 | easy |" in text and "typical work" in text


def test_a_copy_that_lacks_the_file_names_no_rule_and_no_size(mined, tmp_path):
    lab = mined[0].copy_to(tmp_path / "copy")
    next(p for p in (lab.record / "blobs").rglob("*") if p.is_file() and p.read_bytes() == FILE.encode()).unlink()
    result = result_from_record(Record(lab.record))
    assert (result.treatments[0].files, result.treatments[0].rules) == (None, ())
    assert "their size and their rules are unknown" in read(result, "text")


@pytest.mark.slow
def test_the_rules_fit_a_phone(mined):
    with chromium() as browser, visit(browser, mined[0].record / "report.html", width=360) as page:
        assert page.locator(".rule h3").all_inner_texts() == [TOLD, NEVER, ALWAYS]
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.slow
def test_a_pilot_at_the_ceiling_names_replace_tasks_only_for_mined_ones(lab):
    lab.quick_task().experiment({"plain": SOLVE, "treated": SOLVE + "; true"})
    other = lab.copy_to(lab.root.parent / "other").quick_task(origin={"order": "newest", "rank": 1, "candidates": 3})
    assert "fairtrial replace-tasks" in findings(other.run("--pilot"))["ceiling"]
    assert "replace-tasks" not in findings(lab.run("--pilot"))["ceiling"]
    assert [arm["trials"] for arm in other.json("report")["arms"]] == [0, 0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("scores", "keys", "said"),
    [
        ((0.8, 0.8), {}, ["etter on the checks", "“with” scored 80% and “without” 80%", "is still possible"]),
        ((0.8, 0.75), {}, ["etter on the checks", "The estimate is a loss, and a loss of up to"]),
        ((0.8, 0.65), {}, ["etter on the checks, with a loss on the hidden tests", "under the 30 points"]),
        ((0.9, 0.2), {}, ["orse on the hidden tests", "That is a loss in correctness."]),
        ((0.9, 0.2), {"guards": {}}, ["etter on the checks, with a loss on the hidden tests", "No guard is on them"]),
        ((0, 0), {}, ["etter on the checks", "a loss had no room to show"]),
    ],
)
def test_a_verdict_on_checks_says_what_became_of_correctness(tmp_path, form, scores, keys, said):
    registration = register_rules([rule_check("notes", TOLD)], **keys)
    result = analyse_rules(
        tmp_path,
        registration,
        {"with": {"AGENTS.md": FILE}},
        lambda arm, *_: arm == "with",
        lambda arm, *_: {"primary": scores[arm == "with"]},
    )
    headline, _, rules = read(result, form).partition("Rule by rule")
    assert ("Weigh that before you keep a rule" in rules) == (scores[0] - scores[1] > 0.1)
    assert [words for words in (*said, "not whether the task was solved") if words not in headline] == []


@pytest.mark.parametrize("form", FORMS)
def test_each_of_several_arms_has_only_its_own_rules(tmp_path, form):
    registration = register_rules(
        [rule_check("notes", TOLD), rule_check("signs", NEVER)], arms=("none", "all", "short")
    )
    files = {"all": {"AGENTS.md": FILE}, "short": {"AGENTS.md": TOLD}}
    result = analyse_rules(
        tmp_path, registration, files, lambda arm, task, repeat, name: (arm, name) == ("all", "notes")
    )
    rules = read(result, form).partition("Rule by rule")[2].partition("What the treatment costs")[0]
    told, _, never = rules.partition(NEVER)
    assert ("Keep it." in told, told.count("with a hook"), never.count("with a hook")) == (True, 1, 1)
