"""Go: `go test -json`, on the touched packages and their neighbours."""

import re
import shlex

from fairtrial.authoring.mining.split import Change, folder_of, inside, name_of, under
from fairtrial.authoring.mining.toolchains.recipe import Recipe, closeness, helper, relative, scope, support, within
from fairtrial.trees.tree import parents

_PACKAGES = 3
_MANIFESTS = ("go.mod", "go.sum", "go.work", "go.work.sum")
# Go ships its library as source, and every run would otherwise compile it again.
_WARM = "go build testing testing/internal/testdeps database/sql encoding/json net/http/httptest"


def test_files(change: Change) -> list[str]:
    found = (path for path in under(change.path, sorted(change.after)) if path.endswith("_test.go"))
    return [path for path in found if not re.search(r"(^|/)(vendor|testdata)/", path)]


def recipes(change: Change, files: list[str]) -> list[Recipe]:
    packages = sorted({folder_of(path) for path in files})
    touched = {next((p for p in (*parents(path), "") if p in packages), None) for path in change.tests}
    packages.sort(key=lambda p: (p not in touched, p not in map(folder_of, change.source)))
    module = _module(change, packages[0])
    if module is None:
        return []
    own = [package for package in packages if _module(change, package) == module]
    first = [package for package in own if package in touched]
    changed = {folder_of(path) for path in change.source}
    own.sort(key=lambda p: (p not in first, p not in changed, -closeness(f"{p}/", change.tests)))
    chosen = sorted(own[: max(_PACKAGES, len(first))])
    targets = shlex.join(relative(package, module) for package in chosen)
    manifests = {path for path in change.after if name_of(path) in _MANIFESTS}
    tests = [path for path in files if folder_of(path) in chosen]
    return [
        Recipe(
            command=within(module, f"go test -json -count=1 -vet=off {targets} 2>&1 | {helper('go')}"),
            hidden=frozenset(support(change, tests, files) | manifests),
            scope=scope(len(chosen), len(packages), "packages with tests"),
            needs=("go",),
            keys=_environment(change, module),
            # A test file of the agent's could hold a TestMain, or clash with a hidden test's name.
            clear=("*_test.go", *_MANIFESTS),
        )
    ]


def _module(change: Change, package: str) -> str | None:
    return next((p for p in (package, *parents(package), "") if inside(p, "go.mod") in change.before), None)


def _environment(change: Change, module: str) -> dict[str, object]:
    is_vendored = inside(module, "vendor/modules.txt") in change.before
    if is_vendored or not re.search(r"(?m)^require\b", change.text(inside(module, "go.mod"), old=True)):
        return {"setup": _WARM, "setup_files": []}
    return {"setup": within(module, f"go mod download -modcacherw && {_WARM}"), "setup_files": list(_MANIFESTS)}
