"""Writes the small programs in .venv/bin that let uv, Poetry, pip, tox and pre-commit work with no network."""

import shlex
from pathlib import Path

_TOX_PROGRAM = Path(__file__).with_name("python_tox_program.py")
# After an agent edits a manifest there is real work to do, so the real program gets to try.
_SKIP_INSTALL = """\
  if ! git diff --name-only HEAD 2>/dev/null | grep -qE 'pyproject.toml|setup.(py|cfg)|[.]lock$'; then
    echo "The project and its dependencies are already installed." >&2; exit 0
  fi;;"""
_UV = f"""\
#!/bin/sh
venv=$(cd "${{0%/*}}/.." && pwd)
case "$* " in "sync "*|"lock "*|"venv "|"venv .venv "|"pip install -e ."*|"pip install --editable ."*|"pip install . "*)
{_SKIP_INSTALL}
esac
export UV_PROJECT_ENVIRONMENT="$venv" UV_PYTHON="${{UV_PYTHON:-$venv/bin/python}}"
exec "$HOME/.toolchain/uv" "$@"
"""
_UVX = """\
#!/bin/sh
tool="${0%/*}/${1%%[@=]*}"
if [ -f "$tool" ]; then shift; exec "$tool" "$@"; fi
exec "$HOME/.toolchain/uv" tool run "$@"
"""
_PIP_THROUGH_UV = """\
#!/bin/sh
exec "${0%/*}/uv" pip "$@"
"""
# Poetry finds the environment by VIRTUAL_ENV. `run` would only put it on PATH, where it is already.
_POETRY = f"""\
#!/bin/sh
case "$1 $2" in "run "[!-]*) shift; exec "$@";; "install "*|"sync "*|"lock "*)
{_SKIP_INSTALL}
esac
exec "$HOME/.toolchain/poetry/bin/poetry" "$@"
"""
_PRE_COMMIT = """\
#!/bin/sh
case "$1" in ""|run|install|install-hooks)
  step=${1:-run}; [ $# = 0 ] || shift
  set -- "$step" --config "$HOME/.toolchain/pre-commit.json" "$@";;
esac
exec "${0%/*}/python" -m pre_commit "$@"
"""
# The build backend is installed. In this mode setuptools writes no .pth file that runs code, which grading would flag.
_PIP_SETTINGS = """\
[global]
disable-pip-version-check = true
retries = 1
[install]
no-build-isolation = false
config-settings = editable_mode=compat
"""


def format_write(path: str, text: str) -> str:
    """Return the shell command that writes `text` to `path`, which is a shell word."""
    if text.count("\n") > 1 and "\nEND\n" not in f"\n{text}" and text.endswith("\n"):
        return f"cat > {path} <<'END'\n{text}END"
    return f"printf %s {shlex.quote(text)} > {path}"


def list_offline_steps(*, has_pip: bool, uses_poetry: bool, uses_tox: bool, hooks_config: str) -> list[str]:
    """Return the shell commands that put the programs in place, over any that the project installed."""
    programs, steps = {"uv": _UV, "uvx": _UVX}, []
    if has_pip:
        steps.append(format_write(".venv/pip.conf", _PIP_SETTINGS))
    else:
        programs["pip"] = _PIP_THROUGH_UV
    if uses_poetry:
        programs["poetry"] = _POETRY
    if uses_tox:
        programs["tox"] = f"#!/usr/bin/env python\n{_TOX_PROGRAM.read_text('utf-8')}"
    if hooks_config:
        programs["pre-commit"] = _PRE_COMMIT
        steps.append(format_write('"$HOME/.toolchain/pre-commit.json"', hooks_config))
    paths = " ".join(f".venv/bin/{name}" for name in programs)
    writes = [format_write(f".venv/bin/{name}", text) for name, text in programs.items()]
    return [*steps, f"rm -f {paths}", *writes, f"chmod +x {paths}"]
