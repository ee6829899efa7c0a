"""Splits a line of shell into the commands that it runs, and looks through wrappers such as `timeout` and `uv run`."""

import re
from collections.abc import Collection, Iterator, Sequence

_MAX_CHARACTERS = 20_000
_MAX_WORDS = 200
_MAX_WRAPPERS = 12
_HEREDOC = re.compile(r"(?<!<)<<-? *(['\"]?)(\w++)\1([^\n]*+).*?(?:\n[ \t]*\2(?=\n|\Z)|\Z)", re.DOTALL)
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\."""
_TOKEN = re.compile(
    rf"""(?P<comment>\#[^\n]*)|(?P<end>&(?!>)|[;|()\n])|(?P<unclosed>(?!{_QUOTED})['"].*)"""
    rf"""|(?P<word>(?:{_QUOTED}|[<>]&|&>|[^ \t\r\n;&|()'"\\])++)""",
    re.DOTALL,
)
_REDIRECTION = re.compile(r"(?:\d?|&)(?:>>?|<{1,3})&?")
_ASSIGNMENT = re.compile(r"\w+=")

SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
KEYWORDS = frozenset({"if", "then", "else", "elif", "do", "while", "until", "!", "{"})

_UV_OPTIONS = (
    "--with --with-requirements --with-editable --from --group --only-group --no-group --extra --python -p "
    "--project --directory --package --env-file --index"
)
# Each wrapper, with those of its options that take a value in the next word.
_WRAPPERS = {
    name: frozenset(options.split())
    for name, options in {
        "sudo": "-u -g",
        "env": "-u -C",
        "time": "-f -o",
        "timeout": "-s -k --signal --kill-after",
        "nohup": "",
        "exec": "",
        "xargs": "-I -n -P -d -L",
        "nice": "-n",
        "stdbuf": "",
        "xvfb-run": "",
        "corepack": "",
        "cross-env": "",
        "python": "-W -X",
        "node": "-r --require --import --loader",
        "npx": "-p --package -w --workspace",
        "pnpx": "",
        "bunx": "-p --package",
        "uvx": _UV_OPTIONS,
        "uv run": _UV_OPTIONS,
        "uv tool run": _UV_OPTIONS,
        "poetry run": "",
        "pdm run": "",
        "pipenv run": "",
        "hatch run": "",
        "pipx run": "--spec",
        "conda run": "-n --name -p --prefix",
        "coverage run": "--source --rcfile --include --omit",
        "npm exec": "-p --package -w --workspace",
        "pnpm exec": "",
        "pnpm dlx": "--package",
        "yarn exec": "",
        "yarn dlx": "-p --package",
        "bun x": "",
        "bundle exec": "",
        "mise exec": "",
        **dict.fromkeys(SHELLS, "-o -O"),
        **dict.fromkeys(KEYWORDS, ""),
    }.items()
}
# The options that take a value and may come before a program's subcommand.
_LEADING_OPTIONS = {
    "uv": {"--project", "--directory", "--cache-dir"},
    "poetry": {"-C", "--directory", "-P", "--project"},
    "npm": {"-w", "--workspace", "--prefix", "--loglevel"},
    "pnpm": {"-F", "--filter", "-C", "--dir", "--reporter", "--loglevel"},
    "yarn": {"--cwd"},
    "bun": {"--cwd", "-F", "--filter"},
    "git": {"-C", "-c"},
    "go": {"-C"},
    "cargo": {"-C", "-Z", "--config", "--color"},
}


def split_commands(line: str) -> list[list[str]]:
    """Return the words of each simple command in a line or a script, as it is written."""
    text = _HEREDOC.sub(r"\3", line)[:_MAX_CHARACTERS].replace("\\\n", " ")
    commands: list[list[str]] = [[]]
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "end":
            commands.append([])
        elif token.lastgroup == "word":
            commands[-1].append(re.sub(_QUOTED, _unquote, token[0], flags=re.DOTALL))
    return [words for words in commands if words]


def list_commands_run(line: str, depth: int = 2) -> list[list[str]]:
    """Return each simple command that a line runs, followed by the command that it starts if it is a wrapper."""
    found = []
    for command in split_commands(line):
        for words in unwrap_command(command):
            found.append(words)
            if depth and (script := script_of_shell(words)):
                found += list_commands_run(script, depth - 1)
    return found


def unwrap_command(words: Sequence[str]) -> Iterator[list[str]]:
    """Yield a command, and then what each wrapper in it starts: `timeout 60 uv run ruff`, `uv run ruff` and `ruff`."""
    command = list(words)
    for _ in range(_MAX_WRAPPERS):
        if not command:
            return
        yield command
        command = _wrapped_command(command)[:_MAX_WORDS]


def script_of_shell(words: Sequence[str]) -> str:
    """Return the script of a command such as `bash -lc SCRIPT`, or "" for any other command."""
    if program_name(words) in SHELLS:
        for at, word in enumerate(words[1:-1], 1):
            if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word):
                return words[at + 1]
            if not word.startswith("-") and not re.fullmatch(r"-\w*o", words[at - 1]):
                break
    return ""


def program_name(words: Sequence[str]) -> str:
    """Return the name of a command's program, without its folder."""
    return words[0].rpartition("/")[2]


def is_assignment(word: str) -> bool:
    """Return whether a word sets a variable, as CI=1 does."""
    return _ASSIGNMENT.match(word) is not None


def skip_to_subcommand(words: Sequence[str]) -> list[str]:
    """Return a command's words from its subcommand on: `clippy -q` of `cargo +nightly --locked clippy -q`."""
    rest = _skip_options(words[1:], _LEADING_OPTIONS.get(program_name(words), ()))
    return _skip_options(rest[1:], ()) if rest and rest[0].startswith("+") else rest


def drop_redirections(words: Sequence[str]) -> list[str]:
    """Return a command less its redirections, such as `2>&1` and `> log`."""
    kept, is_target = [], False
    for word in words:
        redirection = _REDIRECTION.match(word)
        if not (redirection or is_target):
            kept.append(re.sub(r"^([\w:./-]+)>.*", r"\1", word))
        is_target = redirection is not None and redirection[0] == word
    return kept


def _unquote(quoted: re.Match[str]) -> str:
    text = quoted[0]
    if text[0] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[1]


def _wrapped_command(words: list[str]) -> list[str]:
    """Return the command that a wrapper such as `sudo` or `uv run` starts, or [] if this is no wrapper."""
    if is_assignment(words[0]):
        return words[1:]
    if script_of_shell(words):
        return []
    name = re.sub(r"^python[\d.]*$", "python", program_name(words))
    if name in _WRAPPERS:
        rest = _skip_options(words[1:], _WRAPPERS[name])
        return _skip_options(rest[1:], ()) if rest and re.fullmatch(r"[\d.]+[smhd]?", rest[0]) else rest
    rest = skip_to_subcommand(words)
    for length in (1, 2):
        if (options := _WRAPPERS.get(" ".join([name, *rest[:length]]))) is not None:
            return _skip_options(rest[length:], options)
    return []


def _skip_options(words: Sequence[str], with_value: Collection[str]) -> list[str]:
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in with_value else 1
    return list(words[at:])
