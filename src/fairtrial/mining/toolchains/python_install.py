"""Writes the `setup` script that installs a Python project, its dependencies and its tools into .venv with uv."""

import re
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from posixpath import dirname, join
from typing import Any

from packaging.utils import canonicalize_name

from fairtrial.core.globs import path_to_pattern
from fairtrial.core.hashing import digest
from fairtrial.mining.toolchains.python_hooks import Hooks
from fairtrial.mining.toolchains.python_link import list_link_steps
from fairtrial.mining.toolchains.python_manifests import (
    DEV_GROUP,
    TEST_GROUP,
    TOOL_GROUP,
    UNKNOWN_VERSION,
    PythonProject,
)
from fairtrial.mining.toolchains.python_offline import format_write, list_offline_steps
from fairtrial.mining.toolchains.python_requirements import (
    convert_poetry_range,
    drop_version,
    get_package_name,
    look_up,
)

_UV_VERSIONS = ">=0.9,<0.15"
# No test imports these, so their byte code is not worth making.
_TOOL_PACKAGE = re.compile(
    r"(ruff|black|isort|flake8|pylint|mypy|pyright|types|sphinx|myst|mkdocs|furo|tox|nox|pre-commit|twine|build|wheel"
    r"|hatch|flit|pip|setuptools|pytest|ipython|ipdb|jupyter)(-.*)?"
)
# The later steps call the shell functions that this one defines.
_GET_UV = """\
set -e
fetched=${{FAIRTRIAL_DOWNLOADS:-$TMPDIR}}/uv-{uv_versions}
if [ ! -x "$fetched" ]; then
  python=$(python3 -c 'import sys; print(sys._base_executable)')
  if ! "$python" -c 'import pip' 2>/dev/null; then
    python3 -m venv "$TMPDIR/pip" || {{ echo "error: uv cannot be fetched without Python's pip or venv."; exit 1; }}
    python=$TMPDIR/pip/bin/python
  fi
  "$python" -m pip install -q --disable-pip-version-check --no-cache-dir --no-compile --target "$TMPDIR/uv" {uv}
  part=$(mktemp "$fetched.XXXXXX") && mv "$TMPDIR/uv/bin/uv" "$part" && mv "$part" "$fetched"
fi
mkdir -p "$HOME/.toolchain" && uv=$HOME/.toolchain/uv && cp "$fetched" "$uv"
[ -z "$PIP_INDEX_URL" ] || export UV_INDEX_URL="${{UV_INDEX_URL:-$PIP_INDEX_URL}}"
[ -z "$PIP_EXTRA_INDEX_URL" ] || export UV_EXTRA_INDEX_URL="${{UV_EXTRA_INDEX_URL:-$PIP_EXTRA_INDEX_URL}}"
"$uv" venv -q --no-project --python "$("$uv" python find --no-project {pythons} 2>/dev/null || echo {pythons})" .venv
export UV_PYTHON="$PWD/.venv/bin/python" UV_PROJECT_ENVIRONMENT="$PWD/.venv"
touch "$TMPDIR/local.txt" "$TMPDIR/pins.txt"
note() {{ echo "$*" >> .venv/setup-notes.txt; }}
add() {{ "$uv" pip install --override "$TMPDIR/local.txt" -c "$TMPDIR/pins.txt" {editable}"$@"; }}
add_dated() {{
  add --exclude-newer {date} "$@" 2> "$TMPDIR/log" && return
  grep -qE 'missing an upload date|no publish time' "$TMPDIR/log" || {{ cat "$TMPDIR/log" >&2; return 1; }}
  note "The package index gives no upload times, so today's versions were installed, not those of {date}."
  add "$@"
}}
pin_installed() {{ "$uv" pip freeze -q | sed -n '/==/p' > "$TMPDIR/pins.txt"; }}"""
# One tool that cannot be had should not cost the task, nor change what the tests run on.
_ADD_TOOLS = """\
set -- {tools}
pin_installed
add_dated "$@" || for tool; do
  add_dated "$tool" || add "$tool" || add_dated "${{tool%%[=<>~!;@ ]*}}" || note "$tool could not be installed."
  pin_installed
done"""
# Compiling all that is installed takes many times longer than compiling what a run of the tests loads.
_MAKE_BYTE_CODE = """\
mkdir "$TMPDIR/warm" && cd "$TMPDIR/warm" && cat > test_imports.py <<'END'
import contextlib, importlib.metadata
def test_imports():
    for name in {names}:
        with contextlib.suppress(BaseException):
            for top in {{file.parts[0].partition(".")[0] for file in importlib.metadata.files(name)}}:
                with contextlib.suppress(BaseException):
                    __import__(top)
    assert [0] == [1]
END
"$UV_PYTHON" -m pytest -q --junitxml=junit.xml > /dev/null 2>&1 || true"""


