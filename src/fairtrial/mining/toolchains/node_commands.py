"""Finds a JavaScript project's own lint, format and type commands, in forms that change no file."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname, join
from typing import Literal

from fairtrial.mining.change import CommitChange
from fairtrial.mining.toolchains.node_scripts import ScriptCommand, list_script_commands
from fairtrial.mining.toolchains.node_workspace import NodeWorkspace, format_bin_path, list_folders_upward
from fairtrial.mining.toolchains.recipe import ProjectCommand, prefix_with_cd

_Kind = Literal["lint", "format", "types"]
_KINDS: tuple[_Kind, ...] = ("lint", "format", "types")
_LINTERS = ("eslint", "oxlint", "standard", "semistandard", "ts-standard", "xo")
_COMPILERS = ("tsc", "vue-tsc", "tsgo")
_SCRIPT_NAME = re.compile(r"lint|format|fmt|prettier|style|type|tsc|check|fix|^(pre|post)?test$")
_OTHER_SCRIPT_NAME = re.compile(r"build|gen|watch|staged")
_FIXING_OPTION = re.compile(r"--(fix(-.*)?|write|apply(-unsafe)?|unsafe)(=.*)?|-w")
# A cache may be the agent's, and may be stale.
_CACHE_OPTION = re.compile(r"--cache")
# With these a tool checks only what git or its input gives it, checks nothing, or never ends.
_UNUSABLE_OPTION = re.compile(r"--(watch|staged|changed|stdin.*|init|version|print-config|fix-type|noCheck)(=.*)?")
# Each tool's package, the names of its settings files, and its commands for a project with no script for it.
_TOOL_SETTINGS: tuple[tuple[str, str, _Kind, str], ...] = (
    ("eslint", r"eslint\.config\..*|\.eslintrc.*", "lint", "eslint ."),
    ("@biomejs/biome", r"biome\.jsonc?", "lint", "biome lint ."),
    ("oxlint", r"\.oxlintrc\.json", "lint", "oxlint"),
    ("standard", r"package\.json", "lint", "standard"),
    ("xo", r"package\.json", "lint", "xo"),
    ("@biomejs/biome", r"biome\.jsonc?", "format", "biome format ."),
    ("prettier", r"\.prettierrc.*|prettier\.config\..*", "format", "prettier --check ."),
    ("typescript", r"tsconfig\.json", "types", "tsc --noEmit --skipLibCheck"),
)
_KEY_IN_PACKAGE_JSON = {"eslint": "eslintConfig", "prettier": "prettier"}


def list_project_commands(workspace: NodeWorkspace, package: str) -> tuple[ProjectCommand, ...]:
    """Return up to two commands of each kind for a package: the nearest script's, and then the nearest tool's own.

    A script's commands are written out, so that an agent's change to the script cannot decide a check.
    """
    folders = [folder for folder in list_folders_upward(package) if folder in workspace.folders]
    found = []
    for kind in _KINDS:
        scripted = [(folder, command) for folder in folders if (command := _find_in_scripts(workspace, folder, kind))]
        plain = [(folder, command) for folder in folders for command in _list_from_settings(workspace, folder, kind)]
        for folder, command in dict.fromkeys([*scripted[:1], *plain[:1]]):
            prefix = f"export {format_bin_path(folder)} && " if folder else ""
            found.append(ProjectCommand(kind, prefix_with_cd(folder, prefix + command)))
    return tuple(found)


def _find_in_scripts(workspace: NodeWorkspace, folder: str, kind: _Kind) -> str:
    """Return the commands of one kind from the script that has the most of them, or "". Its others are left out."""
    scripts, ranked = workspace.list_scripts(folder), []
    for name in scripts:
        if _SCRIPT_NAME.search(name) and not _OTHER_SCRIPT_NAME.search(name):
            forms = {command: _make_check(command, kind) for command in list_script_commands(scripts, name)}
            if checks := [command.format_env() + form for command, form in forms.items() if form]:
                fixes = any(_FIXING_OPTION.fullmatch(word) for c, form in forms.items() if form for word in c.words)
                ranked.append((fixes, -len(checks), len(name), " && ".join(dict.fromkeys(checks))))
    return min(ranked)[-1] if ranked else ""


def _make_check(command: ScriptCommand, kind: _Kind) -> str:
    """Return a script's command in a form that only checks, or "" if it is no tool of this kind."""
    program, values = command.program, command.values[1:]
    if not command.is_whole or any(map(_UNUSABLE_OPTION.fullmatch, values)):
        return ""
    pairs = zip(command.words[1:], values, strict=True)
    words = [word for word, value in pairs if not (_FIXING_OPTION.fullmatch(value) or _CACHE_OPTION.fullmatch(value))]
    if program == "biome" and kind != "types" and values and values[0] in (kind, "check", "ci"):
        own = words[1:] if values[0] == kind else [word for word in words[1:] if not word.startswith("-")]
        return " ".join([program, kind, *own])
    if kind == "lint" and program in _LINTERS:
        return " ".join([program, *words])
    if kind == "format" and program == "prettier":
        words = [word for word in words if not re.fullmatch(r"--check|--list-different|-[clw]+", word)]
        return " ".join([program, "--check", *words])
    if kind == "types" and program == "tsd":
        return " ".join([program, *words])
    if kind == "types" and program in _COMPILERS and "-w" not in values:
        if "-b" in values or "--build" in values:  # older compilers cannot check references without writing them
            return " ".join([program, *words, "--force"])
        return " ".join([program, *words, *([] if "--noEmit" in values else ["--noEmit"])])
    return ""


def _list_from_settings(workspace: NodeWorkspace, folder: str, kind: _Kind) -> Iterator[str]:
    """Yield the usual command of each tool of one kind that is installed, and has settings in `folder`."""
    change = workspace.change
    installed = {name for place in list_folders_upward(folder) for name in workspace.list_dependencies(place)}
    names = [basename(path) for path in change.before if dirname(path) == folder]
    for tool, settings, tool_kind, command in _TOOL_SETTINGS:
        has_settings = any(re.fullmatch(settings, name) for name in names)
        has_settings |= _KEY_IN_PACKAGE_JSON.get(tool) in workspace.read_package_json(folder)
        if tool_kind == kind and tool in installed and has_settings:
            yield _choose_type_command(change, folder, names, command) if kind == "types" else command


def _choose_type_command(change: CommitChange, folder: str, names: list[str], usual: str) -> str:
    """Return the compiler's command for the tsconfig file by which a folder's types are checked."""
    for name in names:
        text = change.read_text(join(folder, name), old=True) if name.startswith("vitest.config.") else ""
        if found := re.search(r"typecheck:[^}]*tsconfig: *[\"']([\w./-]+)[\"']", text):
            return f"{usual} -p {found[1]}"
    # A tsconfig.json that only refers to others has no files, so the usual command could never fail.
    text = change.read_text(join(folder, "tsconfig.json"), old=True)
    return "tsc --build --force" if re.search(r'"(files|include)"\s*:\s*\[\s*\]', text) else usual
