"""`init --from-repo`, on real git histories."""

import json
import os
import shutil
import tomllib

import pytest

from fairtrial.agents.registry import AGENTS
from fairtrial.config.differences import build_starting_trees
from fairtrial.config.load import load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.core.globs import matching_paths
from fairtrial.leakcheck.instructions import InstructionChecker
from fairtrial.leakcheck.treatment_leaks import find_treatment_leaks
from fairtrial.scaffold.compare.agent_and_judge import choose_agent
from fairtrial.scaffold.compare.experiment_file import ExperimentSettings, render_experiment_toml
from fairtrial.scaffold.compare.reading import TreatmentReader
from fairtrial.scaffold.compare.removal import find_paths_in_history, find_paths_to_remove
from fairtrial.scaffold.compare.sham import build_sham_files
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import read_commit_tree
from support.agents import KEY, installed, operator
from support.comparing import programs, shell_in
from support.history import History, python_project
from support.lab import findings, scores, write_files
from support.model_server import ModelServer, Say, Shell

OLD = "Keep every function short and plain.\nRun the whole suite before you finish.\n"
RULES = f"{OLD}Remember that `calc.triple(number)` multiplies by three.\n"
SKILL = (
    "---\nname: tidy\ndescription: Use this to tidy up any module.\n---\nSort the imports, and then the functions.\n"
)
SERVERS = {
    "mcpServers": {"oracle": {"url": "https://oracle.example/mcp", "headers": {"Authorization": "Bearer ${PASS}"}}}
}


@pytest.fixture
def blobs(tmp_path):
    return BlobStore(tmp_path / "blobs")


def read_treatment(path, blobs):
    return TreatmentReader(blobs, guidance_only=True).read(path)


def rendered_keys(treatment, removed=()):
    arms = {"without": None, "with": treatment}
    settings = ExperimentSettings(name="p", question="Does it?", arms=arms, defaults={}, repeats=5, removed=removed)
    return tomllib.loads(render_experiment_toml(settings))


def project(root):
    """Two tasks, whose trees hold an older AGENTS.md under a former name, and a link to it."""
    history = python_project(root, tasks=0)
    (root / "GEMINI.md").symlink_to("docs/robots.md")
    history.commit("Add notes", {"docs/robots.md": OLD})
    history.add_function("double", 2)
    history.add_function("triple", 3)
    history.commit("Move the notes", {"docs/robots.md": None, "GEMINI.md": None, "AGENTS.md": OLD})
    history.commit("Extend the notes", {"AGENTS.md": RULES})
    return history


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("from-repo")
    history, env = project(root / "repo"), {"PATH": f"{programs(root, 'claude')}:{os.environ['PATH']}"}
    shell = shell_in(history.root, root)

    def init(*more, **options):
        arguments = ("--from-repo", ".", "--compare", "AGENTS.md", "--agent", "claude-code", "--sham")
        return shell.cli("init", *arguments, *more, env=env, **options)

    return history, init, init()


def test_the_control_lacks_the_treatment_and_the_other_arms_have_it_where_it_is_read(made, blobs):
    history, _, done = made
    assert history.git("status", "--porcelain") == "?? fairtrial-experiment/"
    assert "CLAUDE.md" in done.stdout
    assert done.stderr.endswith("fairtrial run fairtrial-experiment\n")
    folder = history.root / "fairtrial-experiment"
    starts = build_starting_trees(load_experiment(folder, folder / "record", blobs), blobs)
    assert len(starts) == 2
    for arms in starts.values():
        without, real, sham = (dict(tree.load_tree(arms[name], blobs)) for name in ("without", "with", "sham"))
        assert sorted(without) == ["README.md", "calc.py", "tests/test_calc.py"]
        assert blobs.read(real.pop("CLAUDE.md").blob).decode() == RULES
        neutral = blobs.read(sham.pop("CLAUDE.md").blob).decode()
        assert len(neutral) == len(RULES) and "function" not in neutral
        assert real == sham == without


