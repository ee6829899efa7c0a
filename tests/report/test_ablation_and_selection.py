"""The reports of real runs of an ablation and of a selection."""

import csv
import html
import io
import re
from dataclasses import replace

import pytest

import fairtrial
from fairtrial.analysis.gate import evaluate_gate
from fairtrial.record.folder import Record
from fairtrial.workflows.report import render_result
from support.ablation import SECTIONS, WHOLE, ablation
from support.browser import chromium, visit
from support.lab import FAIL, SOLVE, Lab

HOSTILE = "=1+1 <img src=x onerror=alert(1)> |"
REQUIREMENTS = ("no-harm", "not-worse", "better")


def render(lab, form, result=None):
    text = render_result(result or fairtrial.report(lab.root), form, Record(lab.record))
    assert "could not be drawn" not in text
    return text


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def part(page, name):
    return page.partition(f'<section id="{name}">')[2].partition("</section>")[0]


@pytest.fixture(scope="module")
def ablated(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("ablation") / "experiment")
    lab.quick_task(checks={"tidy": {"changed": "answer.txt"}})
    ablation(lab, text=f"{WHOLE}\n## {HOSTILE}\n\n</pre><script>alert(1)</script>\n", design={"repeats": 14})
    lab.run("--trials", 3, code=3)
    unfinished = fairtrial.report(lab.root)
    lab.run()
    return lab, unfinished


def test_the_file_is_drawn_with_each_effect_beside_its_section(ablated):
    lab, _ = ablated
    result = fairtrial.report(lab.root)
    assert [section.verdict for section in result.sections] == ["not-found", "helps", "not-found", "not-found"]
    opening, *drawn = map(words, re.split(r'<div class="part [^>]*>', part(render(lab, "html"), "sections")))
    assert "Read all of this before you begin. In every trial" in opening and "a random half" in opening
    for shown, text, section in zip(drawn, SECTIONS, result.sections, strict=False):
        low, high = section.interval
        figures = f"{100 * section.estimate:+.1f} points {100 * low:+.1f} to {100 * high:+.1f}"
        assert shown.startswith(f"{words(text)} {section.verdict.replace('-', ' ')} {figures}")
        assert f"{section.characters} characters; time ×{section.cost.estimate:.2f}" in shown


@pytest.mark.parametrize("form", ["text", "md", "html"])
def test_the_halves_are_never_arms(ablated, form):
    lab, unfinished = ablated
    finished, paused = render(lab, form), render(lab, form, unfinished)
    assert "Of 4 sections, 1 helps" in finished and "is useless" in finished
    assert "3 of 28 trials graded" in paused and "helps" not in words(paused.partition("<main>")[2] or paused)
    for text in (finished, paused, (lab.record / "PREREGISTRATION.md").read_text().partition("## Checksums")[0]):
        assert not re.search(r"(?<!\d\.)half-[ab]|one arm|\(control\)", text)


def test_each_trial_shows_its_sections(ablated):
    lab, _ = ablated
    trials = {trial.id: trial.sections for trial in fairtrial.report(lab.root).trials}
    for row in csv.DictReader(io.StringIO(render(lab, "csv"))):
        had = [name.removeprefix("section::") for name in row if name.startswith("section::") and row[name] == "1"]
        assert tuple(had) == trials[row["id"]]
    with chromium() as browser, visit(browser, lab.record / "report.html", width=360) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("img, main script").count() == 0
        cards = page.evaluate(
            "[...document.querySelectorAll('.trial')].map(card => [card.lastElementChild.textContent,"
            " [...card.querySelectorAll('.had .chip')].map(chip => chip.textContent)])"
        )
    assert {place.split("/")[1]: tuple(names) for place, names in cards} == trials


def test_without_the_files_text_the_page_still_has_the_effects(ablated):
    lab, _ = ablated
    blob = next(lab.record.glob(f"blobs/*/{Record(lab.record).history.registration.experiment.ablation.text}"))
    aside = blob.rename(lab.root / "aside")
    shown = words(part(render(lab, "html"), "sections"))
    aside.rename(blob)
    assert "withheld or missing" in shown and "Answers helps +50.0 points" in shown and "heron" not in shown


def test_an_ablation_passes_no_gate_and_fails_on_a_section_that_hurts(ablated):
    result = fairtrial.report(ablated[0].root)
    assert [evaluate_gate(result, require).exit_code for require in REQUIREMENTS] == [4, 4, 4]
    hurt = replace(result, sections=(replace(result.sections[0], verdict="hurts"), *result.sections[1:]))
    assert [evaluate_gate(hurt, require).exit_code for require in REQUIREMENTS] == [1, 1, 1]
    assert "Of 4 sections, 1 helps and 1 hurts" in render_result(hurt, "text")


@pytest.fixture(scope="module")
def selected(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("selection") / "experiment")
    lab.quick_task(checks={"tidy": {"changed": "answer.txt"}})
    arms = {"plain": FAIL, "weak": f"{FAIL} #", "good": SOLVE, "poor": f"{FAIL} ##"}
    lab.experiment(arms, design={"repeats": 6, "select": "best"}, decision={"asks": "gain"})
    lab.run("--trials", 3, code=3)
    choosing = fairtrial.report(lab.root)
    lab.run()
    return lab, choosing


def test_selection_trials_are_in_no_other_chart_count_or_table(selected):
    lab, _ = selected
    page, text = render(lab, "html"), render(lab, "text")
    assert "12 graded 2 arms on 1 task, apart from 5 selection trials" in words(page)
    assert part(page, "dots").count("<circle") == part(page, "trials").count('class="trial ') == 12
    assert page.count(">✓</a>") == 12
    assert part(page, "selection").count('class="trial ') == 5
    assert not re.search("weak|poor", words(page.partition("<main>")[2].partition('<section id="selection">')[0]))
    assert not re.search("weak|poor", text.partition("Selection, which")[0])
    assert re.search(r"\ngood +chosen +100.0% +100.0% +2\n", text) and "not show that it is the best" in text
    assert "Halving 2. It kept good of 2 variants." in words(part(page, "timeline"))
    stages = [row["stage"] for row in csv.DictReader(io.StringIO(render(lab, "csv")))]
    assert stages == ["selection"] * 5 + ["deciding"] * 12


@pytest.mark.parametrize("form", ["text", "md", "html"])
def test_before_a_choice_there_is_no_comparison(selected, form):
    lab, choosing = selected
    shown = render(lab, form, choosing)
    assert "One of 3 variants is still being chosen, with 3 selection trials" in shown
    assert "dropped at halving 1" in shown and "one arm" not in shown
    assert "unfinished" in evaluate_gate(choosing, "no-harm").reasons[0]


def test_the_preregistration_counts_only_the_trials_that_will_run(selected):
    text = (selected[0].record / "PREREGISTRATION.md").read_text()
    assert "5 selection trials come first" in text and "12 trials in 6 blocks" in text and "3, then 2 of them" in text
