"""Builds the recipe that runs `go test -json` on the packages that a commit changed, and their neighbours."""

import re
import shlex
from posixpath import basename, dirname, join

from fairtrial.mining.change import CommitChange, filter_under
from fairtrial.mining.toolchains import recipe
from fairtrial.mining.toolchains.recipe import SuiteRecipe, format_suite_step, make_relative_path, prefix_with_cd
from fairtrial.trees.tree import parent_paths

_MAX_PACKAGES = 3
_MANIFESTS = ("go.mod", "go.sum", "go.work", "go.work.sum")
# Go ships its library as source, and every run would otherwise compile it again.
_PRECOMPILE_COMMAND = "go build testing testing/internal/testdeps database/sql encoding/json net/http/httptest"


def list_test_files(change: CommitChange) -> list[str]:
    """Return the Go test files in the mined folder, outside vendor/ and testdata/."""
    found = (path for path in filter_under(change.path, sorted(change.after)) if path.endswith("_test.go"))
    return [path for path in found if not re.search(r"(^|/)(vendor|testdata)/", path)]


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return the recipe that runs a commit's Go tests, or none if they are in no Go module."""
    packages, changed_tests = sorted({dirname(path) for path in files}), change.changed_tests
    touched = {next((p for p in (*parent_paths(path), "") if p in packages), None) for path in changed_tests}
    changed = {dirname(path) for path in change.changed_source}
    packages.sort(key=lambda p: (p not in touched, p not in changed))
    module = _find_module_folder(change, packages[0])
    if module is None:
        return []
    own = [package for package in packages if _find_module_folder(change, package) == module]
    first = [package for package in own if package in touched]
    own.sort(key=lambda p: (p not in first, p not in changed, -recipe.count_shared_folders(f"{p}/", changed_tests)))
    chosen = sorted(own[: max(_MAX_PACKAGES, len(first))])
    targets = shlex.join(make_relative_path(package, module) for package in chosen)
    manifests = {path for path in change.after if basename(path) in _MANIFESTS}
    tests = [path for path in files if dirname(path) in chosen]
    command = f"go test -json -count=1 -vet=off {targets} 2>&1 | {format_suite_step('go')}"
    only = SuiteRecipe(
        command=prefix_with_cd(module, command),
        hidden_files=frozenset(recipe.choose_support_files(change, tests, files) | manifests),
        scope_note=recipe.describe_suite_scope(len(chosen), len(packages), "packages with tests"),
        programs=("go",),
        task_keys=_build_setup_keys(change, module),
        # A test file of the agent's could hold a TestMain, or clash with a hidden test's name.
        remove_patterns=("*_test.go", *_MANIFESTS),
    )
    return [only]


def _find_module_folder(change: CommitChange, package: str) -> str | None:
    return next((p for p in (package, *parent_paths(package), "") if join(p, "go.mod") in change.before), None)


def _build_setup_keys(change: CommitChange, module: str) -> dict[str, object]:
    is_vendored = join(module, "vendor/modules.txt") in change.before
    if is_vendored or not re.search(r"(?m)^require\b", change.read_text(join(module, "go.mod"), old=True)):
        return {"setup": _PRECOMPILE_COMMAND, "setup_files": []}
    setup = prefix_with_cd(module, f"go mod download -modcacherw && {_PRECOMPILE_COMMAND}")
    return {"setup": setup, "setup_files": list(_MANIFESTS)}


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipes that install the project."""
    return []
