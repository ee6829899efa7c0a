"""Works out what a command needs of a sandbox, and gives a shell test for each need.

A false alarm is worse than a miss, so a test passes wherever the need could be met.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from shlex import join, quote
from typing import NamedTuple

from fairtrial.config.guidance_commands import GuidanceCommand
from fairtrial.core.command_forms import list_scripts_run, node_tool_command
from fairtrial.core.shell import KEYWORDS, is_assignment, program_name, skip_to_subcommand, unwrap_command

_MAKEFILES = ("Makefile", "makefile", ".mk")
MANIFEST_SUFFIXES = ("package.json", *_MAKEFILES, "justfile", "Justfile", ".cargo/config.toml", "rust-toolchain.toml")
_MAX_MANIFESTS = 500
_PLAIN_NAME = re.compile(r"\w[\w:.+-]*")
_SCRIPT_FILE = re.compile(r"(?:[\w.-]+/)+(?:[\w-]+\.(?:sh|py|[mc]?js|ts|rb)|gradlew|mvnw)|\.venv/bin/[\w-]+")
_NOT_IN_A_TREE = re.compile(r"(?:^|/)(?:dist|build|out|target|path/to|\.\.)/|\b(?:your|my|example|foo)", re.IGNORECASE)
_PYTHON = re.compile(r"python[\d.]*")
_NODE_RUNNERS = ("npx", "bunx", "npm", "pnpm", "yarn", "bun", "pnpx")
# These have environments or scripts of their own, so what they start need not be on PATH.
_OPAQUE_WRAPPERS = ("pdm", "hatch", "pipenv", "conda", "bundle", "pipx", "sudo", "corepack", "coverage", "mise")
_OPAQUE_OPTIONS = ("--with", "--from", "--package", "--project", "--directory", "--script", "PATH=", "PYTHONPATH=")
_HAS_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


class Need(NamedTuple):
    """One thing that a command needs."""

    name: str  # for a message, such as "the program `pnpm`"
    test: str  # a line of POSIX shell that succeeds if it is there
    is_installed: bool = True  # False for what belongs in the tree, such as a script of package.json


def list_needs(command: GuidanceCommand, paths: Collection[str], *, has_network: bool) -> Iterator[Need]:
    """Yield what a command needs, through its wrappers. `paths` are the files of the tree and of the arm's skills."""
    wrapper: Sequence[str] = ()
    for words in unwrap_command(command.words):
        if is_assignment(words[0]) or words[0] in KEYWORDS:
            if words[0].startswith(_OPAQUE_OPTIONS):
                return
            continue
        outer = program_name(wrapper) if wrapper else ""
        options = wrapper[: len(wrapper) - len(words)]
        may_download = has_network and (outer in ("npx", "bunx", "pnpx", "uvx") or {"dlx", "tool"} & set(options))
        if outer in _OPAQUE_WRAPPERS or may_download or any(word.startswith(_OPAQUE_OPTIONS) for word in options):
            return
        if _PYTHON.fullmatch(outer) and "-m" in options:
            yield from _need_module(wrapper[0], words[0], paths)
            return
        if "/" in words[0] or _PYTHON.fullmatch(outer) or outer in ("node", "sh", "bash") or words[0].endswith(".py"):
            yield from _need_file(words[0], paths)
            if wrapper:
                return
        elif outer in _NODE_RUNNERS:
            yield from _need_node_tool(words[0])
        elif _PLAIN_NAME.fullmatch(words[0]):
            found = _finds(words[0]) + (f" || poetry run which {quote(words[0])}" if outer == "poetry" else "")
            yield Need(f"the program `{words[0]}`", found)
            yield from _list_needs_of_arguments(words, command.folder, paths)
        wrapper = words


def need_program(name: str) -> Need:
    """Return the need for a program, by its name on PATH or by its path."""
    return Need(f"the program `{name}`", _finds(name))


