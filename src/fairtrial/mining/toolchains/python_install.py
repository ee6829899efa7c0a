"""Writes the `setup` script that installs a Python project, its dependencies and its tools into .venv with uv."""

import re
import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from posixpath import dirname, join
from typing import Any

from packaging.utils import canonicalize_name

from fairtrial.mining.toolchains.python_hooks import Hooks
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
    get_package_name,
    look_up,
    read_locked_versions,
    read_toml,
)

_UV_VERSIONS = ">=0.9,<0.15"
# No test imports these, so their byte code is not worth making.
_TOOL_PACKAGE = re.compile(
    r"(ruff|black|isort|flake8|pylint|mypy|pyright|types|sphinx|myst|mkdocs|furo|tox|nox|pre-commit|twine|build|wheel"
    r"|hatch|flit|pip|setuptools|pytest|ipython|ipdb|jupyter)(-.*)?"
)
_GET_UV = """\
set -e
python=$(python3 -c 'import sys; print(sys._base_executable)')
if ! "$python" -c 'import pip' 2>/dev/null; then
  python3 -m venv "$TMPDIR/pip" || {{ echo "error: uv cannot be fetched without Python's pip or venv."; exit 1; }}
  python=$TMPDIR/pip/bin/python
fi
"$python" -m pip install -q --disable-pip-version-check --no-cache-dir --no-compile --target "$TMPDIR/uv" {uv}
mkdir -p "$HOME/.toolchain" && uv=$HOME/.toolchain/uv && mv "$TMPDIR/uv/bin/uv" "$uv"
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
    lock, local = project.lock_file, [each for each in project.list_local_projects() if each.is_installable]
    uses_uv, uses_poetry = lock.endswith("uv.lock"), bool(look_up(project.manifest, "tool.poetry", dict))
    uses_tox = bool(project.read_text("tox.ini") + project.read_text("tox.toml")) or "tox" in look_up(
        project.manifest, "tool", dict
    )
    # pip holds copies of several popular packages, so it is left out where the project has another installer.
    has_pip = not (uses_uv or uses_poetry)
    editable = [] if shared else [word for each in local for word in ("-e", f"./{each.root}")]
    uv = convert_poetry_range(look_up(project.manifest, "tool.uv.required-version", str)) or _UV_VERSIONS
    steps = [
        _GET_UV.format(
            uv=shlex.quote(f"uv{uv}"),
            pythons=shlex.quote(project.python_range or ">=3.8"),
            editable="".join(f"{shlex.quote(word)} " for word in editable),
            date=_choose_date(project, shared),
        )
    ]
    if not shared:
        steps.append(f"export SETUPTOOLS_SCM_PRETEND_VERSION={UNKNOWN_VERSION} PDM_BUILD_SCM_VERSION={UNKNOWN_VERSION}")
    needed, wanted = project.list_test_requirements(), project.list_tool_requirements()
    links = [step for each in local if shared and each.name for step in _list_link_steps(each)]
    if uses_uv:
        steps += [_format_uv_sync(project, shared), *links]
        wanted = []
    elif lock:
        pins = "".join(f"{pin}\n" for pin in read_locked_versions(read_toml(project.change, lock)))
        steps += [format_write('"$TMPDIR/pins.txt"', pins), *links]
        locked = set(map(get_package_name, pins.splitlines()))
        both = sorted({*needed, *(line for line in wanted if get_package_name(line) in locked)})
        steps += [f"add {shlex.join(both)}"] if both else []
        wanted = [line for line in wanted if line not in both and get_package_name(line) != "poetry"]
    else:
        # Only the build backend knows the extras of a setup.py. uv passes over those that do not exist.
        extras = ["-e", f"./{project.root}[{','.join(_find_script_extras(project))}]"] if editable else []
        steps += [*links, f"add_dated {shlex.join(['pytest', *extras, *needed])}"]
    declared = {*map(get_package_name, [*needed, *project.list_tool_requirements()]), project.name}
    wanted = [line for line in wanted if line not in needed]
    wanted += [line for line in hooks.requirements if get_package_name(line) not in declared]
    others = ["pytest", *tools, *["pre-commit"] * bool(hooks.offline_config), *["tox"] * uses_tox]
    wanted += [name for name in others if name not in map(get_package_name, wanted) and name != project.name]
    wanted += ["pip", *(project.build_requirements if local else ())] if has_pip else []
    steps.append(_ADD_TOOLS.format(tools=shlex.join(wanted)))
    if uses_poetry:
        steps += _list_poetry_steps(project)
    steps += list_offline_steps(
        has_pip=has_pip, uses_poetry=uses_poetry, uses_tox=uses_tox, hooks_config=hooks.offline_config
    )
    imported = sorted({name for name in map(get_package_name, needed) if not _TOOL_PACKAGE.fullmatch(name)})
    keys: dict[str, Any] = {"setup": "\n".join([*steps, _MAKE_BYTE_CODE.format(names=imported), ""])}
    if shared:
        folders = {dirname(lock), *(each.root for each in project.list_local_projects())}
        seen = [lock, join(dirname(lock), "uv.toml"), *(join(folder, "pyproject.toml") for folder in sorted(folders))]
        keys["setup_files"] = ["/" + re.sub(r"[][*?\\]", r"\\\g<0>", path) for path in seen] if uses_uv else []
    if "pytest-randomly" in declared and "pytest-randomly" not in map(get_package_name, needed):
        keys["env"] = {"PYTEST_ADDOPTS": "-p no:randomly"}  # it is for a special run, but would shuffle every run
    return keys


def _choose_date(project: PythonProject, shared: bool) -> str:
    """Return the time after which no release is used, for the packages that no lock file names."""
    time = datetime.fromisoformat(project.change.date).astimezone(UTC)
    lock = project.change.read_text(project.lock_file, old=True)
    if not shared:
        return f"{time:%Y-%m-%dT%H:%M:%SZ}"
    # Each of these is the same for neighbouring commits, which can then share a build.
    if uploads := re.findall(r'upload[-_]time = "(\d{4}-\d\d-\d\d)T', lock):
        return f"{max(uploads)}T23:59:59Z"
    start = time.replace(month=(time.month - 1) // 3 * 3 + 1, day=1) if lock else time - timedelta(time.weekday())
    return f"{start:%Y-%m-%d}T00:00:00Z"


def _is_wanted_group(name: str) -> bool:
    return any(pattern.fullmatch(canonicalize_name(name)) for pattern in (TEST_GROUP, DEV_GROUP, TOOL_GROUP))


def _find_script_extras(project: PythonProject) -> list[str]:
    names = set(re.findall(r"""["']([\w-]+)["']\s*[]:]""", project.read_text("setup.py")))
    return sorted(filter(_is_wanted_group, names))


def _format_uv_sync(project: PythonProject, shared: bool) -> str:
    sync = ["sync", "-q", "--frozen", "--project", f"./{project.root}", *["--no-install-local"] * shared]
    more = []
    for option, place in (("--group", "dependency-groups"), ("--extra", "project.optional-dependencies")):
        more += [f"{option}={name}" for name in look_up(project.manifest, place, dict) if _is_wanted_group(name)]
    if len(project.list_local_projects()) > 1:
        more.append("--all-packages")
    plain = f'"$uv" {shlex.join(sync)}'
    # Groups may be declared to conflict, or be newer than the lock file.
    return f"{plain} {shlex.join(more)} || {plain}" if more else plain


def _list_poetry_steps(project: PythonProject) -> list[str]:
    """Return the commands that install Poetry apart from the project, at the version that wrote the lock file."""
    version = re.search(r"@generated by Poetry (\d[\d.]*\d)", project.read_text("poetry.lock")[:200])
    poetry = f'--python "$HOME/.toolchain/poetry" poetry{f"=={version[1]}" if version else ""}'
    return [
        ': > "$TMPDIR/pins.txt"',
        '"$uv" venv -q --no-project "$HOME/.toolchain/poetry"',
        f'add_dated {poetry} || add {poetry} || note "Poetry could not be installed."',
    ]


def _list_link_steps(project: PythonProject) -> Iterator[str]:
    """Yield the commands that install a project's metadata, its programs and the path of its source, and no code.

    That is all that an editable install leaves, and it can be written without the source. It also stands in for the
    project wherever a dependency asks for it, so that no release of it is fetched.
    """
    stem = f"{project.name.replace('-', '_')}-{project.version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {project.name}", f"Version: {project.version}"]
    metadata += [f"Requires-Dist: {line}" for line in project.dependencies]
    entry_points = []
    for group, table in project.entry_points.items():
        entry_points += [
            f"[{group}]",
            *(f"{name} = {value}" for name, value in table.items() if isinstance(value, str)),
        ]
    files = {
        "METADATA": metadata,
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": list(filter(str.isprintable, entry_points)),
    }
    files["RECORD"] = [f"{stem}.pth,,", *(f"{stem}.dist-info/{name},," for name in (*files, "RECORD"))]
    info, wheel = f'"$TMPDIR/{stem}.dist-info"', f"$TMPDIR/{stem}-py3-none-any.whl"
    yield f"mkdir -p {info}"
    for name, lines in files.items():
        yield format_write(f"{info}/{name}", "".join(f"{line}\n" for line in lines))
    yield f"""printf '%s\\n' "$PWD"/{shlex.quote(project.import_folder)} > "$TMPDIR/{stem}.pth\""""
    yield f'python3 -m zipfile -c "{wheel}" {info} "$TMPDIR/{stem}.pth"'
    yield f'"$uv" pip install -q --no-deps "{wheel}"'
    yield f'echo "{project.name} @ file://{wheel}" >> "$TMPDIR/local.txt"'
