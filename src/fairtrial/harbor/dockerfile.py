"""Reads a Dockerfile without building it, so that a simple Harbor task can run with no container engine."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from fairtrial.core.text import shorten_to_line
from fairtrial.trees import tree

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_HEREDOC = re.compile(r"""(?<!<)<<-?(["']?)([A-Za-z_]\w*)\1""")
# Harbor replaces CMD, and these others do not affect a trial.
_IGNORED_INSTRUCTIONS = ("CMD", "LABEL", "EXPOSE", "MAINTAINER")


@dataclass
class ParsedDockerfile:
    """What a Dockerfile is known to do without building it: its working directory, variables and copied files."""

    workdir: str | None = None  # None if only the built image can tell
    env: dict[str, str] = field(default_factory=dict)  # PATH may hold "$PATH", for the sandbox's own
    files: dict[str, tree.TreeEntry] = field(default_factory=dict)  # what COPY places, by absolute path
    needs_engine: str = ""  # the first thing that only a real build can do
    refusals: dict[str, str] = field(default_factory=dict)  # why the task cannot be used, by instruction

    def files_under(self, workdir: str) -> tree.Tree:
        """Return the copied files that are inside `workdir`, as a tree relative to it."""
        inside = f"{workdir}/"
        found = {path.removeprefix(inside): entry for path, entry in self.files.items() if path.startswith(inside)}
        filled = tree.implied_folders(found)
        return {path: entry for path, entry in found.items() if path not in filled}


def parse_dockerfile(text: str, context: tree.Tree) -> ParsedDockerfile:
    """Work out what a Dockerfile would do with its build context, and whether it needs a real build."""
    found, stages = ParsedDockerfile(), 0
    for word, rest in _split_instructions(text):
        try:
            if word == "FROM":
                stages += 1
                found = ParsedDockerfile(needs_engine="its Dockerfile has several stages" if stages > 1 else "")
            else:
                _apply_instruction(found, word, rest, context)
        except ValueError:
            found.needs_engine = found.needs_engine or f"its Dockerfile has `{shorten_to_line(f'{word} {rest}', 50)}`"
    if found.files and ".dockerignore" in context:
        found.needs_engine = found.needs_engine or "it has a .dockerignore"
    if not stages:
        found.refusals["FROM"] = "its Dockerfile has no FROM"
    return found


def _split_instructions(text: str) -> Iterator[tuple[str, str]]:
    lines = (line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    for line in lines:
        while line.rstrip().endswith("\\"):
            line = line.rstrip()[:-1] + next(lines, "")
        word, rest = (*line.split(None, 1), "", "")[:2]
        for _, end in _HEREDOC.findall(rest):
            if re.search(rf"^\s*{end}\s*$", text, re.MULTILINE):  # else it was a shift, or quoted
                next((inner for inner in lines if inner.strip() == end), None)
        yield word.upper(), rest.strip()


def _apply_instruction(found: ParsedDockerfile, word: str, rest: str, context: tree.Tree) -> None:
    """Add one instruction's effect to `found`. Raise ValueError if only a real build can tell what it is."""
    if word in ("ENTRYPOINT", "USER"):
        found.refusals.pop(word, None)
        if not (is_root_user(rest) if word == "USER" else rest.replace(" ", "") in ("[]", '[""]')):
            found.refusals[word] = f"its Dockerfile sets {word}, which fairtrial does not apply"
    elif word == "WORKDIR":
        before, found.workdir = found.workdir, None
        (path,) = _expand_arguments(rest, found.env, known_only=True)
        found.workdir = _absolute_path(path, before)
        found.files.setdefault(found.workdir, tree.EMPTY_FOLDER)
    elif word == "ENV":
        words = _expand_arguments(rest, {"PATH": "$PATH", **found.env}, known_only=False)
        pairs = words if "=" in "".join(words[:1]) else [f"{''.join(words[:1])}={' '.join(words[1:])}"]
        found.env |= dict(pair.split("=", 1) for pair in pairs)
    elif word == "COPY":
        _apply_copy(found, rest, context)
    elif word not in _IGNORED_INSTRUCTIONS:
        raise ValueError(word)


def _expand_arguments(rest: str, env: dict[str, str], *, known_only: bool) -> list[str]:
    def value(match: re.Match[str]) -> str:
        if known_only and (match[1] or match[2]) not in env:
            raise ValueError("the base image may set it")
        return env.get(match[1] or match[2], "")

    if "\0" in rest or "$" in _VARIABLE.sub("", rest) or ("$" in rest and re.search(r"['\\]", rest)):
        raise ValueError("a form of substitution that is not plain")
    return [_VARIABLE.sub(value, word) for word in shlex.split(rest)]


def _absolute_path(path: str, workdir: str | None) -> str:
    if workdir is None and not path.startswith("/"):
        raise ValueError("it depends on the base image's WORKDIR")
    return "/" + posixpath.normpath(posixpath.join(workdir or "/", path)).lstrip("/")


def _apply_copy(found: ParsedDockerfile, rest: str, context: tree.Tree) -> None:
    with suppress(ValueError, TypeError, RecursionError):
        rest = shlex.join(json.loads(rest)) if rest.startswith("[") else rest
    *sources, destination = _expand_arguments(rest, found.env, known_only=True)
    if not sources or any(re.search(r"^--|^<<|[*?\[]", source) for source in sources):
        raise ValueError("options, here-documents and wildcards")
    target = _absolute_path(destination, found.workdir).rstrip("/")
    for source in (posixpath.normpath(f"/{source}").strip("/") for source in sources):
        entry = context.get(source)
        if entry and entry.kind in ("file", "exec"):
            is_folder = found.files.get(target) == tree.EMPTY_FOLDER or target in tree.implied_folders(found.files)
            into = is_folder or destination.endswith("/")
            found.files[f"{target}/{posixpath.basename(source)}" if into else target] = entry
            continue
        prefix = f"{source}/" if source else ""
        inner = {path.removeprefix(prefix): each for path, each in context.items() if path.startswith(prefix)}
        if not inner and entry != tree.EMPTY_FOLDER:
            raise ValueError("a link, or nothing")
        found.files |= {target: tree.EMPTY_FOLDER} | {f"{target}/{path}": each for path, each in inner.items()}


def is_root_user(user: str | int | None) -> bool:
    """Return whether a Docker user, such as `root` or `0:0`, is root. No user means root."""
    return user is None or str(user).partition(":")[0] in ("root", "0")
