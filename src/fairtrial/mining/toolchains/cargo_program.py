"""Runs a mined task's Rust tests. Written by `fairtrial mine`; it needs only the standard library.

It puts the tests in inline/ in place of those in the source files, runs each target that cargo.json names by itself,
so that one which does not compile costs only its own tests, and lists the results in $TMPDIR/tests.jsonl.
"""

from __future__ import annotations

import json
import os
import re
import runpy
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_HELPERS = Path(__file__).parent
_RESULT_LINE = re.compile(r"^test (\S+)(?: - should panic)? \.\.\. (ok|FAILED|ignored)(?:,.*)?$", re.MULTILINE)
_STATUSES = {"ok": "passed", "FAILED": "failure", "ignored": "skipped"}
_LIBRARY_KINDS = {"lib", "rlib", "dylib", "cdylib", "staticlib", "proc-macro"}
# Under `#![deny(warnings)]`, a newer compiler or a helper that only the agent's own tests used would stop the build.
_COMPILER_WRAPPER = '#!/bin/sh\ncase "$*" in *--cap-lints*) exec "$@";; esac\nexec "$@" --cap-lints allow\n'


def main() -> None:
    """Run the suite from the workspace's folder."""
    plan = json.loads((_HELPERS / "cargo.json").read_bytes())
    tree = Path.cwd().joinpath(*[".."] * len(Path(plan["root"]).parts)).resolve()
    wrapper = Path(os.environ["TMPDIR"], "rustc-without-lints")
    wrapper.write_text(_COMPILER_WRAPPER)
    wrapper.chmod(0o755)
    os.environ.update(RUSTC_WORKSPACE_WRAPPER=str(wrapper), CARGO_INCREMENTAL="0", CARGO_TERM_COLOR="never")
    for package in plan["packages"]:
        put_hidden_tests(tree, package["folder"])
    with open(os.path.join(os.environ["TMPDIR"], "tests.jsonl"), "w") as results:
        for package in plan["packages"]:
            for group, command, path in list_targets(tree, package):
                if path in package["own_harness"]:  # what it prints has no known form
                    found = run_whole_target(command)
                else:
                    found = run_target(command)
                    if found is None and path not in package["tests"] and add_missing_imports(tree, plan["imports"]):
                        found = run_target(command)
                results.writelines(json.dumps([group, name, status]) + "\n" for name, status in found or ())


def put_hidden_tests(tree: Path, package: str) -> None:
    """Replace the tests in each of a package's source files by the hidden ones, or by none."""
    replace_inline_tests = runpy.run_path(str(_HELPERS / "rust_tests.py"))["replace_inline_tests"]
    for folder, subfolders, names in os.walk(tree / package):
        others = ("Cargo.toml", "CACHEDIR.TAG")  # another package, or what Cargo built
        subfolders[:] = [n for n in subfolders if n[0] != "." and not any(Path(folder, n, o).exists() for o in others)]
        for file in (Path(folder, name) for name in names if name.endswith(".rs")):
            path = file.relative_to(tree)
            if file.is_file() and not file.is_symlink() and not (_HELPERS.parent / path).exists():
                hidden = _HELPERS / "inline" / path
                _write(file, replace_inline_tests(_read(file), _read(hidden) if hidden.is_file() else ""))


def add_missing_imports(tree: Path, imports: dict[str, dict[str, str]]) -> bool:
    """Give the tests what the real fix imports and the graded code does not. Return whether there was any.

    Tests see their file's imports through `use super::*`, and a sound solution may have no use for some of those.
    """
    split_inline_tests = runpy.run_path(str(_HELPERS / "rust_tests.py"))["split_inline_tests"]
    has_added = False
    while imports:
        path, wanted = imports.popitem()
        if (tree / path).is_file():
            text = _read(tree / path)
            code = re.sub("//.*", "", split_inline_tests(text)[0])
            for name, source in wanted.items():
                if not re.search(rf"(?<![:.])\b{name}\b|\buse\b[^;]*\b{name}\b(?!::(?!{{\s*self))", code):
                    text, has_added = f"{text}\n#[cfg(test)]\nuse {source};\n", True
            if has_added:
                _write(tree / path, text)
    return has_added


def list_targets(tree: Path, package: dict[str, Any]) -> Iterator[tuple[str, list[str], str]]:
    """Yield each of a package's targets to test: the start of its tests' IDs, its command and its first file."""
    manifest = tree / package["folder"] / "Cargo.toml"
    command = ["cargo", "metadata", "--offline", "--no-deps", "--format-version=1", f"--manifest-path={manifest}"]
    described = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    for found in json.loads(described.stdout)["packages"] if described.returncode == 0 else ():
        if Path(found["manifest_path"]).resolve() != manifest:
            continue
        # Without a feature that the fix adds, its tests are absent, and the others still run.
        features = [f"--features={name}" for name in package["features"] if name in found["features"]]
        test = ["cargo", "test", "--offline", *package["select"], *features]
        for target in found["targets"]:
            path = os.path.relpath(os.path.realpath(target["src_path"]), tree)
            if target["kind"] == ["test"] and path in package["tests"]:
                yield path, [*test, f"--test={target['name']}"], path
            elif target["kind"] == ["bin"] and target.get("test", True):
                yield path, [*test, f"--bin={target['name']}"], path
            elif _LIBRARY_KINDS.intersection(target["kind"]) and target.get("test", True):
                yield found["name"], [*test, "--lib"], path


def run_target(command: list[str]) -> list[tuple[str, str]] | None:
    """Return the name and status of each of a target's tests, or None if it does not compile."""
    _, output = _run(command)
    if not re.search(r"^running \d+ tests?$", output, re.MULTILINE):
        return None
    # What follows is the failed tests' own output, which could look like anything.
    results = _RESULT_LINE.findall(output.partition("\nfailures:\n")[0])
    found = [(name, _STATUSES[word]) for name, word in results]
    if not re.search(rf"^running {len(found)} tests?$", output, re.MULTILINE):
        # One test ended the process, as a stack overflow does, or wrote into the middle of another's line.
        listed = re.findall(r"^(\S+): test$", _run([*command, "--", "--list"], show=False)[1], re.MULTILINE)
        found = [(name, status) for name, status in found if name in listed]
        for name in sorted(set(listed).difference(name for name, _ in found)):
            code, output = _run([*command, "--", "--exact", name])
            has_passed = code == 0 and "test result: ok. 1 passed" in output
            found.append((name, "passed" if has_passed else "skipped" if "; 1 ignored" in output else "failure"))
    return found


def run_whole_target(command: list[str]) -> list[tuple[str, str]] | None:
    """Return one result for a target with a harness of its own, by its exit status, or None if it does not compile."""
    if _run([*command, "--no-run"])[0] != 0:
        return None
    return [("all", "passed" if _run(command)[0] == 0 else "failure")]


def _run(command: list[str], *, show: bool = True) -> tuple[int, str]:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
    if show:
        sys.stdout.buffer.write(done.stdout[-200_000:])
        sys.stdout.buffer.flush()
    return done.returncode, done.stdout.decode(errors="replace")


def _read(file: Path) -> str:
    return file.read_bytes().decode(errors="surrogateescape")


def _write(file: Path, text: str) -> None:
    if text != _read(file):
        file.write_bytes(text.encode(errors="surrogateescape"))


if __name__ == "__main__":
    main()
