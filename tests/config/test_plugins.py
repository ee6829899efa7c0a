"""What an arm's plugins and MCP files are taken to hold, and what is refused before any spend."""

import json
import os

import pytest

from fairtrial.config.differences import compare_arm_settings
from fairtrial.config.load import load_experiment
from fairtrial.config.plugins import load_plugin_contents
from fairtrial.core.errors import BadInput
from fairtrial.host.readiness import check_agents
from fairtrial.scaffold.follow_up import copy_experiment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_tree
from fairtrial.trial.audit.warnings import treatment_warnings
from support.agents import KEY, operator
from support.checks import checked_task
from support.plugins import MANIFEST, described, hooks, write_plugin

SERVER = {"command": "serve"}
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def blobs(tmp_path):
    return BlobStore(tmp_path / "blobs")


@pytest.fixture
def load(lab, blobs):
    def load(**arm):
        lab.experiment({"without": {}, "with": arm or {"plugins": "kit"}}, defaults={"agent": "claude-code"})
        return load_experiment(lab.root, lab.record, blobs)

    return load


@pytest.mark.parametrize(
    "data",
    [
        json.dumps({"tides": SERVER}).encode(),
        json.dumps({"$schema": "x", "tides": SERVER}).encode("utf-16"),
        BOM + json.dumps({"mcpServers": {"tides": SERVER}, "theme": "dark"}, indent="\t").encode(),
    ],
)
def test_an_mcp_file_may_be_flat(lab, load, data):
    lab.write({"mcp.json": data})
    assert load(mcp="mcp.json").arm("with").mcp == {"tides": SERVER}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"tides": SERVER, "winds": {"comand": "x"}}, 'mcp.json: winds needs a "command"'),
        ({"servers": {"tides": SERVER}}, "names no server"),
        ([SERVER], "names no server"),
    ],
)
def test_no_server_of_a_flat_file_is_dropped_in_silence(lab, load, document, expected):
    lab.write({"mcp.json": json.dumps(document)})
    with pytest.raises(BadInput, match=expected):
        load(mcp="mcp.json")


def test_the_parts_of_a_plugin_are_found_in_their_usual_places(lab, load, blobs):
    files = dict.fromkeys(["commands/sail.md", "commands/ops/dock.md", "lib/linked/SKILL.md"], described("x"))
    files |= {
        "skills/ferry/SKILL.md": described("ferry", "name: boat\n"),
        "agents/a.md": described("a", "name: pilot\n"),
    }
    write_plugin(lab, files | {".mcp.json": json.dumps({"db.2": SERVER}), "hooks/hooks.json": hooks(Stop="true")})
    (lab.root / "kit/skills/linked").symlink_to("../lib/linked")
    [plugin] = load().arm("with").plugins
    assert (plugin.skills, plugin.servers) == (("ferry", "boat", "linked", "ops:dock", "sail"), ("plugin_kit_db_2",))
    contents = load_plugin_contents(plugin, blobs)
    assert ([agent.names for agent in contents.agents], contents.hook_events) == ([("pilot",)], ("Stop",))


def test_a_manifest_adds_skills_and_servers_and_replaces_commands(lab, load):
    names = ["skills/ferry/SKILL.md", "skills/ops/tide/SKILL.md", "commands/unused.md", "more/sail.md"]
    files = dict.fromkeys(names, described("x")) | {".mcp.json": json.dumps({"a": SERVER})}
    write_plugin(lab, files, skills=["./skills/ops/"], commands="./more", mcpServers={"b": SERVER})
    [plugin] = load().arm("with").plugins
    assert (plugin.skills, plugin.servers) == (("tide", "ferry", "sail"), ("plugin_kit_a", "plugin_kit_b"))


def test_a_plugin_with_no_manifest_is_named_for_its_folder(lab, load):
    lab.write({"harbour/skills/ferry/SKILL.md": described("ferry")})
    assert [plugin.name for plugin in load(plugins="harbour/").arm("with").plugins] == ["harbour"]


def test_no_answers_are_installed(lab, load, blobs):
    answers = [
        "evals/a/prompt.md",
        "skills/ferry/evals/evals.json",
        "skills/ferry-workspace/grading.json",
        "qa/cases/a",
    ]
    kept = ["skills/ferry/SKILL.md", "skills/evals/SKILL.md", "qa/notes.md"]
    write_plugin(lab, dict.fromkeys(answers + kept, described("x")), experimental={"evals": "./qa/cases"})
    assert set(load_tree(load().arm("with").plugins[0].files, blobs)) == {MANIFEST, *kept}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({MANIFEST: '{"name": "kit",}'}, "plugin.json is not valid JSON"),
        ({MANIFEST: "[]"}, "must hold a JSON object"),
        ({MANIFEST: "{}"}, 'must give the plugin a "name"'),
        ({MANIFEST: '{"name": "../up"}'}, 'must give the plugin a "name"'),
        ({MANIFEST: '{"name": "kit"}'.encode("utf-16")}, "byte-order mark"),
        ({MANIFEST: '{"name": "kit", "skills": "../tasks"}'}, "has ../tasks under skills, which is not among"),
        ({"hooks/hooks.json": "{"}, "kit/hooks/hooks.json is not valid JSON"),
        ({"hooks/hooks.json": BOM + b"{}"}, "kit/hooks/hooks.json starts with a byte-order mark"),
        ({".mcp.json": '{"mcpServers": {"db": {}}}'}, 'kit/.mcp.json: mcpServers.db needs a "command"'),
    ],
)
def test_a_plugin_that_claude_code_could_not_load_is_refused(lab, load, files, expected):
    write_plugin(lab, files)
    with pytest.raises(BadInput, match=expected):
        load()