def _list_needs_of_arguments(words: list[str], folder: str, paths: Collection[str]) -> Iterator[Need]:
    """Yield the script, target or subcommand that a program is asked for."""
    program, names = words[0], list(filter(_PLAIN_NAME.fullmatch, list_scripts_run(words)))
    is_elsewhere = folder or any(word.startswith(("-C", "-f", "--dir", "--file")) for word in words)
    if tool := node_tool_command(words):
        for need in _need_node_tool(tool[0]):
            yield need._replace(test=f"{need.test} || {_has_node_script(tool[0], paths)}")
    elif program in _NODE_RUNNERS and names and "--if-present" not in words:
        if not (program == "bun" and (words[1] in ("test", "build") or "." in names[0])):
            test = f"{_has_node_script(names[0], paths)} || test -e node_modules/.bin/{quote(names[0])}"
            yield Need(f"a script `{names[0]}` in package.json", test, is_installed=False)
    elif program == "make" and not is_elsewhere:
        for name in names:
            is_written = _search(rf"^([^#=]* )?{re.escape(name)}( [^=]*)?:", _MAKEFILES, paths)
            # Only make knows the targets that a pattern, a variable or an included file gives.
            is_refused = f'LC_ALL=C make -n {quote(name)} 2>&1 | grep -q "No rule to make target .{name}.\\. "'
            yield Need(f"a target `{name}` in the Makefile", f"{is_written} || ! {is_refused}", is_installed=False)
    elif program == "just" and names and not is_elsewhere:
        test = f"! {_finds('just')} || just --show {quote(names[0])}"
        yield Need(f"a recipe `{names[0]}` in the justfile", test, is_installed=False)
    elif program == "cargo" and (rest := skip_to_subcommand(words)) and _PLAIN_NAME.fullmatch(rest[0]):
        cargo = ["cargo", *(word for word in words[1:2] if word.startswith("+"))]
        test = f"{join(cargo)} --list | grep -qE {quote(f'^ +{re.escape(rest[0])}( |$)')}"
        if rest[0] in ("clippy", "fmt"):  # rustup lists these two even where they are not installed
            test = join([*cargo, rest[0], "--version"])
        yield Need(f"the subcommand `{join([*cargo, rest[0]])}`", f"! {_finds('cargo')} || {test}")


def _need_module(python: str, module: str, paths: Collection[str]) -> Iterator[Need]:
    top = module.partition(".")[0]
    if top.isidentifier() and not any(f"/{top}/" in f"/{path.removesuffix('.py')}/" for path in paths):
        test = f"! {_finds(python)} || {join([python, '-c', _HAS_MODULE, top])}"
        yield Need(f"the Python module `{top}`", test)


def _need_file(written: str, paths: Collection[str]) -> Iterator[Need]:
    if not _SCRIPT_FILE.fullmatch(written) or _NOT_IN_A_TREE.search(written):
        return
    # A skill names its own scripts from its folder, from the home or from the project, so the name alone must do.
    name = posixpath.basename(written)
    is_installed = written.removeprefix("./").startswith(".venv/")
    if is_installed or not any(posixpath.basename(path) == name for path in paths):
        yield Need(f"the file {posixpath.normpath(written)}", f"test -e {quote(written)}", is_installed)


def _need_node_tool(written: str) -> Iterator[Need]:
    if _PLAIN_NAME.fullmatch(name := written.partition("@")[0]):
        places = (f"{folder}node_modules/{inner}{name}" for folder in ("", "*/", "*/*/") for inner in ("", ".bin/"))
        # Yarn's Plug'n'Play has no node_modules.
        test = f"{_finds(name)} || test -e .pnp.cjs || ls -d {' '.join(places)} 2>/dev/null | grep -q ."
        yield Need(f"the program `{name}`", test)


def _has_node_script(name: str, paths: Collection[str]) -> str:
    return _search(f'"{re.escape(name)}"[[:space:]]*:', ("package.json",), paths)


def _search(pattern: str, suffixes: tuple[str, ...], paths: Collection[str]) -> str:
    """Return a test for a pattern in any manifest, since instructions seldom say which folder a command runs in."""
    files = sorted((path for path in paths if path.endswith(suffixes)), key=len)[:_MAX_MANIFESTS]
    return join(["grep", "-qsE", "-e", pattern.replace("\\-", "-"), "--", suffixes[0], *files])


def _finds(program: str) -> str:
    return f"command -v {quote(program)}"