def build_setup_keys(project: PythonProject, hooks: Hooks, tools: Sequence[str], *, shared: bool) -> dict[str, Any]:
    """Return the keys of task.toml that install a project. `tools` are the packages that its checks run.

    A `shared` set-up sees no source, so commits with the same dependencies have one build. The other sees the whole
    tree, and runs the project's build backend.
    """
    local = [each for each in project.local_projects if each.is_installable]
    uv = convert_poetry_range(look_up(project.manifest, "tool.uv.required-version", str)) or _UV_VERSIONS
    steps = [
        _GET_UV.format(
            uv=shlex.quote(f"uv{uv}"),
            uv_versions=digest(uv.encode())[:8],
            pythons=shlex.quote(project.python_range or ">=3.8"),
            editable="" if shared else "".join(f"-e {shlex.quote(f'./{each.root}')} " for each in local),
            date=_choose_date(project, shared),
        )
    ]
    if not shared:
        steps.append(f"export SETUPTOOLS_SCM_PRETEND_VERSION={UNKNOWN_VERSION} PDM_BUILD_SCM_VERSION={UNKNOWN_VERSION}")
    links = [step for each in local if shared and each.name for step in list_link_steps(each)]
    # Versions that are written out are shared by more commits than a lock file, which changes with the manifest.
    reads_lock = project.uses_uv_lock and project.locked_versions is None
    if reads_lock:
        steps += [_format_uv_sync(project, shared), *links]  # in this order, or the sync would remove the links
        not_installed: list[str] = []
    else:
        install, not_installed = _format_locked_install(project) if project.lock_file else _format_install(project)
        steps += [*links, install]
    steps.append(_ADD_TOOLS.format(tools=shlex.join(_list_tools(project, hooks, tools, not_installed))))
    steps += list_offline_steps(project, hooks)
    needed = set(map(get_package_name, project.list_test_requirements()))
    steps.append(_MAKE_BYTE_CODE.format(names=sorted(name for name in needed if not _TOOL_PACKAGE.fullmatch(name))))
    keys: dict[str, Any] = {"setup": "\n".join([*steps, ""])}
    if shared:
        keys["setup_files"] = _list_lock_inputs(project) if reads_lock else []
    if "pytest-randomly" in set(map(get_package_name, project.list_tool_requirements())) - needed:
        keys["env"] = {"PYTEST_ADDOPTS": "-p no:randomly"}  # it is for a special run, but would shuffle every run
    return keys


def _format_install(project: PythonProject) -> tuple[str, list[str]]:
    """Return the command that installs a project with no lock file, and the tools that it may have left out."""
    required, tools = ["pytest", *project.list_test_requirements()], project.list_tool_requirements()
    if project.needs_build:  # only the build backend knows what the extras of a setup.py hold
        names = set(re.findall(r"""["']([\w-]+)["']\s*[]:]""", project.read_text("setup.py")))
        required += ["-e", f"./{project.root}[{','.join(sorted(filter(_is_wanted_group, names)))}]"] if names else []
    tools = [line for line in tools if line not in required]
    alone = f"add_dated {shlex.join(required)}"
    # Together if they agree, since a tool may need an older version of something that the tests use.
    return (f"{alone} {shlex.join(tools)} || {alone}" if tools else alone), tools


