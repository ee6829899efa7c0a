"""Tells the shell commands in an instruction file from its other code, such as names of files and identifiers."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fairtrial.core.command_forms import NODE_MANAGERS, NODE_TOOLS
from fairtrial.core.shell import KEYWORDS, drop_redirections, is_assignment, program_name, split_commands
from fairtrial.core.text import split_words

CommandUse = Literal["required", "offered", "forbidden"]

# Programs that do their work with no argument, so that the name alone may be a command.
_TOOLS = NODE_TOOLS | split_words("""
    actionlint bandit basedpyright black checkstyle clang-format clang-tidy codespell ctest flake8 gofmt gofumpt
    goimports golangci-lint hadolint isort ktlint make mypy nox phpstan phpunit pre-commit prek pylint pyright pytest
    rspec rubocop ruff rustfmt shellcheck shfmt staticcheck swiftformat swiftlint tox ty yamllint
""")
_OTHER_PROGRAMS = split_words("""
    ansible-playbook alembic apt apt-get aws bash bazel brew bundle bunx cabal cargo cmake composer conda corepack
    coverage curl dart deno docker docker-compose dotnet fd flutter gcloud gh git go gradle grep hatch helm java jq
    just kubectl lake meson mise mix mkdocs mvn ninja nix node npx nvm pdm php pip pip3 pipenv pipx pixi podman poe
    poetry psql python python3 rails rake rg rm ruby rustc rustup sbt sed sh sphinx-build stack sudo swift task
    terraform timeout uv uvicorn uvx vercel wget wrangler xcodebuild zig
