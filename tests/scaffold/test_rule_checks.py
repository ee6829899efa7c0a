"""The checks that `init --from-repo` makes of a treatment's rules, and what it decides on."""

import json
import re
import tomllib
from dataclasses import replace

import pytest

from fairtrial.config.guidance_rules import read_rules
from fairtrial.config.load import load_experiment
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import SecretScanMode, find_secrets
from fairtrial.mining import miner
from fairtrial.mining.project_checks import USUAL_RULES
from fairtrial.mining.toolchains.recipe import ProjectCommand
from fairtrial.scaffold.compare.check_tables import quote_toml, render_check_tables
from fairtrial.scaffold.compare.reading import TreatmentReader
from fairtrial.scaffold.compare.rule_checks import RuleChecks
from fairtrial.scaffold.compare.rule_topics import match_project_checks, read_treatment_rules
from fairtrial.trees.blobs import BlobStore
from support.comparing import shell_in, skill
from support.lab import scores, write_files
from support.shop import Mined, path_with_claude, shop

RULES = """\
# Working here

- Always run `make lint` before you finish.
- Never run `git push`.
- Write a regression test for every fix.
- Keep every line short and plain.
"""


@pytest.fixture(autouse=True)
def claude(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_claude(tmp_path))


def checks_for(*texts, has_transcript=True):
    return RuleChecks([read_rules(text) for text in texts], has_transcript=has_transcript)


def uncomment(text):
    """Take the "# " off every commented table."""
    tables = r"(?m)^# \[(?:task_defaults|judge).*\n(?:# .*\n)*"
    return re.sub(tables, lambda table: re.sub(r"(?m)^# ", "", table[0]), text)


def load(folder):
    return load_experiment(folder, folder / "record", BlobStore(folder.parent / "blobs"))


def test_each_rule_gets_a_check_or_is_listed_with_one_that_works_when_uncommented(tmp_path):
    made = Mined(shop(tmp_path / "shop", changelog=True, AGENTS=RULES), tmp_path / "exp", "AGENTS.md")
    assert made.keys["decision"] == {"metric": "checks", "asks": "gain", "margin": 0.2, "guards": {"primary": 0.35}}
    assert {check.name: (check.rule, check.expect) for check in load(made.folder).tasks[0].checks} == {
        "runs-lint": ("Always run `make lint` before you finish.", True),
        "never-runs-git-push": ("Never run `git push`.", False),
        "adds-a-test": ("Write a regression test for every fix.", True),
        "updates-changelog": (USUAL_RULES["updates-changelog"], True),
    }
    assert re.findall("Not checked: (.*)", made.notes) == ["Keep every line short and plain."]
    made.file.write_text(uncomment(made.file.read_text()))
    experiment = load(made.folder)
    (judged,) = experiment.tasks[0].checks_of_kind("judge")
    assert (judged.rule, judged.layers) == ("Keep every line short and plain.", ("checks",))
    assert experiment.judge.phase.model == "claude-sonnet-5-5"


@pytest.mark.parametrize(
    ("rule", "names"),
    [
        ("Run `uv run ruff check .` before you commit.", {"lint"}),
        ("Always format the code with `ruff format`.", {"format"}),
        ("Make sure that `cargo fmt` and `cargo clippy` pass.", {"lint", "format"}),
        ("All code must pass mypy.", {"types"}),
        ("Every change must have a unit test.", {"adds-a-test"}),
        ("Don't forget to add an entry to `CHANGES.rst`.", {"updates-changelog"}),
        ("Never silence the linter.", set()),
        ("Use the ISO format for dates.", set()),
        ("Write tests in the style of pytest.", set()),
        ("Never edit old changelog entries.", set()),
        ("The project has a linter.", set()),
    ],
)
def test_a_rule_lends_its_words_only_to_a_check_that_shows_it_was_followed(rule, names):
    assert match_project_checks(read_rules(rule)) == dict.fromkeys(names, rule)


@pytest.mark.slow
def test_no_task_has_a_check_on_what_the_treatment_forbids(tmp_path):
    history = shop(tmp_path / "shop", changelog=True, AGENTS="Do not edit `CHANGELOG.md`.")
    made = Mined(history, tmp_path / "exp", "AGENTS.md")
    assert [list(checks) for checks in made.own] == [["adds-a-test"]]
    assert "No task has the check updates-changelog" in made.notes


def test_a_rule_is_uncovered_if_no_task_has_its_check():
    checks = checks_for("Keep the linter passing.")
    assert [each.rule for each in checks.build_tables(["adds-a-test"]).judged] == ["Keep the linter passing."]
    assert not checks.build_tables(["lint"]).judged


def test_what_only_one_version_asks_for_does_not_decide_and_the_user_is_told():
    new = "Always run `pnpm test`. Always run `make lint`. Keep it short. Keep it plain."
    checks = checks_for(new, "You must run `npm test`. Never run `make lint`. Keep it short.")
    tables = checks.build_tables([])
    assert {check.name: check.layer for check in (*tables.ran, *tables.judged)} == {
        "runs-test": "checks",
        "runs-lint": "not-shared",
        "never-runs-make-lint": "not-shared",
        "rule-keep-it-short": "checks",
        "rule-keep-it-plain": "not-shared",
    }
    assert "Only some versions ask for runs-lint and never-runs-make-lint" in "".join(checks.describe([], decides=True))
    assert checks_for("Update the changelog.", "Never edit the changelog.").project_rules == {"updates-changelog": ""}


def test_no_check_fails_an_agent_that_obeys():
    tables = checks_for("Never run `pytest`. Always run `uv run pytest` before you finish.").build_tables([])
    assert [(check.value, check.expect) for check in tables.ran] == [("pytest", True)]