def test_a_marketplace_is_refused_with_the_plugins_that_it_holds(lab, load):
    write_plugin(lab, folder="market/plugins/kit")
    with pytest.raises(BadInput, match="Name a plugin's own folder, such as market/plugins/kit"):
        load(plugins="market")


def test_a_link_to_a_task_is_refused(lab, load):
    write_plugin(lab.quick_task())
    (lab.root / "kit/help").symlink_to("../tasks/first/references")
    with pytest.raises(BadInput, match="the link kit/help"):
        load()


def test_two_versions_differ_between_arms_and_cannot_share_one(lab, load, blobs):
    write_plugin(write_plugin(lab), folder="new", version="2")
    with pytest.raises(BadInput, match="two different plugins are named 'kit'"):
        load(plugins=["kit", "new"])
    lab.experiment({"old": {"plugins": "kit"}, "new": {"plugins": "new"}}, defaults={"agent": "claude-code"})
    assert list(compare_arm_settings(load_experiment(lab.root, lab.record, blobs), blobs)[0]) == ["plugin kit"]


def test_the_plugins_of_factors_add_up(lab, blobs):
    write_plugin(write_plugin(lab), folder="other", name="other")
    factors = {name: {f"no-{name}": {}, name: {"plugins": name}} for name in ("kit", "other")}
    lab.experiment({}, factors=factors, defaults={"agent": "claude-code"})
    arm = load_experiment(lab.root, lab.record, blobs).arm("kit+other")
    assert [plugin.name for plugin in arm.plugins] == ["kit", "other"]


@pytest.mark.parametrize(("runner", "name"), [({"agent": "codex"}, "codex"), ({"command": "true"}, "a command")])
def test_only_claude_code_takes_a_plugin(lab, load, runner, name):
    write_plugin(lab)
    with pytest.raises(BadInput, match=f"the arm with has plugins, which {name} cannot use"):
        check_agents(load(plugins="kit", **runner))


def test_a_secret_in_a_manifest_is_refused(lab, load, tmp_path):
    write_plugin(lab, mcpServers={"db": SERVER | {"env": {"DB_PASSWORD": "harbour-light"}}})
    load()
    refusal = lab.cli("freeze", code=2, env=operator(tmp_path / "home", ANTHROPIC_API_KEY=KEY)).stderr
    assert f"kit/{MANIFEST}, line 1" in refusal
    assert not any(b"harbour-light" in path.read_bytes() for path in lab.record.rglob("*") if path.is_file())


def test_a_follow_up_has_the_plugin_as_it_was_frozen(lab, load, blobs, tmp_path):
    write_plugin(lab, folder="../elsewhere/kit").write({"../elsewhere/start": "#!/bin/sh\n"})
    (tmp_path / "elsewhere/kit/start").symlink_to("../start")
    experiment = load(plugins="../elsewhere/kit")
    os.rename(tmp_path / "elsewhere", tmp_path / "gone")
    copy_experiment(experiment, lab.root, tmp_path / "next", {}, blobs)
    assert load_experiment(tmp_path / "next", tmp_path / "next/record", blobs).arms == experiment.arms


@pytest.mark.parametrize(
    "check",
    [
        {"skill": "ferry"},
        {"skill": "kit:ferry"},
        {"tool": "mcp__plugin_kit_db__*"},
        {"tool": "*db*"},
        {"tool": "*kit*"},
    ],
)
def test_a_check_that_only_the_plugin_could_pass_is_in_no_score(lab, load, check):
    write_plugin(checked_task(lab, {"used": check, "said": {"reply": "x"}}), mcpServers={"db": SERVER})
    assert [check.layers for check in load().tasks[0].checks] == [(), ("primary",)]


def test_skills_that_the_model_will_not_see_are_named(lab, load, blobs):
    write_plugin(lab)
    assert not list(treatment_warnings(load(), blobs))
    write_plugin(lab, {"skills/ops/tide/SKILL.md": described("tide"), "commands/sail.md": described("long " * 400)})
    warnings = {found.code: found.message for found in treatment_warnings(load(), blobs)}
    assert "skills/ops/tide" in warnings["broken-skill"]
    assert "by name only" in warnings["long-skill-list"]