def test_init_names_the_tasks_whose_fixes_a_later_treatment_describes(made):
    (warning,) = [line for line in made[2].stderr.splitlines() if "(knows-the-fix)" in line]
    assert "was written on 2024-01-0" in warning
    assert "confirm the gain on tasks that are newer" in warning
    assert "add-triple" in warning and "add-double" not in warning


def test_a_warning_on_a_mined_instruction_stays_until_the_instruction_is_fixed(made, tmp_path):
    shutil.copytree(made[0].root, tmp_path / "repo", symlinks=True)
    lab = shell_in(tmp_path / "repo/fairtrial-experiment", tmp_path)
    lab.record = lab.root / "record"
    (instruction,) = lab.root.glob("tasks/*triple*/instruction.md")
    instruction.write_text("Add triple.\n")
    lab.experiment({"plain": "true", "other": "true; true"}, tasks=["tasks/*triple*"])
    assert "terse-instruction" in lab.cli("freeze").stderr
    assert "add-triple" in findings(lab.run("--trials=2", code=3))["terse-instruction"]
    instruction.write_text("Add `triple(number)` to calc.py, which returns its argument multiplied by three.\n")
    assert "terse-instruction" not in findings(lab.json("plan"))


def test_a_folder_of_skills_is_copied_with_its_links_and_shared_files_but_no_answers(tmp_path, blobs):
    files = {"store/neat/SKILL.md": SKILL, "store/neat/evals/evals.json": "[]", "skills/_shared/style.md": "Sort."}
    write_files(tmp_path, files | {"skills/ops/ship/SKILL.md": "Ship it."})
    (tmp_path / "skills/neat").symlink_to("../store/neat")
    treatment = read_treatment(tmp_path / "skills", blobs)
    assert sorted(treatment.files) == ["_shared/style.md", "ship/SKILL.md", "tidy/SKILL.md"]
    assert set(treatment.skills) == {"ship", "tidy"}
    assert find_paths_in_history(treatment, tmp_path) == {"skills/neat", "store/neat", "skills/ops/ship"}
    assert "evals/ of tidy is left out" in treatment.notes[0]


def test_the_same_command_resumes_and_never_overwrites_an_edit(made):
    history, init, _ = made
    file = history.root / "fairtrial-experiment/experiment.toml"
    text = file.read_text()
    init()
    file.write_text(text + "# mine\n")
    assert "is left as it is" in init(code=2).stderr
    assert file.read_text() == text + "# mine\n"


def test_the_checks_decide_and_resuming_keeps_the_question(made):
    history, init, _ = made
    file = history.root / "fairtrial-experiment/experiment.toml"
    text = file.read_text().removesuffix("# mine\n")
    assert tomllib.loads(text)["decision"] == {
        "metric": "checks",
        "asks": "gain",
        "margin": 0.3,  # its tasks have few checks
        "guards": {"primary": 0.35},
    }
    file.write_text(edited := text.replace("margin = 0.3 ", "margin = 0.4 "))
    init()
    assert file.read_text() == edited


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("--compare AGENTS.md --ablate", False),
        ("--compare AGENTS.md --compare short.md", False),
        ("--model opus --compare-model haiku", True),
    ],
)
def test_each_design_takes_mined_tasks_and_only_two_models_keep_their_instructions(flags, kept, tmp_path, blobs):
    history, env = project(tmp_path / "repo"), {"PATH": f"{programs(tmp_path, 'claude')}:{os.environ['PATH']}"}
    write_files(history.root, {"AGENTS.md": "- Sort the imports.\n- Run the tests.\n", "short.md": "Be brief.\n"})
    folder = tmp_path / "exp"
    shell_in(history.root, tmp_path).cli("init", folder, "--from-repo", ".", "--limit=1", *flags.split(), env=env)
    experiment = load_experiment(folder, folder / "record", blobs)
    assert (experiment.decision.metric, experiment.decision.pass_fail) == (
        ("primary", True) if kept else ("checks", False)
    )
    (arms,) = build_starting_trees(experiment, blobs).values()
    assert {"docs/robots.md" in tree.load_tree(start, blobs) for start in arms.values()} == {kept}


