"""Finds the real Rust programs behind rustup's proxies. It only reads rustup's folder, so nothing is downloaded.

So `programs = ["cargo"]` gives one installed toolchain. `cargo +nightly`, rust-toolchain.toml and the operator's
~/.cargo have no effect. If a task lists `rustup` too, its `setup` must install the toolchain.
"""

import filecmp
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from fairtrial.core.errors import BadInput

# Cargo looks for these on PATH.
_COMPANIONS = ("rustc", "rustdoc", "cargo-clippy", "clippy-driver", "cargo-fmt", "rustfmt")


def is_proxy(program: Path) -> bool:
    """Return whether `program` is rustup under the name of a Rust tool, as a link or as a copy."""
    if program.name not in ("cargo", *_COMPANIONS):
        return False
    rustup = program.with_name("rustup")
    is_copy = rustup.is_file() and filecmp.cmp(program, rustup)
    return is_copy or program.resolve().name in ("rustup", "rustup-init")


def find_toolchain(name: str, environ: Mapping[str, str]) -> Path | None:
    """Return the folder of the installed toolchain that a name such as "stable" or "1.80" stands for, or None."""
    # A folder's name ends in the platform, which starts with a letter. A nightly's date does not.
    pattern = re.compile(re.escape(name) + r"((\.\d+)?-[a-z].*)?")
    folders = [path for path in sorted(_get_home(environ).glob("toolchains/*")) if pattern.fullmatch(path.name)]
    return min(folders, key=lambda path: len(path.name)).resolve() if folders else None


def resolve_proxy(program: str, task_env: Mapping[str, str], environ: Mapping[str, str]) -> Path:
    """Return the path of `program` in the toolchain that RUSTUP_TOOLCHAIN names, or else in rustup's default one."""
    name = task_env.get("RUSTUP_TOOLCHAIN") or environ.get("RUSTUP_TOOLCHAIN") or _read_default_toolchain(environ)
    if not name:
        raise BadInput(f"`{program}` is rustup's, and rustup has no default toolchain. Run `rustup default stable`.")
    folder = find_toolchain(name, environ)
    if folder is None:
        raise BadInput(f"The Rust toolchain {name!a} is not installed. Install it with `rustup toolchain install`.")
    if not (folder / "bin" / program).is_file():
        raise BadInput(f"The Rust toolchain {name!a} has no `{program}`. Add it with `rustup component add`.")
    return (folder / "bin" / program).resolve()


def list_companions(program: Path) -> dict[str, Path]:
    """Return the compiler, linter and formatter beside a toolchain's own `cargo`. None for any other program."""
    if program.name != "cargo" or not (program.parent.parent / "lib/rustlib").is_dir():
        return {}
    return {name: program.with_name(name) for name in _COMPANIONS if program.with_name(name).is_file()}


def _get_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("RUSTUP_HOME") or Path(environ.get("HOME") or Path.home(), ".rustup"))


def _read_default_toolchain(environ: Mapping[str, str]) -> str:
    try:
        return str(tomllib.loads((_get_home(environ) / "settings.toml").read_text()).get("default_toolchain", ""))
    except (OSError, ValueError):
        return ""
