"""Builds the recipe that runs `go test -json` on the packages that a commit changed, and their neighbours.

The `lint` check is golangci-lint or Staticcheck if the project uses it and it is on PATH or in go.mod. Otherwise it is
`go vet`. The `format` check is `gofmt`.
"""

import re
import shlex
import shutil
from dataclasses import replace
from posixpath import basename, dirname, join

from fairtrial.mining.change import CommitChange, filter_under
from fairtrial.mining.toolchains import recipe
from fairtrial.mining.toolchains.recipe import (
    ProjectCommand,
    SuiteRecipe,
    format_suite_step,
    make_relative_path,
    prefix_with_cd,
)
from fairtrial.trees.tree import parent_paths

_MAX_PACKAGES = 3
_MANIFESTS = ("go.mod", "go.sum", "go.work", "go.work.sum")
_COMMON_LIBRARY = ("testing", "testing/internal/testdeps", "database/sql", "encoding/json", "net/http/httptest")
# `go vet` analyses every package that is imported, and caches what it learns of them.
_VET_LIBRARY = """echo 'package a; import _ "testing"' > "$TMPDIR/a.go"\ngo vet "$TMPDIR/a.go" || true"""
# gofmt is not on a sandbox's PATH, and it must be the one that belongs to this Go.
_LINK_GOFMT = 'mkdir -p "$HOME/.toolchain/bin"\nln -s "$(go env GOROOT)/bin/gofmt" "$HOME/.toolchain/bin/gofmt"'
# `gofmt -l` exits 0 whatever it lists.
_FORMAT_COMMAND = "! find . -name '*.go' ! -path '*/vendor/*' ! -path '*/testdata/*' -exec gofmt -l {} + 2>&1 | grep ."
# For each linter: its arguments, and a regex for the files that configure it. The best comes first.
_LINTERS = {
    "golangci-lint": ("run --fix=false ./...", r"\.golangci\.(ya?ml|toml|json)"),
    "staticcheck": ("./...", r"staticcheck\.conf"),
}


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
    install = _build_install(change, module)
    tests = [path for path in files if dirname(path) in chosen]
    command = f"go test -json -count=1 -vet=off {targets} 2>&1 | {format_suite_step('go')}"
    only = replace(
        install,
        command=prefix_with_cd(module, command),
        hidden_files=frozenset(recipe.choose_support_files(change, tests, files) | install.hidden_files),
        scope_note=recipe.describe_suite_scope(len(chosen), len(packages), "packages with tests"),
        # A test file of the agent's could hold a TestMain, or clash with a hidden test's name.
        remove_patterns=("*_test.go", *_MANIFESTS),
    )
    return [only]


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipe that downloads what the mined folder's Go module needs, if it is in one."""
    module = _find_module_folder(change, change.path)
    return [] if module is None else [_build_install(change, module)]


def _find_module_folder(change: CommitChange, package: str) -> str | None:
    return next((p for p in (package, *parent_paths(package), "") if join(p, "go.mod") in change.before), None)


def _build_install(change: CommitChange, module: str) -> SuiteRecipe:
    """Return a recipe with no command, whose `setup` downloads a module's dependencies and compiles the common ones."""
    manifest = change.read_text(join(module, "go.mod"), old=True)
    is_vendored = join(module, "vendor/modules.txt") in change.before
    downloads = not is_vendored and bool(re.search(r"(?m)^require\b", manifest))
    tools = [words[0] for words in _read_directive(manifest, "tool")]
    steps = ["set -e"]
    if downloads:
        steps.append(prefix_with_cd(module, "go mod download -modcacherw"))
    # Go ships its library as source, and every run would otherwise compile it, and the dependencies, again.
    steps += [shlex.join(["go", "build", *_COMMON_LIBRARY]), _VET_LIBRARY]
    if downloads:
        direct = [words[0] for words in _read_directive(manifest, "require") if "indirect" not in words]
        # A module's top folder need not be a package, and a package need not compile here.
        packages = (
            f"$(go list -e -f '{{{{if not .Incomplete}}}}{{{{.ImportPath}}}}{{{{end}}}}' -- {shlex.join(direct)})"
        )
        steps += [f"go build testing {packages} || true"] if direct else []
        steps += [f"go tool -n {shlex.quote(tool)} || true" for tool in tools]
    programs, linters = _find_linters(change, module, tools)
    commands = [ProjectCommand("lint", command) for command in (*linters, "go vet ./...")]
    commands.append(ProjectCommand("format", _FORMAT_COMMAND))
    return SuiteRecipe(
        command="",
        hidden_files=frozenset(path for path in change.after if basename(path) in _MANIFESTS),
        scope_note="",
        programs=("go", *programs),
        task_keys={"setup": "\n".join([*steps, _LINK_GOFMT, ""]), "setup_files": list(_MANIFESTS) if downloads else []},
        project_commands=tuple(ProjectCommand(kind, prefix_with_cd(module, command)) for kind, command in commands),
    )


def _read_directive(manifest: str, name: str) -> list[list[str]]:
    """Return the words of each entry of a directive in go.mod, whether it is on one line or in a block."""
    found = re.findall(rf"(?ms)^{name}\s*\((.*?)^\s*\)|^{name}[ \t]+([^(\n][^\n]*)", manifest)
    entries = (line.split() for block, single in found for line in (block or single).splitlines())
    return [words for words in entries if words and not words[0].startswith(("//", "-"))]


def _find_linters(change: CommitChange, module: str, tools: list[str]) -> tuple[list[str], list[str]]:
    """Return the programs to take from PATH, and the commands, of the linters that the project uses.

    One that is neither a tool in go.mod nor on PATH is left out, since it takes minutes to compile.
    """
    folders = {module, *parent_paths(module), ""}
    names = [basename(path) for path in change.before if dirname(path) in folders]
    scripts = [
        path for path in change.before if path == join(module, "Makefile") or dirname(path) == ".github/workflows"
    ]
    text = "\n".join(change.read_text(path, old=True) for path in scripts)
    programs, commands = [], []
    for linter, (arguments, settings) in _LINTERS.items():
        if linter in map(basename, tools):
            commands.append(f"go tool {linter} {arguments}")
        elif (linter in text or any(re.fullmatch(settings, name) for name in names)) and shutil.which(linter):
            programs.append(linter)
            commands.append(f"{linter} {arguments}")
    return programs, commands