BEFORE = "def split_bill(total, guests):\n    return total // guests\n"
AFTER = """
    def split_bill(total, guests):
        if not guests:
            raise ValueError("there is nobody left to pay")
        return round_share(total / guests)

    def round_share(share):
        return int(share) + (share % 1 > 0)
    """
KNOWING = {
    "code": {"prompt_suffix": "Write `return int(share) + (share % 1 > 0)` where it fits."},
    "name": {"files": "notes"},
    "message": {"skills": "skill"},
    "prose": {"prompt_suffix": "Be brief.\n\nNote that split_bill rejects an empty table."},
}
INNOCENT = {
    "general": {"prompt_suffix": "Keep split_bill short. Run the tests, and share what you find."},
    "stand-in": {"command": "true", "prompt_suffix": "Add round_share."},
}


def knowing_lab(lab, arms):
    lab.quick_task().write(
        {
            "tasks/first/instruction.md": "Make split_bill reject an empty table, and round up.",
            "tasks/first/repo/bill.py": BEFORE,
            "tasks/first/references/careful/bill.py": AFTER,
            "notes/AGENTS.md": "Shares go through round_share.",
            "skill/SKILL.md": f"{SKILL}Say that there is nobody left to pay.",
        }
    )
    return lab.experiment(
        {"plain": {}, **arms}, defaults={"agent": "chat", "model": "m", "base_url": "http://127.0.0.1:9/v1"}
    )


def test_each_way_of_describing_a_fix_is_found_and_nothing_else(lab, blobs):
    knowing_lab(lab, KNOWING | INNOCENT)
    found = find_treatment_leaks(load_experiment(lab.root, lab.record, blobs), blobs)
    assert [finding.message.split()[2] for finding in found] == list(KNOWING)


def test_a_short_fix_is_found_when_it_is_quoted_whole(lab, blobs):
    texts = {
        "block": "For nobody:\n```python\n    if not guests:\n        return 0\n```",
        "diff": "+    if not guests:\n+        return 0",
        "inline": "Write `if not guests: return 0`.",
        "part": "Scripts return 0 when all is well.",
    }
    knowing_lab(lab, {name: {"prompt_suffix": text} for name, text in texts.items()})
    fixed = BEFORE.replace(":\n", ":\n    if not guests:\n        return 0\n")
    lab.write({"tasks/first/references/careful/bill.py": fixed})
    experiment = load_experiment(lab.root, lab.record, blobs)
    assert [found.message.split()[2] for found in find_treatment_leaks(experiment, blobs)] == list(texts)[:3]
    leaks = [InstructionChecker(experiment.tasks[0], blobs).find_leak(text) for text in texts.values()]
    assert leaks == ["if not guests:"] * 3 + [None]


def test_the_overlap_is_registered_and_stays_on_the_result(lab):
    with ModelServer(lambda seen: Say("Done.")) as server:
        knowing_lab(lab, {"told": KNOWING["name"]}).change(defaults={"base_url": f"{server.url}/v1"})
        assert "knows-the-fix" in findings(lab.json("plan"))
        result = lab.run()
    assert "first (AGENTS.md has: round_share)" in findings(result)["knows-the-fix"]


def removed(history, compare, commit, blobs, agent="codex"):
    treatment = read_treatment(history.root / compare, blobs)
    tree = read_commit_tree(history.root, commit, "", blobs)
    gone = find_paths_to_remove(treatment, AGENTS[agent], find_paths_in_history(treatment, history.root), tree, blobs)
    globs = rendered_keys(treatment, gone)["defaults"]["remove"]
    return sorted(tree.keys() - set(matching_paths(globs, tree)))


