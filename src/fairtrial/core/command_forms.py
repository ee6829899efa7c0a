"""Gives the forms under which a command that an agent ran is recorded, and the glob that finds a command among them.

A script or target of npm, pnpm, Yarn, Bun, make, just, Task, Maven, Gradle, `mise run` or `deno task` is also recorded
as `run NAME`.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from fairtrial.core.globs import escape_wildcards
from fairtrial.core.shell import drop_redirections, list_commands_run, program_name, skip_to_subcommand, split_commands
from fairtrial.core.text import split_words

NODE_MANAGERS = frozenset({"npm", "pnpm", "yarn", "bun"})
# Tools that a Node project installs. `pnpm eslint` starts the tool, where `pnpm lint` starts a script.
NODE_TOOLS = split_words("""
    ava biome c8 cypress dprint esbuild eslint jest knip lerna markdownlint mocha next nx nyc oxfmt oxlint playwright
    prettier prisma rollup stylelint svelte-check ts-node tsc tsgo tsup tsx turbo vite vitest vue-tsc webpack xo
""")
_MANAGERS_OWN_COMMANDS = split_words("""
    add approve-builds audit bin cache ci config create dedupe deploy dlx doctor env exec explain fetch global help i
    import info init install licenses link list ll login ls node outdated pack patch patch-commit plugin pm prune
    publish rebuild remove rm root self-update set setup store un uninstall unlink up update upgrade version view
    whoami why workspaces x
""")
# Each program that takes several targets, with its options that take a value.
_TARGET_RUNNERS = {
    "make": {"-C", "--directory", "-f", "--file", "-I", "-o", "-W"},
    "just": {"-f", "--justfile", "-d", "--working-directory"},
    "task": {"-d", "--dir", "-t", "--taskfile"},
    "mvn": {"-f", "--file", "-pl", "--projects", "-P", "-s", "-T", "-D"},
    "gradle": {"-x", "--exclude-task", "-p", "--project-dir", "--tests", "--console"},
}
_SAME_PROGRAM = {"mvnw": "mvn", "gradlew": "gradle", "gmake": "make", "py.test": "pytest", "pip3": "pip"}
_WITH_SUBCOMMANDS = split_words("""
    biome bundle cargo composer deno docker dotnet dprint flutter dart gh git go hatch mix pdm pip playwright poetry
    pre-commit prisma ruff swift turbo uv zig bazel manage.py rails rake terraform
""").union(NODE_MANAGERS)
# After any other program, one of these words is taken for a subcommand, unless it may be a folder.
_USUAL_SUBCOMMANDS = split_words("analyze build check fix fmt format generate lint test typecheck validate verify vet")
_TAKE_FOLDERS = split_words("black flake8 isort mypy pylint pyright pytest")
_NAME = re.compile(r"[A-Za-z_:][\w:./-]*")
_PLACEHOLDER = re.compile(r"[<\[{$]|\.\.\.$|…|path/to")


def spell_as_given(words: Sequence[str]) -> list[str]:
    """Return a simple command as it was given, with its program's folder left off, and as its program alone."""
    return [" ".join(words), " ".join([program_name(words), *words[1:]]), program_name(words)]


def spell_command(words: Sequence[str]) -> list[str]:
    """Return the forms of a simple command that a `ran` glob is matched against.

    Beside those of `spell_as_given`, it is there without its redirections and the options before its subcommand. One
    that runs a script or a target of the project is also `run NAME`, whichever program ran it.
    """
    forms = spell_as_given(words)
    words = drop_redirections(words)
    if not words:
        return forms
    program = _usual_name(words)
    forms += [" ".join([program, *words[1:]]), program]
    if program in _WITH_SUBCOMMANDS:
        forms.append(" ".join([program, *skip_to_subcommand(words)]))
    if tool := node_tool_command(words):
        forms += spell_command(tool)
    return list(dict.fromkeys([*forms, *(f"run {name}" for name in list_scripts_run(words))]))


