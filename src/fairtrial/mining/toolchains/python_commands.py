"""Finds the lint, format and type commands that a Python project uses, and rewrites them so that they only check."""

import re
import shlex
from collections.abc import Iterator
from posixpath import join, relpath
from typing import Literal, NamedTuple

from fairtrial.mining.toolchains.python_hooks import Hooks, read_yaml
from fairtrial.mining.toolchains.python_manifests import PythonProject
from fairtrial.mining.toolchains.python_requirements import get_package_name, look_up, read_toml
from fairtrial.mining.toolchains.recipe import ProjectCommand, prefix_with_cd


class _Tool(NamedTuple):
    kind: Literal["lint", "format", "types"]
    check_options: tuple[str, ...] = ()  # with these it changes no file, and fails if it would
    config_files: tuple[str, ...] = ()


_TOOLS = {
    "ruff check": _Tool("lint", ("--no-fix",), ("ruff.toml", ".ruff.toml")),  # `fix = true` may be in its settings
    "flake8": _Tool("lint", (), (".flake8",)),
    "pylint": _Tool("lint", (), (".pylintrc", "pylintrc")),
    "ruff format": _Tool("format", ("--check",)),
    "black": _Tool("format", ("--check",)),
    "isort": _Tool("format", ("--check-only",), (".isort.cfg",)),
    "mypy": _Tool("types", (), ("mypy.ini", ".mypy.ini")),
    "pyright": _Tool("types", (), ("pyrightconfig.json",)),
    "basedpyright": _Tool("types"),
    "ty check": _Tool("types", (), ("ty.toml",)),
}
_MAX_COMMANDS_OF_KIND = 3
_SCRIPT_FILES = ("Makefile", "Justfile", "justfile", "scripts/check", "scripts/lint", "scripts/lint.sh")
_LAUNCHER = re.compile(
    r"^[@\s-]*(?:(?:uv|poetry|pdm|pipenv|hatch) run\s+"
    r"(?:--(?:group|extra|with|python)[ =]\S+\s+|-\S+\s+)*"
    r"|uvx\s+)?(?:(?:\S*python[\d.]*|\$[({]PYTHON[)}]|\{envpython\}) -I?m\s+|\.?venv/bin/|\$\{PREFIX\})?"
)
_DROPPED_OPTION = re.compile(
    r"--(fix|fix-only|unsafe-fixes|show-fixes|exit-non-zero-on-\w+|diff|check|check-only|no-fix|install-types"
    r"|non-interactive)"
)
# With any of these a command cannot fail, never ends, or does another job.
_UNUSABLE_OPTION = re.compile(r"--(exit-zero|version|help|watch|add-noqa|verifytypes|createstub|[\w-]+-report)(=.*)?")
_OPTIONS_WITH_VALUE = re.compile(
    r"-l|--(profile|config(-file)?|(extend-)?(select|ignore|exclude)|(max-)?line-length|(target|python)-version)"
)


class _Use(NamedTuple):
    tool: str
    command: str


def find_project_commands(project: PythonProject, hooks: Hooks) -> tuple[tuple[ProjectCommand, ...], list[str]]:
    """Return the candidates for the checks lint, format and types, best first, and the packages that they run."""
    own = [use for line in _list_script_lines(project) if (use := _parse_command(line, project))]
    hooked = [use for line in hooks.commands if (use := _parse_command(line, project))]
    named = {use.tool for use in own + hooked}
    # Settings alone count only for a kind that nothing runs, since they may be for an editor, or left over.
    kinds = {_TOOLS[tool].kind for tool in named}
    configured = [
        tool for tool in _TOOLS if tool in named or (_TOOLS[tool].kind not in kinds and _is_set(tool, project))
    ]
    plain = [use for tool in configured if (use := _parse_command(tool, project))]
    found, packages = [], set()
    for kind in ("lint", "format", "types"):
        uses = [use for use in dict.fromkeys(own + hooked + plain) if _TOOLS[use.tool].kind == kind]
        firsts = [next(use for use in uses if use.tool == tool) for tool in dict.fromkeys(use.tool for use in uses)]
        # Two formatters or linters have different jobs. A second type checker would mostly add time.
        together = [" && ".join(use.command for use in firsts)] if len(firsts) > 1 and kind != "types" else []
        commands = list(dict.fromkeys([*together, *(use.command for use in firsts + uses)]))[:_MAX_COMMANDS_OF_KIND]
        found += [ProjectCommand(kind, prefix_with_cd(project.root, command)) for command in commands]
        packages |= {use.tool.split()[0] for use in firsts}
    return tuple(found), sorted(packages)


