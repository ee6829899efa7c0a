"""`init --compare` with no repository: what it writes, and what it refuses."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from fairtrial.agents.registry import AGENTS
from fairtrial.config.price_library import look_up_prices
from fairtrial.core.errors import BadInput
from fairtrial.scaffold.compare import writing
from fairtrial.scaffold.compare.agent_and_judge import JUDGE_MODELS, TESTED_VERSIONS, choose_agent, choose_judge
from support.agents import VERSIONS, WITH_SKILLS
from support.comparing import TRIGGERS, Made, evals_json, programs, read_files, shell_in, skill
from support.history import History
from support.lab import findings, write_files

FERRY = {"ferry/SKILL.md": skill(), "ferry/evals/evals.json": evals_json()}
PLUGIN = {
    "kit/.claude-plugin/plugin.json": '{"name": "kit"}',
    "kit/skills/ferry/SKILL.md": skill(),
    "kit/skills/ferry/evals/evals.json": evals_json(),
}
HOOKS = {"kit/hooks/hooks.json": '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}'}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_skill_and_its_evals_give_a_plan_in_which_every_verdict_is_possible(here):
    write_files(here, FERRY)
    shell, env = shell_in(here, here), {"PATH": f"{programs(here, 'claude')}:{os.environ['PATH']}"}
    seat = ("--base-url", "http://127.0.0.1:9", "--api-key-env", "MY_KEY")
    done = shell.cli("init", "exp", "--compare", "ferry", "--model", "sonnet", "--jobs", 3, *seat, env=env)
    assert done.stderr.endswith("Read the 5 tasks in its tasks/, then: fairtrial run exp\n")
    keys = tomllib.loads((here / "exp/experiment.toml").read_text())
    assert keys["defaults"] == {"agent": "claude-code", "model": "sonnet", "base_url": seat[1], "api_key_env": "MY_KEY"}
    assert (keys["limits"]["jobs"], keys["judge"]["model"]) == (3, "claude-opus-5-5")
    assert read_files(here / "exp/treatment") == {"ferry/SKILL.md": skill()}
    plan = shell.json("plan", "exp")
    assert (plan["cap"]["trials"], sorted(plan["reachable"])) == (60, ["better", "no-gain"])
    assert not findings(plan)


@pytest.mark.parametrize(
    ("cases", "repeats", "margin"),
    [(1, 30, 0.25), (4, 8, 0.25), (20, 2, 0.2), (40, 1, 0.2), (80, 1, 0.15), (150, 1, 0.1)],
)
def test_the_repeats_and_the_margin_suit_the_number_of_tasks(cases, repeats, margin, here):
    write_files(here, FERRY | {"ferry/evals/evals.json": evals_json(cases)})
    keys = Made("ferry").keys
    assert (keys["design"]["repeats"], keys["decision"]["margin"]) == (repeats, margin)


def test_with_no_evals_there_is_one_example_and_the_next_step(here):
    write_files(here, {"ferry/SKILL.md": skill(), "evals/evals.json": evals_json()})
    made = Made("ferry/SKILL.md")
    assert made.tasks == ["example"]
    assert "again with --evals evals " in made.notes
    assert "Rewrite its instruction.md and task.toml" in made.next_step


def test_a_folder_of_skills_in_categories_brings_the_evals_of_each(here):
    write_files(here / "skills/sea", FERRY)
    evals = evals_json(2).replace("ferry", "train")
    write_files(here / "skills", {"land/train/SKILL.md": skill("train"), "land/train/evals/evals.json": evals})
    made = Made("skills")
    assert sorted(made.files()) == ["ferry/SKILL.md", "train/SKILL.md"]
    assert len(made.tasks) == 7


def test_named_evals_replace_the_skills_own_and_stay_out_of_the_arms(here):
    write_files(here, FERRY | {"ferry/tests/cases.json": evals_json(2)})
    made = Made("ferry", evals=Path("ferry/tests/cases.json"))
    assert len(made.tasks) == 2
    assert list(made.files()) == ["ferry/SKILL.md"]


@pytest.mark.parametrize("path", ["evals.json", "tests/evals.json"])
def test_evals_that_a_skill_keeps_elsewhere_are_used_and_stay_out_of_the_arms(path, here):
    write_files(here / "ferry", {"SKILL.md": skill(), path: evals_json(2)})
    made = Made("ferry")
    assert (len(made.tasks), list(made.files())) == (2, ["ferry/SKILL.md"])


def test_an_authors_test_runs_and_env_file_stay_out_of_the_arms(here):
    private = {"ferry/ferry-workspace/iteration-1/grading.json": "{}", "ferry/.env": "PASS=made-up"}
    write_files(here, FERRY | private | {"ferry/.env.example": "PASS="})
    made = Made("ferry")
    assert sorted(made.files()) == ["ferry/.env.example", "ferry/SKILL.md"]
    assert "may hold secrets: ferry/.env." in made.notes


def test_a_folder_that_a_skill_shares_goes_with_it(here):
    body = "Follow ../_shared/style.md, and not ../notes/diary.md.\n"
    write_files(here, {"ferry/SKILL.md": skill(body=body), "_shared/style.md": "Be brief.", "notes/diary.md": "-"})
    assert sorted(Made("ferry").files()) == ["_shared/style.md", "ferry/SKILL.md"]


@pytest.mark.parametrize("name", ["ferry", "kit", "sea"])
def test_an_experiment_inside_the_treatment_is_in_no_later_copy_of_it(name, here, monkeypatch):
    write_files(here, FERRY | PLUGIN | {f"sea/{path}": text for path, text in FERRY.items()})
    monkeypatch.chdir(name)
    first, second = Made(".", "exp"), Made(".", "again")
    assert (second.files(), second.tasks) == (first.files(), first.tasks)
    assert "The reply gives" not in str(second.files())


def test_a_plugin_is_taken_whole_with_its_servers_hosts_and_variables(here):
    servers = {"tides": {"type": "http", "url": "https://tides.example/mcp", "headers": {"X-Pass": "${PASS}"}}}
    servers["local"] = {"command": "${CLAUDE_PLUGIN_ROOT}/serve"}
    write_files(here, PLUGIN | HOOKS | {"kit/.mcp.json": json.dumps(servers)})
    made = Made("kit")
    assert made.keys["arms"]["with"] == {"plugins": ["treatment/kit"], "env": {"PASS": "${PASS}"}}
    assert made.keys["defaults"]["network"] == ["tides.example"]
    assert sorted(made.files()) == sorted({*PLUGIN, *HOOKS, "kit/.mcp.json"} - {"kit/skills/ferry/evals/evals.json"})
    assert len(made.tasks) == 5


def test_another_agent_takes_a_plugin_only_if_skills_are_all_that_it_has(here):
    write_files(here, PLUGIN)
    made = Made("kit", agent="codex")
    assert (made.keys["arms"]["with"], list(made.files())) == ({"skills": "treatment"}, ["ferry/SKILL.md"])
    write_files(here, HOOKS)
    with pytest.raises(BadInput, match=r"codex cannot take the plugin kit.*To test only its skills"):
        Made("kit", "other", agent="codex")


@pytest.mark.parametrize(
    ("have", "agent", "key"),
    [("", "claude-code", "plugins"), ("codex", "codex", "skills"), ("codex claude", "claude-code", "plugins")],
)
def test_the_users_own_agent_is_preferred_to_one_that_must_be_installed(have, agent, key, here, monkeypatch):
    write_files(here, PLUGIN)
    monkeypatch.setenv("PATH", programs(here, *have.split()))
    keys = Made("kit", agent=None).keys
    assert (keys["defaults"]["agent"], list(keys["arms"]["with"])) == (agent, [key])
    assert ("agent_version" in keys["defaults"]) == (not have)


def test_a_flat_mcp_file_is_a_treatment(here):
    servers = {"tides": {"command": "tide-server", "args": []}}
    write_files(here, {".mcp.json": json.dumps(servers)})
    made = Made(".mcp.json")
    assert json.loads(made.files()["mcp.json"]) == {"mcpServers": servers}
    assert made.keys["arms"]["with"] == {"mcp": "treatment/mcp.json"}


@pytest.mark.parametrize("against", ["main", "HEAD~0", "old/ferry"])
def test_the_old_version_comes_from_git_or_a_path_without_its_evals(against, here):
    history = History(here / "repo")
    history.commit("Start", FERRY)
    write_files(here / "old", FERRY)
    write_files(history.root, {"ferry/SKILL.md": skill(body="Newer.\n")})
    made = Made("repo/ferry", against=against)
    assert made.keys["design"]["control"] == "old"
    assert made.keys["arms"] == {"old": {"skills": "treatment-old"}, "new": {"skills": "treatment"}}
    assert made.files("treatment-old") == {"ferry/SKILL.md": skill()}
    assert made.files() == {"ferry/SKILL.md": skill(body="Newer.\n")}
    assert history.git("status", "--porcelain") == "M ferry/SKILL.md"


def test_a_skill_that_is_its_own_repository_has_an_old_version_too(here, monkeypatch):
    history = History(here / "repo")
    history.commit("Start", {"SKILL.md": skill(), "evals/evals.json": evals_json()})
    history.commit("Shorten", {"SKILL.md": skill(body="Newer.\n")})
    monkeypatch.chdir("repo")
    made = Made(".", ".", against="HEAD~1")
    assert made.folder == Path("fairtrial-experiment")
    assert made.files("treatment-old") == {"ferry/SKILL.md": skill()}


@pytest.mark.parametrize(
    ("old", "arms", "note"),
    [
        (None, ["with"], ""),
        (skill(description="Use always."), ["old", "new"], ""),
        (skill(body="Another body."), ["new"], "Both versions have the same description"),
        (skill("boat"), ["new"], "The old version has no skill named ferry"),
    ],
    ids=["alone", "description", "body", "name"],
)
def test_a_trigger_set_has_two_arms_only_if_they_could_differ(old, arms, note, here):
    write_files(here, {"ferry/SKILL.md": skill(), "ferry/evals/trigger-evals.json": TRIGGERS, "v1/SKILL.md": old or ""})
    made = Made("ferry", against=old and "v1")
    assert (list(made.keys["arms"]), len(made.tasks)) == (arms, 2)
    assert "judge" not in made.keys and note in made.notes


def test_a_trigger_set_beside_other_evals_is_an_experiment_of_its_own(here):
    write_files(here, FERRY | {"ferry/evals/trigger-evals.json": TRIGGERS})
    made = Made("ferry")
    assert len(made.tasks) == 5 and "fairtrial run exp/triggers" in made.notes
    assert list(tomllib.loads(made.files("triggers")["experiment.toml"])["arms"]) == ["with"]
    assert len(list(here.glob("exp/triggers/tasks/*"))) == 2
    assert "not its description" in Made("ferry", "other", agent="codex").notes


@pytest.mark.parametrize(
    ("agent", "model", "base_url", "judge"),
    [
        ("claude-code", None, None, "claude-sonnet-5-5"),
        ("claude-code", "sonnet[1m]", None, "claude-opus-5-5"),
        ("claude-code", "claude-sonnet-4-6", None, "claude-opus-5-5"),
        ("claude-code", "opus", None, "claude-sonnet-5-5"),
        ("codex", "gpt-6.1-sol", None, "gpt-6.2-sol"),
        ("codex", "gpt-5.5", "http://127.0.0.1:9/v1", "gpt-6.1-sol"),
        ("gemini", "pro", None, "gemini-3.5-flash"),
        ("opencode", "anthropic/claude-haiku-5-5", None, "anthropic/claude-sonnet-5-5"),
        ("codex", "qwen3", "http://127.0.0.1:9/v1", None),
        ("claude-code", None, "http://127.0.0.1:9", None),
    ],
)
def test_the_judge_is_another_model_that_the_same_login_reaches(agent, model, base_url, judge):
    choice = choose_judge(AGENTS[agent], model, base_url)
    assert choice.model == judge
    assert (judge or "the arms' own model") in choice.note


def test_the_judges_have_prices_and_the_agents_releases_are_those_that_the_tests_run():
    for model in (model for judges in JUDGE_MODELS.values() for model in judges):
        assert model in {price.model for price in look_up_prices([model], [])}
    assert VERSIONS | {name: version for name, (version, _) in WITH_SKILLS.items()} == TESTED_VERSIONS


@pytest.mark.parametrize(("url", "agent"), [("http://127.0.0.1:9/v1", "codex"), ("http://127.0.0.1:9", "claude-code")])
def test_the_address_of_a_local_model_suggests_the_agent(url, agent, here, monkeypatch):
    monkeypatch.setenv("PATH", programs(here, "claude", "codex", "gemini"))
    assert choose_agent(None, "qwen3", "it", lambda each: bool(each.skills_folder), base_url=url).name == agent


REFUSED = {
    "there is no nothing": {"treatment": "nothing"},
    "--evals: there is no": {"evals": Path("nothing.json")},
    "broken.json": {"evals": Path("broken.json")},
    "neither a path nor a revision": {"against": "--output=x"},
    "has no ferry at HEAD~1": {"against": "HEAD~1"},
    "nothing to compare": {"against": "main"},
    "give the agent the same files": {"against": "crlf"},
    "SKILL.md is empty": {"treatment": "blank"},
    "Name two of one kind": {"against": "repo/README.md"},
    "--against is empty": {"against": ""},
    "base_url holds a login": {"base_url": "http://me:word@127.0.0.1:9"},
    "not the key": {"api_key_env": "made-up-key"},
    "cannot take the skill ferry": {"agent": "aider"},
    "already holds treatment": {"folder": "used"},
    "is a file": {"folder": "broken.json"},
    "names no server": {"treatment": "repo/ferry/evals/evals.json"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_and_changes_nothing(message, here):
    history = History(here / "repo")
    history.commit("Start", {"README.md": "Skills."})
    history.commit("Add a skill", FERRY)
    write_files(here, {"broken.json": '{"evals": [', "used/treatment/mine.txt": "Mine.", "blank/SKILL.md": ""})
    write_files(here, {"crlf/SKILL.md": skill().replace("\n", "\r\n").encode()})
    before = sorted(here.rglob("*"))
    with pytest.raises(BadInput) as refusal:
        Made(**{"treatment": "repo/ferry"} | REFUSED[message])
    assert message in str(refusal.value)
    assert sorted(here.rglob("*")) == before


@pytest.mark.parametrize(
    "failure", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=["full", "interrupt"]
)
def test_a_failure_at_the_last_file_leaves_nothing_behind(failure, here, monkeypatch):
    def fail(*_):
        raise failure

    write_files(here, FERRY)
    monkeypatch.setattr(writing, "write_atomically", fail)
    with pytest.raises(type(failure)):
        Made("ferry", "deep/exp")
    assert os.listdir() == ["ferry"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--evals x", "needs --compare"),
        ("--compare x --limit 2", "needs --from-repo"),
        ("--compare x --from y", "no --t"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(arguments, message, here):
    assert message in shell_in(here, here).cli("init", "exp", *arguments.split(), code=2).stderr
