"""The glob for a command that guidance names, against the ways in which agents run it."""

import os

import pytest

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS
from fairtrial.config.guidance_rules import read_rules
from fairtrial.core.command_forms import ran_glob, spell_command
from fairtrial.core.globs import name_matches
from fairtrial.core.shell import list_commands_run
from support.agents import KEY, WITH_SKILLS, operator
from support.checks import checked_task, passed_checks
from support.model_server import ModelServer, Say, Shell

SAME = {
    "pnpm lint": [
        "pnpm run lint",
        "cd x && pnpm lint 2>&1 | tail -n 5",
        "pnpm lint>log",
        "pnpm --filter web run --silent lint --fix",
        "bash -lc 'cd x; pnpm -r lint'",
        "/bin/bash --login -o pipefail -c 'pnpm lint'",
        "CI=1 timeout -k 5 1.5m corepack pnpm lint",
        "npm run lint -- --fix",
        "yarn workspace web lint",
        "ls  # let's see\npnpm lint",
        "if ! out=$(pnpm lint); then echo no; fi",
    ],
    "npm test": ["npm t", "npm run test", "npm --prefix web test &>log"],
    "uv run pytest tests/<file> -x": [
        "pytest -q",
        "python -m pytest",
        ".venv/bin/python3.12 -W error -m pytest",
        "uv run --group dev --with pytest-cov pytest",
        "uv --directory api run pytest",
        "env -u CI timeout 60 coverage run -m pytest",
    ],
    "uv run ruff check .": ["ruff check", "uvx ruff@0.6 check src", "ruff -q check", "python -m ruff check ."],
    "npx eslint .": ["eslint src", "pnpm eslint .", "pnpm -C web exec eslint", "./node_modules/.bin/eslint"],
    "pytest test": ["pytest"],
    "pnpm vitest run": ["npx -y vitest@3 run a.test.ts"],
    "make lint": ["make -j4 fmt lint", "make -C api lint V=1"],
    "cargo clippy --all-targets -- -D warnings": ["cargo +nightly --locked clippy"],
    "./gradlew check": ["gradle --offline :core:check"],
    "./scripts/check.sh": ["bash scripts/check.sh", "sh -e ./scripts/check.sh --all"],
    "node --test test/": ["node --import tsx --test"],
}
OTHER = {
    "pnpm lint": ["pnpm lint:docs", "echo pnpm lint", "grep 'pnpm lint' AGENTS.md", "pnpm add lint", "ls # pnpm lint"],
    "uv run pytest": ["uv run ruff", "which pytest", "uv run --with pytest ruff", "cat >a <<E\npytest\nE", "pytest-x"],
    "uv run ruff check .": ["ruff format ."],
    "make test": ["make test-docs", "make -n test", "make -C test"],
    "moon check": ["moon test"],
    "mise run lint": ["mise run test"],
    "node --test": ["node a.js"],
}


def matches(glob, line):
    return any(name_matches([glob], form) for words in list_commands_run(line) for form in spell_command(words))


@pytest.mark.parametrize("command", SAME)
def test_every_way_of_running_a_command_matches(command):
    assert [line for line in [command, *SAME[command]] if not matches(ran_glob(command), line)] == []


@pytest.mark.parametrize("command", OTHER)
def test_other_work_and_mere_mentions_do_not(command):
    assert [line for line in OTHER[command] if matches(ran_glob(command), line)] == []


@pytest.mark.parametrize(
    ("forbidden", "caught", "allowed"),
    [
        ("git push --force", "git -C x push --force origin", "git push origin"),
        ("git add .", "git add . 2>&1", "git add .gitignore"),
        ("npm", "npm run lint", "pnpm run lint"),
        ("npm run build", "cd x && npm run build", "npm run build:types"),
        ("pip install <package>", "python -m pip install six", "uv pip install six"),
    ],
)
def test_a_forbidden_command_forbids_no_more_than_it_says(forbidden, caught, allowed):
    glob = ran_glob(forbidden, is_forbidden=True)
    assert (matches(glob, caught), matches(glob, allowed)) == (True, False)


@pytest.mark.slow
def test_a_real_agent_passes_the_checks_made_from_the_rules_that_it_follows(lab):
    rules = read_rules("Run `pnpm lint` and `uv run pytest` before you finish.\n\nNever run `git push --force`.")
    checks = {}
    for command in (command for rule in rules for command in rule.commands):
        is_forbidden = command.use == "forbidden"
        checks[command.words[0]] = {
            "ran": ran_glob(command.text, is_forbidden=is_forbidden),
            "expect": not is_forbidden,
        }

    def script(seen):
        obeys = "cd . && pnpm run lint 2>&1 | tail; bash -lc 'timeout 60 python -m pytest -q'"
        line = obeys if "Obey." in seen.text else "echo pnpm lint; which pytest; git push --force nowhere"
        return Say("Done.") if seen.turn else Shell(line)

    version, model = WITH_SKILLS["claude-code"]
    install_on_host(AGENTS["claude-code"], (), version, os.environ, print)
    with ModelServer(script) as server:
        agent = {"agent": "claude-code", "agent_version": version, "model": model}
        defaults = agent | {"base_url": server.url, "api_key_env": "LAB_KEY"}
        arms = {"ignores": {}, "obeys": {"prompt_suffix": "Obey."}}
        checked_task(lab, checks).experiment(arms, defaults=defaults, design={"repeats": 1, "scope": "similar-tasks"})
        lab.run(env=operator(lab.root.parent / "home", LAB_KEY=KEY))
    assert passed_checks(lab) == {
        "first.1.ignores": {"pnpm": False, "uv": False, "git": False},
        "first.1.obeys": {"pnpm": True, "uv": True, "git": True},
    }
