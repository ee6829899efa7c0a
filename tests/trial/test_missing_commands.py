"""The warning that a treatment names a command which a task's sandbox lacks."""

import os
import shutil

import pytest

from support.lab import FAIL, SOLVE, findings

PROGRAM = "#!/bin/sh\n"
INSTALL = "mkdir -p .venv/bin && printf '#!/bin/sh\\n' > .venv/bin/{0} && chmod +x .venv/bin/{0}"


def guided(lab, text, **arm):
    arms = {"plain": FAIL, "guided": {"command": SOLVE, "files": "guide", **arm}}
    return lab.write({"guide/AGENTS.md": text}).experiment(arms, design={"repeats": 1})


def warning_of(plan):
    return " ".join(each["message"] for each in plan["findings"] if each["code"] == "missing-command")


def test_plan_looks_through_wrappers_and_raises_no_false_alarm(lab):
    there = [
        "pnpm lint",
        "pnpm --filter web run typecheck",
        "uv run pytest -q",
        "uv run --with ferrymypy ferrymypy",
        "python -m pytest",
        "python -m ferry.check",
        "./scripts/check.sh",
        "timeout 60 ferrytool --all",
    ]
    absent = {
        "ferrylint --all": "the program `ferrylint`",
        "pnpm run spell": "a script `spell`",
        "uv run ferryruff check": "the program `ferryruff`",
        "pnpm exec ferrytsc": "the program `ferrytsc`",
        "python -m ferryblack .": "the Python module `ferryblack`",
        "bash scripts/gone.sh": "the file scripts/gone.sh",
    }
    text = "".join(f"- Always run `{command}`.\n" for command in [*there, *absent])
    text += "\nNever run `ferryban now`. Keep `ferry_name` in `ferry.toml`.\n\n## Releasing\n\nRun `ferryship it`.\n"
    tree = {"package.json": '{"scripts": {"lint": "x"}}', "web/package.json": '{"scripts": {"typecheck": "x"}}'}
    lab.quick_task().write({f"tasks/first/repo/{path}": text for path, text in {**tree, "ferry/check.py": ""}.items()})
    lab.write(dict.fromkeys(["tools/pnpm", "tools/uv", "tools/ferrytool", "guide/scripts/check.sh"], PROGRAM))
    warning = warning_of(guided(lab, text).json("plan"))
    assert warning.startswith("On every task, the AGENTS.md of the arm 'guided' names `ferrylint --all`, `pnpm run")
    lacks = warning.partition("lacks ")[2].partition(". An agent")[0].replace(" in package.json", "")
    assert lacks.replace(" and ", ", ").split(", ") == list(absent.values())
    assert "`setup`, its `programs` or an image" in warning


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("make", path="/usr/bin"), reason="needs make")
def test_a_target_and_a_subcommand_are_looked_for(lab):
    cargo = '#!/bin/sh\ncase $1 in --list) printf "    test  Run\\n    clippy\\n";; fmt) ;; *) exit 1;; esac\n'
    makefile = b"T = made\nfmt lint: ; true\n$(T): ; true\ncheck-%: ; true\n"
    lab.quick_task().write({"tasks/first/repo/Makefile": makefile, "tools/cargo": cargo})
    commands = ["make lint made check-a gone", "cargo test", "cargo fmt", "cargo clippy", "cargo nextest run"]
    warning = warning_of(guided(lab, "".join(f"Always run `{each}`.\n\n" for each in commands)).json("plan"))
    lacks = "a target `gone` in the Makefile, the subcommand `cargo clippy` and the subcommand `cargo nextest`."
    assert f"lacks {lacks}" in warning


@pytest.mark.slow
def test_the_warning_comes_before_the_trials_and_stays_and_plan_builds_nothing(lab):
    lab.quick_task("has", setup=f"{INSTALL.format('ferrylint')} # {lab.root}").quick_task("lacks")
    guided(lab, "Run `ferrylint .` before you finish.").change(limits={"rehearsal": True})
    plan = lab.json("plan")
    assert "not looked for on has, whose environment is not yet built" in plan["assumptions"][-1]
    said = lab.cli("run").stderr
    warning = findings(lab.json("report"))["missing-command"]
    assert warning == warning_of(plan)
    assert warning.startswith("On lacks, the AGENTS.md of the arm 'guided' names `ferrylint .`")
    assert said.index("Building the dependencies of has") < said.index(warning) < said.index("Rehearsing")
    lab.cli("verify")


@pytest.mark.slow
def test_what_an_arm_sets_up_is_there(lab):
    setup = "mkdir scripts && touch scripts/made.sh"
    guided(lab, "Always run `sh scripts/made.sh` and `ferrylint .`.", setup=setup)
    plan = lab.json("plan")
    assert not warning_of(plan) and "not looked for in guided, whose `setup`" in plan["assumptions"][-1]
    assert "lacks the program `ferrylint`. " in findings(lab.run())["missing-command"]
    # A change of limits is logged as an amendment, which keeps the warning.
    assert "missing-command" in findings(lab.change(limits={"jobs": 1}).run())


@pytest.mark.slow
def test_a_skill_an_ablated_file_and_a_removed_file_are_treatments(lab):
    skill = "---\ndescription: Tidies\n---\nUse:\n\n```sh\npython scripts/tidy.py\nferrypdf a.pdf\n```\n"
    lab.write({"tidy/SKILL.md": skill, "tidy/scripts/tidy.py": ""})
    lab.experiment({"plain": {"agent": "codex"}, "skilled": {"agent": "codex", "skills": ["tidy"]}})
    lab.write({"tasks/first/repo/AGENTS.md": "Always run `ferryown .`."})
    warning = warning_of(lab.json("plan"))
    assert "the skill tidy of the arm 'skilled' names `ferrypdf a.pdf`, but" in warning and "ferryown" not in warning

    lab.experiment({"without": {"agent": "codex", "remove": ["/AGENTS.md"]}, "with": {"agent": "codex"}})
    assert "the AGENTS.md of the arm 'with' names `ferryown .`" in warning_of(lab.json("plan"))

    lab.write({"AGENTS.md": "## Lint\n\nAlways run `ferrylint .`.\n\n## Style\n\nUse tabs.\n"})
    lab.experiment({}, defaults={"command": SOLVE}, ablation={"file": "AGENTS.md"})
    assert "On every task, AGENTS.md names `ferrylint .`" in warning_of(lab.json("plan"))


@pytest.mark.slow
def test_plan_works_where_no_sandbox_does(lab, tmp_path):
    plan = guided(lab, "Always run `ferrylint .`.").change(sandbox="docker").json("plan")
    assert not warning_of(plan) and "not looked for in a container" in plan["assumptions"][-1]
    (tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    plan = lab.change(sandbox="bubblewrap").json("plan", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert not warning_of(plan) and "which does not start here" in plan["assumptions"][-1]