""")
_PROGRAMS = _TOOLS | NODE_MANAGERS | _OTHER_PROGRAMS
_BUILT_INS = KEYWORDS | split_words("""
    . : [ [[ alias break case cd continue declare done echo esac eval exit export false fi for function local popd
    printf pushd read return set shift source test trap true type ulimit umask unset wait }
""")
PACKAGE_MANAGERS = NODE_MANAGERS | {"pip", "poetry", "uv"}
_SHELL_LANGUAGES = {"bash", "sh", "shell", "zsh", "console", "shell-session", "shellsession", "terminal"}
_PLAIN_LANGUAGES = {"", "text", "txt", "plaintext"}
_PROGRAM_NAME = re.compile(r"[a-z][a-z0-9]*(?:[_-][a-z0-9]+)*(?:\d\.\d+)?")
_SCRIPT_PATH = re.compile(r"(?:[\w.-]+/)+[\w-]+(?:\.(?:sh|bash|py|js|mjs|ts|rb|pl))?")
# After "run", such a word is more likely the name of a script or of an agent's tool than of a program.
_SCRIPT_NAME = re.compile(
    r"(?:build|test|lint|format|fmt|check|type|dev|start|clean|fix|setup|main|ci|clippy)[\w-]*|\w+_\w+"
)
_PIPE_OR_SUBSTITUTION = re.compile(r"""(?P<kept>'[^']*'|"[^"]*"|\|\|)|\|[^;&|]*|(?P<sign>\$)\([^()]*\)""")
_SOURCE_OF_A_SCRIPT = re.compile(r"\A#!|^@test |\w\(\) \{", re.MULTILINE)  # an example of what to write, not to run
_PLACEHOLDER = re.compile(r"<[A-Za-z][^<>\n]{0,60}>")
_MAX_SPAN_CHARACTERS = 1000


@dataclass(frozen=True)
class GuidanceCommand:
    """One simple shell command that a rule names. `a && b` is two of them, and what reads from a pipe is none."""

    words: tuple[str, ...]  # a placeholder, such as <file>, is one word
    use: CommandUse = "offered"  # "required" if the agent is told to run it as part of ordinary work
    is_routine: bool = False  # it tests, lints, formats or builds, so an agent may well take up the offer
    is_aside: bool = False  # it is for set-up, a release, the docs, a server or the like
    folder: str = ""  # where an earlier `cd` has led, as written

    @property
    def text(self) -> str:
        """The command as one line of shell."""
        return " ".join(word if _PLACEHOLDER.search(word) else shlex.quote(word) for word in self.words)


def read_code_span(code: str, *, is_introduced: bool) -> list[GuidanceCommand]:
    """Return the commands in a span of inline code. `is_introduced` says that its sentence presents it as one."""
    commands = list(_read_script(code.removeprefix("$ "))) if len(code) <= _MAX_SPAN_CHARACTERS else []
    if not commands or re.search(r"\w\(|\s=\s|=>", re.sub(r"'[^']*'|\"[^\"]*\"", "", code)):
        return []
    words = _drop_assignments(commands[0].words)
    if is_introduced:
        is_command = _is_known(words) or (_is_possible(words) and not _SCRIPT_NAME.fullmatch(" ".join(words)))
    else:
        is_command = len(words) > 1 and (_is_known(words) or (_is_script(words) and words[0].startswith("./")))
    return [command for command in commands if _is_possible(_drop_assignments(command.words))] if is_command else []


def is_tool_name(code: str) -> bool:
    """Return whether a span is only the name of a tool or a script, which is a command if its sentence makes it one."""
    return code in _TOOLS or (_is_script([code]) and (code.startswith("./") or code.endswith(".sh")))


def read_code_block(code: str, language: str) -> Iterator[tuple[GuidanceCommand, str]]:
    """Yield each command in a block of code, with the comments above it and beside it."""
    if language not in _SHELL_LANGUAGES | _PLAIN_LANGUAGES or _SOURCE_OF_A_SCRIPT.search(code):
        return
    lines = code.replace("\\\n", " ").split("\n")
    if any(line.startswith("$ ") for line in lines):  # the other lines are output
        lines = [line.removeprefix("$ ") for line in lines if line.startswith(("$ ", "#"))]
    comment, folder, closing = "", "", ""
    for line in map(str.strip, lines):
        if closing:
            closing = "" if closing in line else closing
        elif not line or line.startswith("#"):
            comment = line.lstrip("# ")[:_MAX_SPAN_CHARACTERS]
        elif not re.match(r"\(\w+\) |[-*>] ", line):  # a debugger's prompt, or a list
            written, _, beside = line[:_MAX_SPAN_CHARACTERS].partition(" #")
            closing = _find_closing(written)
            for command in _read_script(written, folder):
                words = _drop_assignments(command.words)
                is_sure = _is_known(words) or (_is_script(words) and words[0].startswith("./"))
                if is_sure or (language in _SHELL_LANGUAGES and _is_possible(words)):
                    yield command, f"{comment}. {beside}"
            if re.fullmatch(r"cd +\S+", written.strip()):
                folder = written.split()[1]


def _find_closing(line: str) -> str:
    """Return what ends a here-document or a quotation that a line leaves open, or "" if it leaves none."""
    if heredoc := re.search(r"<<-? *['\"]?(\w+)", line):
        return heredoc[1]
    unclosed = re.search("['\"]", re.sub(r"'[^']*'|\"[^\"]*\"", "", line))
    return unclosed[0] if unclosed else ""


def _read_script(script: str, folder: str = "") -> Iterator[GuidanceCommand]:
    # A placeholder would be read as two redirections. It is hidden behind characters that no instruction has.
    script = _PLACEHOLDER.sub(lambda found: "\ue000" + re.sub(r"[^\w./-]", "-", found[0][1:-1]) + "\ue001", script)
    script = _PIPE_OR_SUBSTITUTION.sub(lambda found: found["kept"] or found["sign"] or "", script)
    for written in split_commands(script):
        words = tuple(word.replace("\ue000", "<").replace("\ue001", ">") for word in drop_redirections(written))
        if words[:1] == ("cd",):
            folder = words[-1]
        elif (named := _drop_assignments(words)) and named[0] not in _BUILT_INS:
            yield GuidanceCommand(words, folder=folder)


def _drop_assignments(words: Sequence[str]) -> Sequence[str]:
    return words[next((at for at, word in enumerate(words) if not is_assignment(word)), len(words)) :]


def _is_known(words: Sequence[str]) -> bool:
    """Return whether a command starts a well-known program, and is not merely its name and version."""
    is_version = len(words) > 1 and re.match(r"[v^~=>@]*\d+(?:\.|\+|$)|[=><]", words[1]) and words[0] != "timeout"
    is_program = words[0] in _PROGRAMS or ("bin/" in words[0] and program_name(words) in _PROGRAMS)
    return is_program and not is_version


def _is_script(words: Sequence[str]) -> bool:
    return _SCRIPT_PATH.fullmatch(words[0]) is not None


def _is_possible(words: Sequence[str]) -> bool:
    return _is_script(words) or _PROGRAM_NAME.fullmatch(words[0]) is not None
