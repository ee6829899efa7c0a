"""Reads the scripts of a package.json as the plain commands that they end up running."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from posixpath import basename
from typing import NamedTuple

_TOKEN = re.compile(r"""&&|\|\||[;\n]|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|'"\\])+|\S""")
_SEPARATORS = ("&&", "||", ";", "\n")
_NEEDS_SHELL = re.compile(r"""[$`]|^[&|'"\\]$|^#|^[^'"]*[<>()]""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.ASCII)
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_LAUNCHERS = ("npx", "bunx", "cross-env", "env")
_SCRIPT_RUNNERS = ("run-s", "run-p", "npm-run-all", "npm-run-all2")
_MAX_SCRIPT_CALLS = 100  # scripts may call each other in a circle


class ScriptCommand(NamedTuple):
    """One command of a script."""

    env: tuple[str, ...]  # the NAME=value words before it
    words: tuple[str, ...]  # as they are written, with their quotes, so that a shell expands the same globs
    is_whole: bool = True  # False if words were left out that only a shell could work out, such as $FILES

    @property
    def program(self) -> str:
        """The name of the program, without its folder."""
        return get_program_name(self.words[0])

    @property
    def values(self) -> list[str]:
        """The words without their quotes."""
        return [_unquote(word) for word in self.words]

    def format_env(self) -> str:
        """Return the variables as the start of a shell command."""
        pairs = (_unquote(word).partition("=") for word in self.env)
        return "".join(f"{name}={shlex.quote(value)} " for name, _, value in pairs)


def get_program_name(word: str) -> str:
    """Return "mocha" for each of `mocha`, `./node_modules/.bin/_mocha` and `node_modules/mocha/bin/mocha.js`."""
    name = basename(_unquote(word))
    return re.sub(r"^_|\.[cm]?js$", "", name) if "node_modules/" in word or name == "_mocha" else name


def list_script_commands(scripts: Mapping[str, str], name: str) -> list[ScriptCommand]:
    """Return the commands that a script runs, through any other scripts."""
    found, calls = [], 0
    pending = list(_split_commands(scripts.get(name, ""), ()))
    while pending and calls < _MAX_SCRIPT_CALLS:
        command = pending.pop(0)
        arguments = [word for word in command.words[1:] if word not in ("--", "-s", "--silent")]
        if command.program in _SCRIPT_RUNNERS:
            calls += 1
            called = [key for glob in command.values[1:] for key in scripts if fnmatchcase(key, glob)]
            pending[:0] = [part for key in called for part in _split_commands(scripts[key], command.env)]
        elif command.program in _PACKAGE_MANAGERS:
            calls += 1
            verb = arguments.pop(0) if arguments and arguments[0] in ("run", "run-script", "exec") else ""
            if arguments and verb != "exec":
                arguments[0] = scripts.get(_unquote(arguments[0]), arguments[0])
            if arguments and not arguments[0].startswith("-"):  # with an option such as --filter, it runs elsewhere
                inner = _split_commands(" ".join(arguments), command.env)
                pending[:0] = [part._replace(is_whole=part.is_whole and command.is_whole) for part in inner]
        else:
            found.append(command)
    return found


def keep_options(words: Sequence[str], with_value: Collection[str], flags: Collection[str]) -> list[str]:
    """Return only the named options among a command's words. Each of `with_value` comes with its value."""
    kept: list[str] = []
    for index, word in enumerate(words):
        if word in with_value:
            kept += words[index : index + 2] if index + 1 < len(words) else []
        elif word in flags or word.partition("=")[0] in with_value:
            kept.append(word)
    return kept


def _split_commands(script: str, env: tuple[str, ...]) -> Iterator[ScriptCommand]:
    words: list[str] = []
    for token in (*_TOKEN.findall(script), ";"):
        if token not in _SEPARATORS:
            words.append(token)
            continue
        if words[:1] == ["cd"]:
            return  # what follows is about another folder
        own = list(env)
        while words and (_ASSIGNMENT.fullmatch(words[0]) or words[0] in _LAUNCHERS):
            if (word := words.pop(0)) not in _LAUNCHERS and not _NEEDS_SHELL.search(word):
                own.append(word)
        if plain := [word for word in words if not _NEEDS_SHELL.search(word)]:
            yield ScriptCommand(tuple(own), tuple(plain), is_whole=plain == words)
        words = []


def _unquote(word: str) -> str:
    return "".join(shlex.split(word))