def _list_script_lines(project: PythonProject) -> Iterator[str]:
    """Yield the shell commands in the project's CI workflows, task runners and scripts."""
    texts = []
    for path in sorted(project.change.before) if not project.root else ():
        if re.fullmatch(r"\.github/workflows/[^/]+\.ya?ml", path):
            for job in look_up(read_yaml(project.change, path), "jobs", dict).values():
                steps = [] if look_up(job, "defaults.run.working-directory", str) else look_up(job, "steps", list)
                texts += [look_up(step, "run", str) for step in steps if not look_up(step, "working-directory", str)]
    texts += [_expand_variables(project.read_text(name)) for name in _SCRIPT_FILES]
    texts += [keys.get("commands", "") for keys in project.tox_ini.values()]
    tox = look_up(project.manifest, "tool.tox", dict) or read_toml(project.change, join(project.root, "tox.toml"))
    for environment in look_up(tox, "env", dict).values():
        commands = [words for words in look_up(environment, "commands", list) if isinstance(words, list)]
        texts += [shlex.join(word for word in words if isinstance(word, str)) for words in commands]
    for text in texts:
        for line in text.replace("\\\n", " ").splitlines():
            if not re.search(r"\bcd\s", line):
                yield from re.sub(r"\{posargs:?([^{}]*)\}", r"\1", line).split("&&")


def _expand_variables(text: str) -> str:
    """Return a Makefile or script with the variables that it sets to plain words filled in."""
    values = dict(re.findall(r"""^(?:export )?(\w+) *[:?]?= *["']?([\w./ -]{1,200})["']?$""", text, re.MULTILINE))
    return re.sub(r"\$\((\w+)\)|\$\{(\w+)\}|\$(\w+)", lambda use: values.get(use[use.lastindex or 0], use[0]), text)


def _parse_command(line: str, project: PythonProject) -> _Use | None:
    """Return a line as a command that only checks, or None if it does not simply run one of the known tools."""
    line = _LAUNCHER.sub("", line.strip()).partition(" #")[0]
    if not line.startswith(tuple(name.split()[0] for name in _TOOLS)) or re.search(r"[$`{}|;<>&]", line):
        return None
    try:
        words = shlex.split(line)
    except ValueError:
        return None
    tool = next((name for name in _TOOLS if words[: len(name.split())] == name.split()), None)
    if tool is None or not all(map(str.isprintable, words)) or any(map(_UNUSABLE_OPTION.fullmatch, words)):
        return None
    arguments = [word for word in words[len(tool.split()) :] if not _DROPPED_OPTION.fullmatch(word)]
    if arguments and (arguments[0].startswith(("=", ":")) or "*" in "".join(arguments)):
        return None  # a Makefile's variable or target, or a pattern that quoting would spoil
    if tool == "flake8":  # it would walk into the virtual environment
        arguments = [word for word in arguments if word != "."]
    pairs = zip(["", *arguments], arguments, strict=False)
    if all(word.startswith("-") or _OPTIONS_WITH_VALUE.fullmatch(before) for before, word in pairs):
        arguments += _choose_paths(tool, project)
    return _Use(tool, shlex.join([*tool.split(), *_TOOLS[tool].check_options, *arguments]))


def _choose_paths(tool: str, project: PythonProject) -> list[str]:
    """Return the paths for a command that names none."""
    if tool == "flake8":
        tops = {
            relpath(f"/{path}", f"/{project.root}").split("/")[0]
            for path in project.change.before
            if path.endswith(".py")
        }
        return sorted(f"./{top}" for top in tops if not top.startswith("."))
    if tool not in ("mypy", "pylint"):
        return [] if _TOOLS[tool].kind == "types" else ["."]
    sections = [project.read_ini(name).get("mypy", {}) for name in ("mypy.ini", ".mypy.ini", "setup.cfg")]
    settings = {key for section in (*sections, look_up(project.manifest, "tool.mypy", dict)) for key in section}
    if tool == "mypy" and settings & {"files", "packages", "modules"}:
        return []
    package = join(project.import_folder, project.name.replace("-", "_"))
    folder = package if f"{package}/__init__.py" in project.change.before else project.import_folder
    return [relpath(f"/{folder}", f"/{project.root}")]


def _is_set(tool: str, project: PythonProject) -> bool:
    """Return whether the project has settings for a tool, or lists it as one that needs none."""
    if tool == "black" and tool in map(get_package_name, project.list_tool_requirements()):
        return True
    section = "ruff.format" if tool == "ruff format" else tool.split()[0]
    has_section = section in project.setup_cfg or section in project.tox_ini
    has_file = any(join(project.root, name) in project.change.before for name in _TOOLS[tool].config_files)
    return has_section or has_file or bool(look_up(project.manifest, f"tool.{section}", dict))