def test_an_agent_with_no_transcript_gets_no_check_on_its_commands():
    checks = checks_for(RULES, has_transcript=False)
    assert not checks.build_tables([]).ran
    assert "no transcript" in "".join(checks.describe([], decides=True))


def test_a_command_that_is_only_listed_is_commented_out():
    text = "\n".join(render_check_tables(checks_for("## Commands\n\n- `pnpm lint`: the linter\n").build_tables([])))
    assert tomllib.loads(text) == {}
    assert tomllib.loads(uncomment(text + "\n"))["task_defaults"]["checks"]["runs-lint"]["ran"] == "run lint"


def test_any_text_stays_text_and_the_limit_on_the_judge_is_kept():
    odd = 'a "b" \\ \n[arms.x]\r\x1b\x7f\x85\u2028\U000e0001 é \'\'\' """'
    assert tomllib.loads(f"# {quote_toml(odd)}\nkey = {quote_toml(odd)}") == {"key": odd}
    rules = "".join(f'- Keep the \x1b "very long and plain" rule of this file, number {n}.\n' for n in range(120))
    text = "\n".join(render_check_tables(checks_for(rules).build_tables([], judged_already=3))) + "\n"
    assert tomllib.loads(text) == {} and "number 119" in text
    assert len(tomllib.loads(uncomment(text))["task_defaults"]["checks"]) == limits.JUDGED_CHECKS - 3


def test_a_rule_is_quoted_without_what_would_be_taken_for_a_secret(tmp_path):
    text = "Always run `DB_PASSWORD=hunter22 make check`.\n"
    write_files(tmp_path, {"AGENTS.md": text})
    blobs = BlobStore(tmp_path / "blobs")
    rules = read_treatment_rules(TreatmentReader(blobs, guidance_only=True).read(tmp_path / "AGENTS.md"), blobs)
    written = "\n".join(render_check_tables(RuleChecks([rules], has_transcript=True).build_tables([])))
    assert "run check" in written and "hunter22" not in written
    assert not find_secrets(written.encode(), SecretScanMode.SETTINGS)


EVALS = json.dumps({"evals": [{"id": 1, "prompt": "Which port has the ferry?", "must_have": ["48213"]}]})
ON_CHECKS, ON_TESTS = ("checks", ["primary"], False), ("primary", [], True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("treatments", "options", "decision"),
    [
        (["AGENTS.md"], {"decide_on": "tests"}, ("primary", ["checks"], False)),
        (["AGENTS.md"], {"sham": True}, ON_CHECKS),
        (["AGENTS.md"], {"ablate": True}, ("checks", [], False)),
        (["AGENTS.md", "short.md"], {}, ON_CHECKS),
        (["ferry"], {}, ON_TESTS),
        (["ferry"], {"decide_on": "checks"}, ON_CHECKS),
        (["AGENTS.md"], {"evals": "evals.json"}, ON_TESTS),
        ([], {"model": "opus", "compare_model": "haiku"}, ON_TESTS),
    ],
)
def test_each_design_gets_a_decision_that_calibrates(treatments, options, decision, tmp_path):
    history = shop(tmp_path / "shop", AGENTS=RULES, short="Be brief.")
    write_files(history.root, {"ferry/SKILL.md": skill(), "evals.json": EVALS})
    if "evals" in options:
        options = {"evals": history.root / "evals.json"}
    made = Mined(history, tmp_path / "exp", *treatments, **options)
    experiment = load(made.folder)
    assert (experiment.decision.metric, list(experiment.decision.guards), experiment.decision.pass_fail) == decision
    assert all("primary" not in each.layers for task in experiment.tasks for each in task.checks_of_kind("ran"))
    assert shell_in(made.folder, tmp_path).json("calibrate")["ok"]


def test_checks_cannot_decide_for_tasks_from_evals(tmp_path):
    history = shop(tmp_path / "shop", AGENTS=RULES)
    write_files(tmp_path, {"evals.json": EVALS})
    with pytest.raises(BadInput, match="--decide-on checks needs"):
        Mined(history, tmp_path / "exp", "AGENTS.md", decide_on="checks", evals=tmp_path / "evals.json")
    assert not (tmp_path / "exp").exists()


@pytest.mark.slow
def test_the_tests_decide_if_a_task_has_no_check(tmp_path):
    history = shop(tmp_path / "shop", AGENTS="Do not add tests.")
    made = Mined(history, tmp_path / "exp", "AGENTS.md")
    assert made.own == [{}] and "guards" not in made.keys["decision"] and "metric" not in made.keys["decision"]
    assert "There is no check for keep-apple" in made.notes


@pytest.mark.slow
def test_an_arm_that_does_nothing_loses_even_to_one_that_is_untidy_and_wrong(tmp_path, monkeypatch):
    commands = (ProjectCommand("lint", "! grep TODO stock.txt"), ProjectCommand("format", "! grep ' $' stock.txt"))

    def with_commands(*given, real=miner.find_recipes):
        return [replace(recipe, project_commands=commands) for recipe in real(*given)]

    monkeypatch.setattr(miner, "find_recipes", with_commands)
    made = Mined(shop(tmp_path / "shop", AGENTS="Be brief."), tmp_path / "exp", "AGENTS.md")
    lab = shell_in(made.folder, tmp_path)
    lab.experiment({"untidy": "echo TODO >> stock.txt", "lazy": "true"}, decision=made.keys["decision"])
    result = lab.run()
    assert scores(result, "untidy", "checks") == pytest.approx([1 / 3, 1 / 3])
    assert scores(result, "lazy", "checks") == [0, 0]