def _format_locked_install(project: PythonProject) -> tuple[str, list[str]]:
    """Return the commands that install the locked versions, and the tools that the lock file lacks."""
    pins = project.locked_versions or []
    locked, tools = set(map(get_package_name, pins)), project.list_tool_requirements()
    lines = [*project.list_test_requirements(), *(line for line in tools if get_package_name(line) in locked)]
    # The lock file decides, even where the manifest has moved on.
    wanted = sorted({drop_version(line) if get_package_name(line) in locked else line for line in lines})
    write = format_write('"$TMPDIR/pins.txt"', "".join(f"{pin}\n" for pin in pins))
    install = f"{write}\nadd {shlex.join(wanted)}" if wanted else write
    return install, [line for line in tools if get_package_name(line) not in {*locked, "poetry"}]


def _list_tools(project: PythonProject, hooks: Hooks, checkers: Sequence[str], wanted: list[str]) -> list[str]:
    """Return `wanted` and the other tools that a trial needs. The project's own version of one wins over a hook's."""
    declared = set(map(get_package_name, [*project.list_test_requirements(), *project.list_tool_requirements()]))
    found = wanted + [line for line in hooks.requirements if get_package_name(line) not in declared]
    others = ["pytest", *checkers, *["pre-commit"] * bool(hooks.offline_config), *["tox"] * project.uses_tox]
    if project.uses_pip:
        others += ["pip", *(project.build_requirements if project.is_installable else ())]
    found += [line for line in others if get_package_name(line) not in map(get_package_name, found)]
    return [line for line in found if get_package_name(line) != project.name or line == "pytest"]


def _list_lock_inputs(project: PythonProject) -> list[str]:
    """Return the patterns for the files that `uv sync` reads."""
    top = dirname(project.lock_file)
    folders = sorted({top, *(each.root for each in project.local_projects)})
    seen = [project.lock_file, join(top, "uv.toml"), *(join(folder, "pyproject.toml") for folder in folders)]
    return [path_to_pattern(path) for path in seen]


def _choose_date(project: PythonProject, shared: bool) -> str:
    """Return the time after which no release is used, for the packages that no lock file names."""
    time = datetime.fromisoformat(project.change.date).astimezone(UTC)
    lock = project.change.read_text(project.lock_file, old=True)
    if not shared:
        return f"{time:%Y-%m-%dT%H:%M:%SZ}"
    # Each of these is the same for neighbouring commits, which can then share a build.
    if uploads := re.findall(r'upload[-_]time = "(\d{4}-\d\d-\d\d)T', lock):
        return f"{max(uploads)}T23:59:59Z"
    if lock:  # so only tools are left to choose
        return f"{time.year}-{(time.month - 1) // 3 * 3 + 1:02}-01T00:00:00Z"
    return f"{time:%Y-%m-%d}T23:59:59Z"


def _is_wanted_group(name: str) -> bool:
    return any(pattern.fullmatch(canonicalize_name(name)) for pattern in (TEST_GROUP, DEV_GROUP, TOOL_GROUP))


def _format_uv_sync(project: PythonProject, shared: bool) -> str:
    sync = ["sync", "-q", "--frozen", "--project", f"./{project.root}", *["--no-install-local"] * shared]
    more = []
    for option, place in (("--group", "dependency-groups"), ("--extra", "project.optional-dependencies")):
        more += [f"{option}={name}" for name in look_up(project.manifest, place, dict) if _is_wanted_group(name)]
    if len(project.local_projects) > 1:
        more.append("--all-packages")
    plain = f'"$uv" {shlex.join(sync)}'
    # Groups may be declared to conflict, or be newer than the lock file.
    return f"{plain} {shlex.join(more)} || {plain}" if more else plain
