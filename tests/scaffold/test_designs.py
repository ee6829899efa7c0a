"""The question that `init` writes, and its ablations, selections and comparisons of models."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from fairtrial.agents.registry import AGENTS
from fairtrial.config.load import load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.scaffold.compare.agent_and_judge import choose_judge
from fairtrial.scaffold.compare.arm_names import name_models, name_variants
from fairtrial.trees.blobs import BlobStore
from support.comparing import TRIGGERS, Made, evals_json, programs, shell_in, skill
from support.history import History
from support.lab import write_files

RULES = "# Shop\n\nWe sell tickets.\n\n## Ports\n\nUse 48213.\n\n## Style\n\nBe brief.\n\n## Tests\n\nRun them.\n"
MODELS = {"model": "claude-opus-5-5", "compare_model": "claude-haiku-5-5"}
EVALS = Path("evals.json")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drafts = {"drafts/short.md": "Be brief.\n", "drafts/strict.md": "Use 48213.\n"}
    write_files(tmp_path, drafts | {"AGENTS.md": RULES, "evals.json": evals_json(), "triggers.json": TRIGGERS})
    write_files(tmp_path, {"ferry/SKILL.md": skill(body=RULES), "ferry/evals/evals.json": evals_json()})
    return tmp_path


def load(made):
    return load_experiment(made.folder.resolve(), made.folder / "record", BlobStore(Path("blobs").resolve()))


def test_pass_or_fail_is_written_only_if_no_task_has_several_checks(here):
    assert Made("ferry").keys["decision"] == {"asks": "gain", "margin": 0.25, "pass_fail": True}
    evals = json.loads(evals_json())
    evals["evals"][3]["expectations"].append("The reply is polite")
    write_files(here, {"evals.json": json.dumps(evals)})
    assert Made("ferry", "several", evals=EVALS).keys["decision"] == {"asks": "gain", "margin": 0.25}
    assert "pass_fail" not in Made("AGENTS.md", "example").keys["decision"]


def test_each_other_question_in_the_comment_can_be_put_in_its_place():
    made = Made("ferry")
    file = made.folder / "experiment.toml"
    text = file.read_text()
    for other in ("no-loss", "difference"):
        assert f'#   "{other}": ' in text
        file.write_text(text.replace('asks = "gain"', f'asks = "{other}"'))
        assert load(made).decision.asks == other


@pytest.mark.parametrize(
    ("old", "new", "asks"), [(4000, 2000, "no-loss"), (4000, 2100, "gain"), (900, 100, "gain"), (2000, 4000, "gain")]
)
def test_a_much_shorter_version_is_asked_whether_it_loses_anything(old, new, asks, here):
    write_files(here, {"old.md": "x" * old, "AGENTS.md": "y" * new})
    made = Made("AGENTS.md", against="old.md")
    assert made.keys["decision"]["asks"] == asks
    assert ("as well with" in made.keys["question"]) == ("half as long" in made.notes) == (asks == "no-loss")


def test_a_shortened_skills_trigger_set_still_asks_for_a_gain(here):
    write_files(here, {"v1/SKILL.md": skill(description="Use always.", body="Long. " * 500)})
    write_files(here, {"ferry/evals/trigger-evals.json": TRIGGERS})
    made = Made("ferry", against="v1")
    triggers = tomllib.loads(made.files("triggers")["experiment.toml"])["decision"]
    assert (made.keys["decision"]["asks"], triggers["asks"], triggers["pass_fail"]) == ("no-loss", "gain", True)


def test_an_ablation_lists_the_sections_that_its_trials_will_get(here):
    write_files(here, {"AGENTS.md": RULES.replace("Be brief.", "@docs/style.md"), "docs/style.md": "Be very brief."})
    env = {"PATH": f"{programs(here, 'claude')}:{os.environ['PATH']}"}
    done = shell_in(here, here).cli("init", "exp", "--compare", "AGENTS.md", "--ablate", env=env)
    assert "AGENTS.md has 3 sections:\n   1. Ports (22 characters)\n   2. Style (" in done.stderr
    assert "what comes before the first (26 characters)" in done.stderr
    blobs = BlobStore(here / "blobs")
    experiment = load_experiment(here / "exp", here / "exp/record", blobs)
    assert [section.name for section in experiment.ablation.sections] == ["Ports", "Style", "Tests"]
    assert experiment.ablation.paths == ("CLAUDE.md",)
    assert "Be very brief." in experiment.ablation.read_parts(blobs)[1][1]
    assert os.listdir("exp/treatment") == ["AGENTS.md"]


@pytest.mark.parametrize("path", ["skills", "skills/ferry", "skills/ferry/SKILL.md"])
def test_an_ablated_skill_brings_its_evals_and_the_folder_that_it_shares(path, here):
    body = f"Follow ../_shared/style.md.\n\n{RULES}"
    write_files(here / "skills", {"ferry/SKILL.md": skill(body=body), "_shared/style.md": "Be brief."})
    write_files(here / "skills/ferry/evals", {"evals.json": evals_json(), "trigger-evals.json": TRIGGERS})
    made = Made(path, ablate=True)
    experiment = load(made)
    assert (experiment.ablation.skill, sorted(experiment.arms[0].skills)) == ("ferry", ["_shared", "ferry"])
    assert 2 * len(experiment.tasks) * experiment.design.repeats == 120
    assert made.keys["decision"] == {"margin": 0.3, "pass_fail": True}
    assert "The trigger set is left out" in made.notes and "exp/triggers" not in made.notes


def test_variants_get_their_own_names_and_files():
    made = Made(["AGENTS.md", "drafts/short.md", "drafts/strict.md"], evals=EVALS)
    assert list(made.keys["arms"]) == ["without", "agents", "short", "strict"]
    assert made.files(made.keys["arms"]["short"]["files"]) == {"CLAUDE.md": "Be brief.\n"}
    assert made.keys["design"] == {"control": "without", "select": "best", "selection_repeats": 2, "repeats": 6}
    assert "short (drafts/short.md)" in made.notes


def test_variants_are_tested_against_the_first_ones_old_version(here):
    history = History(here / "repo")
    history.commit("Start", {"AGENTS.md": RULES})
    write_files(here, {"repo/AGENTS.md": "Newer.\n", "evals.json": evals_json(40)})
    made = Made(["repo/AGENTS.md", "drafts/short.md"], against="main", evals=EVALS)
    assert made.files(made.keys["arms"]["old"]["files"]) == {"CLAUDE.md": RULES}
    assert load(made).design.scope == "these-tasks"  # the tasks that chose a variant cannot speak for others


def test_variants_may_be_of_different_kinds_and_share_the_evals_of_one():
    made = Made(["AGENTS.md", "ferry"])
    assert made.keys["arms"]["ferry"] == {"skills": "variants/ferry"}
    assert len(made.tasks) == 5 and "Every variant gets the tasks of ferry/evals" in made.notes


def test_the_best_description_is_chosen_by_a_trigger_set(here):
    write_files(here, {f"{name}/ferry/SKILL.md": skill(description=f"Use {name}.") for name in ("often", "rarely")})
    made = Made(["often/ferry", "rarely/ferry"], against="ferry", evals=Path("triggers.json"))
    assert (list(made.keys["arms"]), load(made).design.select) == (["old", "often", "rarely"], "best")


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("/a/AGENTS.md /b/AGENTS.md", "a b"),
        ("/p/AGENTS.md /p/AGENTS.short.md", "agents agents-short"),
        ("/p/v1/ferry/SKILL.md /p/v2/ferry/SKILL.md", "v1 v2"),
        ("/p/a/x.md /p/a/y.md /p/b/x.md", "a-x a-y b-x"),
        ("/p/old.md /p/new.md", "p-old p-new"),
        ("/p/短い.md /p/長い.md", "variant-1 variant-2"),
    ],
)
def test_a_variant_is_named_by_what_tells_its_path_from_the_others(paths, names):
    assert name_variants([Path(path) for path in paths.split()], ["old"]) == names.split()


def test_models_whose_names_would_be_alike_get_plain_ones():
    assert name_models("openai/gpt-6.1-sol", "qwen3:8b") == ("gpt-6-1-sol", "qwen3-8b")
    assert name_models("one/llama", "other/llama") == ("usual", "cheaper")


def test_a_cheaper_model_is_asked_whether_it_loses_anything():
    made = Made([], evals=EVALS, **MODELS)
    assert made.keys["arms"] == {model: {"model": model} for model in MODELS.values()}
    assert (made.keys["design"]["control"], made.keys["judge"]["model"]) == (MODELS["model"], "claude-sonnet-5-5")
    assert made.keys["decision"] == {"asks": "no-loss", "margin": 0.2, "pass_fail": True}
    assert "swap" not in made.notes
    swapped = Made([], "swapped", model=MODELS["compare_model"], compare_model=MODELS["model"])
    assert swapped.tasks == ["example"] and "swap --model and --compare-model" in swapped.notes


def test_two_makers_models_get_an_agent_that_reaches_both(here, monkeypatch):
    monkeypatch.setenv("PATH", programs(here, "claude", "codex", "opencode"))
    made = Made([], agent=None, model="anthropic/claude-opus-5-5", compare_model="openai/gpt-6-luna")
    assert made.keys["defaults"]["agent"] == "opencode"


@pytest.mark.parametrize(
    ("agent", "big", "small", "judge"),
    [
        ("claude-code", "sonnet", "haiku", "claude-opus-5-5"),
        ("claude-code", "opus", "claude-sonnet-4-6", "claude-haiku-5-5"),
        ("codex", "gpt-6.2-sol", "gpt-6.1-sol", "gpt-6-sol"),
        ("gemini", "pro", "flash", "pro"),
        ("codex", "qwen3:32b", "qwen3:8b", "qwen3:32b"),
    ],
)
def test_the_judge_is_neither_model_or_else_the_one_in_use(agent, big, small, judge):
    choice = choose_judge(AGENTS[agent], big, None, small)
    assert (choice.model, "may favour its own work" in choice.note) == (judge, judge == big)


TWO = ["drafts/short.md", "drafts/strict.md"]
REFUSED = {
    "fewer than two sections": ("drafts/short.md", {"ablate": True}),
    "Name one of their files": ("drafts", {"ablate": True}),
    "--compare names several. Keep one": (TWO, {"ablate": True}),
    "takes no --against": ("AGENTS.md", {"ablate": True, "against": "drafts/short.md"}),
    "takes no --sham": ("AGENTS.md", {"ablate": True, "sham": True}),
    "every trial of an ablation has": ("ferry", {"ablate": True, "evals": Path("triggers.json")}),
    "--sham stands in for one": (TWO, {"sham": True}),
    "AGENTS.md and copy.md give the agent the same": (["AGENTS.md", *TWO, "copy.md"], {}),
    "ferry and ferry/SKILL.md give": (["ferry", "ferry/SKILL.md"], {}),
    "leave out --compare copy.md": ([*TWO, "copy.md"], {"against": "AGENTS.md"}),
    "Name two of one kind": (["drafts/short.md", "ferry"], {"against": "AGENTS.md"}),
    "there is no nothing": (["AGENTS.md", "nothing"], {}),
    "Name the current version with --against": (["ferry", "v2"], {"evals": Path("triggers.json")}),
    "All versions have the same description": (["v2", "v3"], {"evals": Path("triggers.json"), "against": "ferry"}),
    "needs --model": ([], {"compare_model": "haiku"}),
    "must be a model's name": ([], {"model": "opus", "compare_model": " "}),
    "both name opus": ([], {"model": "opus", "compare_model": "opus"}),
    "changes one thing": ("ferry", MODELS),
    "--against is for the treatment": ([], MODELS | {"against": "main"}),
    "--ablate is for the treatment": ([], MODELS | {"ablate": True}),
    "--sham is for the treatment": ([], MODELS | {"sham": True}),
    "claude-code cannot take both": ([], MODELS | {"compare_model": "gpt-6-luna"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_contradictions_are_refused_and_nothing_is_written(message, here):
    write_files(here, {"copy.md": RULES.replace("\n", "\r\n").encode()})
    write_files(here, {"v2/SKILL.md": skill(body="Two."), "v3/SKILL.md": skill(body="Three.")})
    before, (treatments, options) = sorted(here.rglob("*")), REFUSED[message]
    with pytest.raises(BadInput) as refusal:
        Made(treatments, **options)
    assert message in str(refusal.value)
    assert sorted(here.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--ablate", "--ablate needs --compare"), ("--model a --compare-model b --template demo", "no --template")],
)
def test_the_new_flags_are_not_ignored(arguments, message, here):
    assert message in shell_in(here, here).cli("init", "exp", *arguments.split(), code=2).stderr
    assert not (here / "exp").exists()