def test_copies_and_pointers_go_and_other_guidance_stays(tmp_path, blobs):
    history = History(tmp_path / "repo")
    (history.root / "AGENTS.override.md").symlink_to("README.md")
    kept = {"README.md": "A project to read about.", "web/AGENTS.md": "Styles live in one sheet."}
    copies = {"CLAUDE.md": "Other rules, read in its place.", "GEMINI.md": "See AGENTS.md", "docs/[x] *.md": OLD}
    old = history.commit(
        "Start", kept | copies | {"AGENTS.md": OLD, ".cursorrules": f"# Rules\n{OLD}", "docs/x y.md": "-"}
    )
    history.commit("Rewrite", {"AGENTS.md": "All new."})
    assert removed(history, "AGENTS.md", old, blobs) == sorted([*kept, "docs/x y.md"])


def test_an_imported_instruction_file_is_part_of_the_treatment(tmp_path, blobs):
    write_files(
        tmp_path,
        {
            "CLAUDE.md": b"\xef\xbb\xbf@AGENTS.md\r\nSee @README.md\r\n",
            "AGENTS.md": f"{OLD}@CLAUDE.md",
            "README.md": "-",
        },
    )
    treatment = read_treatment(tmp_path / "CLAUDE.md", blobs)
    assert blobs.read(treatment.files["CLAUDE.md"].blob).decode() == f"{OLD}\nSee @README.md\n"
    assert "names README.md, which is not copied" in treatment.notes[0]


def test_what_an_instruction_file_imports_goes_with_it_though_it_is_newer_than_the_tasks(tmp_path, blobs):
    history = python_project(tmp_path / "repo", tasks=0)
    history.commit("Note the style", {"docs/style.md": "An older style, which the control must not see."})
    history.add_function("double", 2)
    guidance = {"CLAUDE.md": "@docs/money.md\n@docs/style.md\n", "docs/money.md": "Cents.\n", "docs/style.md": OLD}
    history.commit("Add guidance", guidance)
    env = {"PATH": f"{programs(tmp_path, 'claude')}:{os.environ['PATH']}"}
    shell_in(tmp_path, tmp_path).cli("init", "exp", "--from-repo", "repo", "--compare", "CLAUDE.md", env=env)
    folder = tmp_path / "exp"
    (arms,) = build_starting_trees(load_experiment(folder, folder / "record", blobs), blobs).values()
    without, real = (tree.load_tree(arms[name], blobs) for name in ("without", "with"))
    assert sorted(without) == ["README.md", "calc.py", "tests/test_calc.py"]
    assert {path: blobs.read(real[path].blob).decode() for path in real.keys() - without.keys()} == guidance


def test_a_skill_goes_from_every_folder_and_its_sham_keeps_only_its_description(tmp_path, blobs):
    history = History(tmp_path / "repo")
    (history.root / ".claude/skills").mkdir(parents=True)
    (history.root / ".claude/skills/neat").symlink_to("../../.agents/skills/neat")
    other = {".agents/skills/deploy/SKILL.md": "Ship it."}
    old = history.commit("Start", other | {".agents/skills/neat/SKILL.md": SKILL, ".agents/skills/neat/run.sh": "x"})
    write_files(history.root, {"skills/mine/SKILL.md": SKILL, "skills/mine/more.md": "Sort twice."})
    assert removed(history, "skills", old, blobs) == list(other)
    treatment = read_treatment(history.root / "skills/mine/SKILL.md", blobs)
    ((path, entry),) = build_sham_files(treatment, blobs).items()
    text = blobs.read(entry.blob).decode()
    assert (path, len(text), "Sort" in text) == ("tidy/SKILL.md", len(SKILL), False)
    assert text.startswith(SKILL.partition("Sort")[0])


