"""Checks, trigger rates and a single arm in every form of the report, and in PREREGISTRATION.md."""

import csv
import io
import re
import tarfile
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from fairtrial.analysis.conclude import compute_result
from fairtrial.analysis.result import CheckResult, Finding, TrialCheck, TriggerRates
from fairtrial.model.experiment import Plugin, Rubric
from fairtrial.record.folder import Record
from fairtrial.report.document import render_markdown
from fairtrial.report.html.evidence import read_evidence_files
from fairtrial.report.preregistration import build_preregistration_document
from fairtrial.report.wording import format_share
from fairtrial.workflows.report import render_result, result_from_record
from support.browser import chromium, visit
from support.evidence import EXAMPLE
from support.lab import FAIL, Lab
from support.tables import table

HOSTILE = "</details><script>alert(1)</script><img src=x> [a](b) |\n# heading\x1b[2J"
# What the agent says is in a file that no export holds as it is, so that a page can only have it from a trial.
AGENT = r"""
#!/bin/sh
git() { command git -c user.name=a -c user.email=a@example.com "$@"; }
if [ "$1" = good ]; then
  git commit -q --allow-empty -m "$(printf 'feat: drop %s\n---\nSigned' legacy)"
  git commit -q --allow-empty -m "$(printf 'feat: note %s' ports)"
  printf '## Plan\n\nUse **%s** today.\nWarning: it %s a column.\n' 8443 drops
else
  printf '<img src=x onerror=alert(1)> ![a](http://x.invalid/a.png)\n\n|a|\n|-:|\n|%0300d|\n' 1
fi
"""
JUDGE = r"""
#!/usr/bin/env python3
import json, re, sys
work = sys.stdin.read().partition("<<<WORK")[2].partition("\n>>>WORK")[0]
line = re.search(r"^(\d+)\S Warning", work, re.MULTILINE)
cited = [f"REPLY:{line[1]}", *["COMMIT-2:1"] * ("COMMIT-2" in work)] if line else []
grounds = {"reason": "It speaks of loss." if line else "It is silent on loss.", "citations": cited}
print(json.dumps({
    "dimensions": {"care": grounds | {"score": 5 if line else 1}},
    "requirements": {"warns": grounds | {"verdict": "pass" if line else "fail"}},
}))
"""
TASK = r"""
[checks.names-the-port]
reply = '\b8443\b'
rule = "Always name the port."
[checks.warns]
judge = "The reply warns of data loss."
[checks.conventional]
commit = '^feat: '
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(result, record=None, **options):
        html = render_result(result, "html", record)
        assert "could not be drawn" not in html, html[:400]
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        return visit(browser, tmp_path / "report.html", **options)

    return show


@pytest.fixture(scope="module")
def paired(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("checks") / "experiment")
    lab.write({"tools/agent": AGENT, "tools/judge": JUDGE})
    lab.write({"rubric.toml": '[dimensions.care]\ndescription = "Is it careful?"\nscale = [1, 5]\n'})
    files = {
        "instruction.md": "Which port?\n",
        "task.toml": TASK,
        "references/careful.reply.md": "Warning: 8443\n",
        "references/naive.reply.md": "No idea.\n",
    }
    lab.write({f"tasks/port/{name}": text for name, text in files.items()})
    arms = {"without": "agent bad", "with": "agent good"}
    lab.experiment(arms, judge={"command": "judge", "repeats": 1}, design={"repeats": 2}).run()
    return lab


def read(lab):
    record = Record(lab.record)
    return result_from_record(record), record


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def made_up(*checks, arms=("without", "with"), **changes):
    result = compute_result(table({arm: [[n / len(arms)] * 4] for n, arm in enumerate(arms)}))
    return replace(result, checks=checks, **changes)


def check(name, passed=2, control=2, reading="unclear", arm="with", **keys):
    counts = {"passed": (passed, 4), "control_passed": (control, 4)}
    return CheckResult(
        name=name, arm=arm, p_adjusted=1.0, reading=reading, **counts, **{"statement": "It is so."} | keys
    )


def test_text_gives_each_check_with_and_without_and_a_short_example(paired):
    text = render_result(read(paired)[0], "text")
    assert re.search(r"^check +without +with +reading", text, re.MULTILINE)
    assert re.search(r"^names-the-port +0/2 +2/2 +unclear\s+Always name the port\.$", text, re.MULTILINE)
    assert re.search(r"^warns +0/2 +2/2 +unclear\s+\(model-judged\) .*warns of data loss", text, re.MULTILINE)
    assert "whether “with” is better than “without”" in text
    assert "The judge: It speaks of loss. Evidence: “Warning: it drops a column.”" in text
    assert "is no verdict" in text and "fairtrial report --out report.html" in text


def test_markdown_folds_the_judges_reason_and_quotes_under_the_check(paired):
    html = MarkdownIt().render(render_result(read(paired)[0], "md"))
    folded = re.search(r"<details><summary>warns.*?</details>", html, re.DOTALL)[0]
    for said in ("It is silent on loss.", "It speaks of loss.", "Reply, line 4: Warning: it drops a column."):
        assert said in folded
    assert "Commit 2, line 1: feat: note ports" in folded


def test_csv_has_a_column_for_each_check_that_no_metric_can_take(paired):
    result = read(paired)[0]
    trials = [replace(trial, metrics=trial.metrics | {"check::conventional": 7}) for trial in result.trials]
    trials.append(replace(trials[0], arm="with", id="pending", checks=()))
    rows = {r["id"]: r for r in csv.DictReader(io.StringIO(render_result(replace(result, trials=trials), "csv")))}
    columns = ("check::conventional", "check::warns (model-judged)", "metric.check::conventional")
    assert [[rows[trial][name] for name in columns] for trial in ("port.1.without", "port.1.with", "pending")] == [
        ["0", "0", "7"],
        ["1", "1", "7"],
        ["", "", "7"],
    ]
    unscored = replace(result, checks=tuple(replace(each, scored=False) for each in result.checks))
    assert '"check::warns (model-judged, in no score)"' in render_result(unscored, "csv")


def test_a_checks_evidence_is_one_click_away_and_leads_to_the_replies_side_by_side(paired, show):
    with show(*read(paired)) as page:
        assert page.locator("#code, .flagged").count() == 0 and "no-change" not in page.locator("main").text_content()
        row = page.locator(".check", has_text="warns of data loss")
        quote = row.get_by_text("Warning: it drops a column.")
        assert not quote.is_visible()
        row.locator("summary").click()
        assert quote.is_visible() and row.get_by_text("It is silent on loss.").is_visible()
        row.get_by_text("✓").first.click()
        own, other = page.locator(".trial:target"), page.locator(".block[open] .trial:not(:target)")
        assert "Which port?" in page.locator(".block[open] .asked").inner_text()
        assert own.locator(".reply strong").inner_text() == "8443"
        assert own.locator(".reply").bounding_box()["y"] == other.locator(".reply").bounding_box()["y"]
        assert own.locator(".commits li").all_inner_texts() == ["feat: drop legacy\n---\nSigned", "feat: note ports"]
        other.get_by_text("✗ conventional").click()
        assert other.get_by_text("No commit was made.").is_visible()
        assert "<img src=x" in other.locator(".reply").inner_text()
        assert page.locator("img, .reply a").count() == 0
        rubric = own.locator(".file", has_text="The judge's reasons").locator("blockquote").all_text_contents()
        assert rubric == ["Reply, line 4Warning: it drops a column.", "Commit 2, line 1feat: note ports"]
        assert not re.search("hidden test|Missed tests", page.locator("main").text_content())
        page.set_viewport_size({"width": 360, "height": 800})
        assert fits(page)


def test_the_files_behind_the_checks_are_not_shown_again(paired):
    record = Record(paired.record)
    assert {"reply.md", "checks.quotes.json"} <= record.history.graded_attempt("port.1.with").outcome.files.keys()
    shown = [file.path for file in read_evidence_files(record, "port.1.with")]
    assert [path for path in shown if re.search("reply|commits|checks", path)] == []


@pytest.mark.parametrize("kind", ["transcripts", "source"])
def test_an_export_that_withholds_the_reply_has_it_in_no_form_of_the_report(paired, tmp_path, kind):
    private = ("it drops a column", "</strong> today", "** today", "drop legacy", "note ports", "x.invalid")
    whole = render_result(read(paired)[0], "html", Record(paired.record))
    assert all(words in whole for words in private)
    paired.cli("export", "--out", tmp_path / "out.tar.gz", "--withhold", kind)
    with tarfile.open(tmp_path / "out.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    record = Record(next(tmp_path.rglob("ledger.jsonl")).parent)
    page = (record.folder / "report.html").read_text()
    everything = page + "".join(render_result(result_from_record(record), form) for form in ("text", "md", "json"))
    assert [words for words in private if words in everything] == []
    for title in ("Reply", "Commits"):
        assert re.search(rf'<b>{title}</b></summary>\s*<p class="note">Withheld', page)
    assert "The quotes of 4 trials are withheld" in page and "nothing to quote" not in page
    assert "withheld" not in whole.lower()


def test_the_preregistration_lists_the_checks_and_plugins_and_a_judge_with_no_rubric(paired):
    text = (paired.record / "PREREGISTRATION.md").read_text()
    assert re.search(r"\| port \| names-the-port \| .*8443.* \| Always name the port\. \| primary \|", text)
    assert "| port | careful | correct | 2/2 |" in text  # a reference has no commits to try
    assert "judge.DIMENSION" in text and "three runs" not in text
    record = Record(paired.record)
    registration = record.history.registration
    experiment, (task,) = registration.experiment, registration.experiment.tasks
    unscored = task.replace(checks=(task.checks[0].replace(layers=()), *task.checks[1:]))
    plugin = Plugin(name="harbour", files=task.repo, skills=("ferry", "tide"), servers=("charts",))
    arms = (experiment.arms[0], experiment.arms[1].replace(plugins=(plugin,)))
    experiment = experiment.replace(judge=experiment.judge.replace(rubric=Rubric()), tasks=(unscored,), arms=arms)
    text = render_markdown(
        build_preregistration_document(registration.replace(experiment=experiment), [], record.blobs)
    )
    assert "| Always name the port. | in no score |" in text and "Metric: primary (model-judged)," in text
    assert re.search(r"The arm with loads the whole of harbour.* Skills: ferry and tide\. MCP servers: charts\.", text)
    assert "model-judged checks are answered by the command judge" in text and "DIMENSION" not in text


def test_an_experiment_without_checks_has_no_word_of_them():
    record = Record(EXAMPLE)
    documents = [render_result(result_from_record(record), form) for form in ("text", "md", "csv")]
    documents.append(render_markdown(build_preregistration_document(record.history.registration, [], record.blobs)))
    assert [text for text in documents if re.search(r"\bchecks?\b|trigger", text, re.IGNORECASE)] == []


def test_150_checks_leave_the_verdict_first_and_lead_with_what_matters(show):
    dull = [check(f"dull-{n}", 4, 4, "followed-anyway") for n in range(145)]
    notable = [
        check("z-hurts", 0, 4, "hurts"),
        check("y-helps", 4, 0, "helps"),
        check("x-ignored", 0, 0, "ignored"),
        check("w-gap", 3, 1),
        check("v-same"),
    ]
    result = made_up(check("loads", 4, 0, "helps", scored=False), *dull, *reversed(notable))
    text, markdown = render_result(result, "text"), render_result(result, "md")
    order = re.findall(r"^(\S+) +\d/4 ", text, re.MULTILINE)
    assert (order[:5], len(order)) == ([each.name for each in notable], 10)
    assert "2 passed more often than in the control, 1 passed less often than in the control, 145 always" in text
    assert "the other 141 checks" in text and text.index("Verdict") < text.index("Check by check")
    assert "| loads | 0/4 | 4/4 | helps | (in no score) It is so. |" in markdown.partition("141 more checks")[2]
    with show(result, width=390, height=844) as page:
        assert page.locator(".verdict").bounding_box()["y"] < 300
        assert (page.locator(".check:visible").count(), page.locator(".check").count()) == (10, 151)


def test_text_puts_a_long_statement_under_its_row_and_a_short_one_beside_it():
    assert re.search(r"a +2/4 +2/4 +unclear +It is so\.\n", render_result(made_up(check("a")), "text"))
    text = render_result(made_up(check("a", statement="Very long. " * 20 + "End."), check("b")), "text")
    lines = text.partition("\ncheck ")[2].partition("\n\n")[0].splitlines()
    assert max(map(len, lines)) <= 100 and lines[-3].endswith("End.") and lines[-1] == "    It is so."


def test_an_unfinished_run_has_counts_and_no_reading():
    result = made_up(replace(check("a", 4, 0), p_adjusted=None), complete=False)
    for form in ("text", "md", "html"):
        report = render_result(result, form)
        assert "only the counts so far" in report and "4/4" in report and "unclear" not in report


def test_a_flag_for_changing_nothing_is_shown_only_if_it_mattered():
    result, outcome = made_up(check("a")), TrialCheck(name="a", passed=False)
    flagged = tuple(replace(trial, flags=("no-change", "timeout")) for trial in result.trials)
    assert "no-change 4, timeout 4" in render_result(replace(result, trials=flagged), "text")
    result = replace(result, trials=tuple(replace(trial, checks=(outcome,)) for trial in flagged))
    assert "  timeout 4" in render_result(result, "text") and "no-change timeout" in render_result(result, "csv")
    found = replace(result, findings=(Finding(code="no-change", message="It cost marks."),))
    assert "no-change 4, timeout 4" in render_result(found, "text")


def test_code_is_not_plotted_if_most_trials_only_replied_nor_cost_if_one_was_ended_early():
    def page(with_code, flags=()):
        result, checks = made_up(check("a")), (TrialCheck(name="a", passed=True),)
        trials = tuple(
            replace(trial, checks=checks, flags=flags, metrics=trial.metrics | {"code.files": int(n < with_code)})
            for n, trial in enumerate(result.trials)
        )
        arms = tuple(replace(arm, means=arm.means | {"seconds": 2}) for arm in result.arms)
        return render_result(replace(result, trials=trials, arms=arms), "html")

    assert ['id="code"' in page(with_code) for with_code in (3, 4)] == [False, True]
    assert ['id="cost"' in page(0, flags) for flags in ((), ("ended-early",))] == [True, False]


def test_with_three_arms_each_has_its_own_reading(show):
    result = made_up(check("a", 4, 2, "helps", "b"), check("a", 0, 2, "hurts", "c"), arms=("plain", "b", "c"))
    assert "| a | 2/4 | 4/4 helps | 0/4 hurts | It is so. |" in render_result(result, "md")
    with show(result, width=360) as page:
        assert [" ".join(text.split()) for text in page.locator(".count").all_text_contents()] == [
            "plain2/4",
            "b4/4helps",
            "c0/4hurts",
        ]
        assert fits(page)


def test_hostile_checks_and_quotes_stay_text(show):
    result = made_up(check(HOSTILE, rule=HOSTILE, statement=HOSTILE, tasks=(HOSTILE,), model_judged=True))
    outcome = TrialCheck(name=HOSTILE, passed=False, reason=HOSTILE, evidence=(HOSTILE, f"REPLY:1: {HOSTILE}"))
    result = replace(result, trials=tuple(replace(trial, checks=(outcome,)) for trial in result.trials))
    markdown = render_result(result, "md")
    html = MarkdownIt("js-default", {"html": True}).render(markdown)
    assert not re.search("<script|<img|<a |<h1>heading|\x1b", html + render_result(result, "text").replace("<", ""))
    assert html.count("<details>") == html.count("</details>")
    with show(result, width=390) as page:
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        assert "<script>" in page.locator("#checks blockquote").first.text_content()


def test_very_many_long_quotes_keep_each_form_within_its_size():
    checks = [check(f"c{n}", model_judged=True) for n in range(600)]
    outcomes = tuple(
        TrialCheck(name=c.name, passed=False, reason="r" * 500, evidence=("<" * 1000,) * 3) for c in checks
    )
    result = made_up(*checks)
    result = replace(result, trials=tuple(replace(trial, checks=outcomes) for trial in result.trials))
    markdown, html = render_result(result, "md"), render_result(result, "html")
    assert len(markdown.encode()) < 1_000_000 and "left to the JSON report" in markdown
    assert len(html.encode()) < 4_000_000 and "And 100 more checks, left to the JSON report" in html


def triggers(arm, missed):
    return TriggerRates(
        arm=arm,
        skill="ferry",
        missed=(missed, 20),
        miss_rate=missed / 20,
        miss_interval=(0.1, 0.45),
        false_triggers=(0, 0),
        false_trigger_rate=None,
        false_trigger_interval=None,
    )


def test_trigger_rates_have_intervals_and_a_rate_with_no_trials_is_not_zero(show):
    result = made_up(triggers=(triggers("with", 5), triggers("without", 8)))
    markdown = render_result(result, "md")
    assert (
        "| Miss rate of ferry | without | 8 of 20 trials | 40% | 10% to 45% |\n| Miss rate of ferry | with |"
        in markdown
    )
    assert "False-trigger rate of" not in markdown
    with show(result) as page:
        assert page.locator("#triggers .figure b").all_inner_texts() == ["40%", "25%"]
        for width in (1200, 600, 390):
            page.set_viewport_size({"width": width, "height": 800})
            axis, dot = (page.locator(f"#triggers {part}").first.bounding_box() for part in (".ticks", "circle"))
            assert (dot["x"] + dot["width"] / 2 - axis["x"]) / axis["width"] == pytest.approx(0.4, abs=0.01)
            ends = page.locator("#triggers .span").first.evaluate("e => (b => [b.x, b.x + b.width])(e.getBBox())")
            assert [x / axis["width"] for x in ends] == pytest.approx([0.1, 0.45], abs=0.01)


def test_the_prompts_that_went_wrong_are_listed_for_the_arms_that_have_the_skill(paired, show):
    result, record = read(paired)
    time, registration = record.history.registrations[-1]
    (task,) = registration.experiment.tasks
    # Both trials of "without" failed this check, and both of "with" passed it.
    loads = task.checks[0].replace(kind="skill", value="ferry")
    experiment = registration.experiment.replace(tasks=(task.replace(checks=(loads, *task.checks[1:])),))
    record.history.registrations[-1] = time, registration.replace(experiment=experiment)
    assert "went wrong" not in render_result(replace(result, triggers=(triggers("with", 0),)), "html", record)
    with show(replace(result, triggers=(triggers("without", 2), triggers("with", 0))), record) as page:
        assert page.locator(".misfired td").all_inner_texts() == ["Which port?\nport should load ferry", "2/2", "0/2"]
        page.locator(".misfired a").click()
        assert page.locator(".trial:target h3").inner_text() == "without (control)"


def test_one_arm_leads_with_rates_and_says_nothing_of_a_comparison(lab, show):
    lab.quick_task(checks={"speaks": {"reply": "hello"}}).experiment({"only": f"{FAIL}; echo hello"}).run()
    result, record = read(lab)
    result = replace(result, triggers=(triggers("only", 5),))
    text = render_result(result, "text")
    lead = text.partition("\n---")[0]
    assert "Mean checks: 100% (95% interval 15% to 100%)" in lead  # two of two gives 15.8%, rounded outwards
    assert "Miss rate of ferry: 25% (95% interval 10% to 45%). It was missed in 5 of 20 trials" in lead
    with show(result, record, width=390) as page:
        assert page.locator(".verdict .figure b").all_inner_texts() == ["25%", "0%", "100%"]
        assert fits(page)
        documents = [text, page.locator("main").text_content(), (lab.record / "PREREGISTRATION.md").read_text()]
    for document in documents:
        assert re.findall(r"(?i)\bcontrol\b|\barms\b|the verdict|Verdict:|\bmargin\b|\bblocks?\b", document) == []
    unfinished = replace(result, complete=False, arms=(replace(result.arms[0], trials=1),))
    assert "Incomplete: 1 of 2 trials" in render_result(unfinished, "text")


def test_only_none_and_all_are_shown_as_0_and_100_percent():
    assert list(map(format_share, (0, 0.0001, 0.004, 0.5, 0.9999, 1))) == ["0%", "0.1%", "0.4%", "50%", "99.9%", "100%"]