def ran_glob(command: str, *, is_forbidden: bool = False) -> str:
    """Return the glob for a `ran` check of a simple command, which matches however an agent starts the same work.

    Wrappers, options and paths are left out: `uv run ruff check .` gives `ruff check*`, and `pnpm lint` gives
    `run lint`. A forbidden command keeps all its words, since `git push --force` does not forbid `git push`.
    """
    if is_forbidden:
        return _literal_glob(next(iter(split_commands(command)), []))
    commands = [words for words in map(drop_redirections, list_commands_run(command)) if words]
    if not commands:
        return escape_wildcards(command)
    if any(words[0] == "node" and "--test" in words for words in commands):
        return "node *--test*"
    words = node_tool_command(commands[-1]) or commands[-1]
    if scripts := list_scripts_run(words):
        return f"run {scripts[-1]}"
    program = escape_wildcards(_usual_name(words))
    subcommand = skip_to_subcommand(words)[:1] if program in _WITH_SUBCOMMANDS else []
    if program not in NODE_TOOLS | _TAKE_FOLDERS and _USUAL_SUBCOMMANDS.intersection(words[1:2]):
        subcommand = words[1:2]
    return f"{program} {subcommand[0]}*" if subcommand and _NAME.fullmatch(subcommand[0]) else program


def list_scripts_run(words: Sequence[str]) -> list[str]:
    """Return the project's scripts or targets that a command names: `lint` of `pnpm run lint`, or of `make -s lint`."""
    program = _usual_name(words)
    if program in _TARGET_RUNNERS:
        if program == "make" and {"-n", "--dry-run", "--just-print"}.intersection(words):
            return []
        pairs = pairwise(words)
        names = [word for before, word in pairs if before not in _TARGET_RUNNERS[program] and _NAME.fullmatch(word)]
        if program == "gradle":  # a task may have its project before it
            return [name.rpartition(":")[2] for name in names]
        return names[:1] if program == "just" else names  # what follows a recipe is its arguments
    rest = list(words[2:]) if (program, *words[1:2]) in (("mise", "run"), ("deno", "task")) else _skip_to_script(words)
    return rest[:1] if rest and rest[0] not in NODE_TOOLS and _NAME.fullmatch(rest[0]) else []


def node_tool_command(words: Sequence[str]) -> list[str]:
    """Return the command of a tool that a package manager starts by name, as `pnpm vitest run` does, or else []."""
    rest = _skip_to_script(words)
    return rest if rest and rest[0] in NODE_TOOLS else []


def _skip_to_script(words: Sequence[str]) -> list[str]:
    """Return a package manager's command from the name of its script on, or [] if it is any other command."""
    manager = program_name(words)
    rest = skip_to_subcommand(words) if manager in NODE_MANAGERS else []
    if rest[:1] == ["workspace"]:
        rest = rest[2:]
    if not rest or rest[0] in _MANAGERS_OWN_COMMANDS:
        return []
    if rest[0] in ("run", "run-script"):
        return skip_to_subcommand([manager, *rest[1:]])
    if manager in ("npm", "pnpm") and rest[0] in ("t", "tst"):
        return ["test", *rest[1:]]
    return rest if manager != "npm" or rest[0] in ("test", "start", "stop", "restart") else []


def _usual_name(words: Sequence[str]) -> str:
    """Return a program's name less any version, as in `eslint@9`, and as it is known apart from a wrapper script."""
    name = program_name(words)
    name = name.partition("@")[0] or name
    return _SAME_PROGRAM.get(name, name)


def _literal_glob(words: Sequence[str]) -> str:
    if len(words) < 2:
        return escape_wildcards(program_name(words)) if words else ""
    parts = ["*" if _PLACEHOLDER.search(word) else escape_wildcards(word) for word in words[1:]]
    glob = " ".join([escape_wildcards(program_name(words)), *parts])
    # `git add .` must not match `git add .gitignore`, nor `pnpm test` match `pnpm test:unit`.
    is_whole = parts[-1] in ("*", ".") or bool(list_scripts_run(words))
    return glob if is_whole else f"{glob}*"