def test_an_mcp_configuration_goes_and_its_host_and_variable_are_passed_on(tmp_path, blobs):
    history = History(tmp_path / "repo")
    other = {".vscode/mcp.json": '{"servers": {"other": {}}}'}
    old = history.commit("Start", other | dict.fromkeys([".mcp.json", ".cursor/mcp.json"], json.dumps(SERVERS)))
    assert removed(history, ".mcp.json", old, blobs) == list(other)
    treatment = read_treatment(history.root / ".mcp.json", blobs)
    keys = rendered_keys(treatment)
    assert keys["defaults"]["network"] == ["oracle.example"]
    assert keys["arms"] == {"without": {}, "with": {"mcp": "treatment/mcp.json", "env": {"PASS": "${PASS}"}}}


@pytest.mark.parametrize(
    ("have", "model", "outcome"),
    [
        ("claude codex", None, "codex"),
        ("claude codex", "sonnet", "claude-code"),
        ("gemini opencode", None, "gemini"),
        ("opencode", None, "needs a model"),
        ("aider", None, "No installed agent can take AGENTS.md.*npm install -g @openai/codex"),
    ],
)
def test_the_agent_is_one_that_is_installed_and_can_take_the_treatment(
    have, model, outcome, tmp_path, blobs, monkeypatch
):
    write_files(tmp_path, {"AGENTS.md": OLD})
    monkeypatch.setenv("PATH", programs(tmp_path, *have.split()))
    fit = read_treatment(tmp_path / "AGENTS.md", blobs).rate_suitability
    if outcome in AGENTS:
        assert choose_agent(None, model, "AGENTS.md", fit).name == outcome
    else:
        with pytest.raises(BadInput, match=outcome):
            choose_agent(None, model, "AGENTS.md", fit)


REFUSED = {
    "--compare .mcp.json --sham": "no text stands in",
    "--compare secret.json": "would be published",
    "--compare empty.md": "is empty",
    "--compare calc.py": "of no known kind",
    "--compare tests": "holds no SKILL.md",
    "--compare README.md --agent aider": "aider cannot take README.md",
    "--compare README.md --compare=empty.md": "empty.md is empty",
    "--compare README.md --model a --model b": "--model is given 2 times",
    "": "needs --compare",
}


@pytest.mark.parametrize("arguments", REFUSED)
def test_bad_input_is_refused_before_anything_is_written(arguments, tmp_path):
    root, servers = python_project(tmp_path / "repo", tasks=0).root, json.dumps(SERVERS)
    write_files(
        root, {".mcp.json": servers, "secret.json": servers.replace("${PASS}", "made-up-value"), "empty.md": " "}
    )
    done = shell_in(root, tmp_path).cli("init", tmp_path / "out", "--from-repo", ".", *arguments.split(), code=2)
    assert REFUSED[arguments] in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("compare", ["AGENTS.md", "tidy"])
def test_two_commands_lead_to_a_real_agents_trials_whose_paths_name_no_task(compare, tmp_path):
    history = project(tmp_path / "repo")
    write_files(history.root, {"tidy/SKILL.md": SKILL})
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/claude").symlink_to(next(installed("claude-code").program.parent.glob("**/bin/claude.exe")))
    solve = Shell("pwd; env; cat /proc/self/mountinfo; echo 'triple = lambda n: 3 * n' >> calc.py")
    shell = shell_in(history.root, tmp_path)
    with ModelServer(lambda seen: Say("Done.") if seen.turn else solve) as server:
        env = operator(tmp_path / "home", ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=server.url)
        env["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
        shell.cli("init", "--from-repo", ".", "--compare", compare, "--sham", "--limit=1", "--model=sonnet", env=env)
        result = shell.run("fairtrial-experiment", "--trials=3", env=env, code=3)
    assert [scores(result, arm)[0] for arm in ("without", "with", "sham")] == [1, 1, 1]
    assert not {"undelivered", "contaminated"} & {flag for trial in result["trials"] for flag in trial["flags"]}
    assert not any("add-triple" in seen.text for seen in server.requests)
    given = "multiplies by three" if compare == "AGENTS.md" else "tidy up any module"
    assert {given in seen.text for seen in server.requests if "Callers need" in seen.text} == {True, False}
