"""Builds the recipes that run `cargo test` on the packages that a commit changed.

Doctests are not run. They are in the comments that an agent writes, and their names hold line numbers.

Tests in a new source file are not run, since an agent cannot know its name. The commit's tests inside source files
replace the agent's, except under `--test-command`. Versions come from Cargo.lock, or else from the commit's date if
Cargo can do that. A pinned toolchain is used if it is installed. A commit that adds a dependency is rejected. nextest
and private registries need the user's own `setup`. Clippy and `cargo fmt --check` can become checks.
"""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from posixpath import basename, join
from typing import Any

from fairtrial.core import rust_tests
from fairtrial.mining.change import CommitChange, filter_under, is_test_path
from fairtrial.mining.results import SuiteNotStartedError
from fairtrial.mining.toolchains import cargo_inline, cargo_install, recipe
from fairtrial.mining.toolchains.cargo_packages import (
    Manifest,
    find_package,
    find_workspace_folder,
    get_list,
    get_table,
    read_manifests,
)
from fairtrial.mining.toolchains.recipe import ProjectCommand, SuiteRecipe, make_relative_path, prefix_with_cd

_MAX_PACKAGES = 3
_MAX_INTEGRATION_TESTS = 5  # in each package, since each is compiled and linked by itself
_PROGRAM = Path(__file__).with_name("cargo_program.py")
_TEST_ATTRIBUTE = re.compile(r"#\[(\w+::)*(test|rstest|test_case)\b")


def list_test_files(change: CommitChange) -> list[str]:
    """Return the Rust files in the mined folder that are a package's tests, or hold some."""
    manifests = read_manifests(change)
    paths = [path for path in filter_under(change.path, sorted(change.after)) if path.endswith(".rs")]
    own = (path for path in paths if find_package(manifests, path))
    return [path for path in own if is_test_path(path) or _TEST_ATTRIBUTE.search(change.read_text(path))]


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return the recipes that run a commit's Rust tests: with the features that they name, and then without."""
    manifests = read_manifests(change)
    packages = _choose_packages(change, manifests, files)
    if not packages:
        return []
    root = find_workspace_folder(manifests, packages[0])
    if added := cargo_install.list_new_dependencies(change, root):
        raise SuiteNotStartedError(f"it needs a new dependency, which a trial could not fetch: {added[0]}")
    own = [path for path in sorted(change.after) if find_package(manifests, path) in packages]
    sources = [path for path in own if path.endswith(".rs") and not change.is_test_file(path)]
    hidden = _choose_hidden_files(change, packages, own)
    # An agent cannot know the name of a new file, so the tests in one are left out.
    sources = [path for path in sources if path in change.before and path not in hidden]
    inline, inline_before = (cargo_inline.collect_inline_tests(change, sources, old=old) for old in (False, True))
    helpers = {"cargo_tests.py": _PROGRAM.read_bytes(), "rust_tests.py": Path(rust_tests.__file__).read_bytes()}
    imports = {
        path: found for path in sources if (found := cargo_inline.list_imports_for_tests(change.read_text(path)))
    }
    with_features = [_plan_package(change, package, own, root) for package in packages]
    without: list[dict[str, Any]] = [plan | {"features": []} for plan in with_features]
    with_tests = {package.folder for path in files if (package := find_package(manifests, path))}
    scope = recipe.describe_suite_scope(len(packages), len(with_tests), "packages with tests")
    command = recipe.format_helper_command("cargo_tests.py").strip()
    return [
        replace(
            install,
            command=f"({prefix_with_cd(root, command)})\n{recipe.format_suite_step('junit')}",
            hidden_files=hidden,
            scope_note=f"{scope} It runs no doctests.{install.scope_note}",
            # An agent's settings could name another program to run each test with.
            remove_patterns=("*/.cargo/config", "*/.cargo/config.toml"),
            extra_files={
                **helpers,
                **inline,
                "cargo.json": json.dumps({"root": root, "packages": plans, "imports": imports}, indent=1).encode(),
            },
            extra_files_before=dict.fromkeys(inline, b"") | inline_before,
        )
        for plans in ([with_features] if with_features == without else [with_features, without])
        for install in _build_installs(change, root, plans)
    ]


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipes that install the Cargo workspace of the mined folder, if it is in one."""
    manifests = read_manifests(change, old=True)
    nearest = manifests.get(change.path) or find_package(manifests, join(change.path, "Cargo.toml"))
    if nearest is None:
        return []
    return _build_installs(change, find_workspace_folder(manifests, nearest), [{"select": [], "features": []}])


def _choose_packages(change: CommitChange, manifests: dict[str, Manifest], files: list[str]) -> list[Manifest]:
    """Return the packages of one workspace whose tests changed, then some whose code did, or else any with tests."""

    def list_packages(paths: list[str]) -> list[str]:
        found = (find_package(manifests, path) for path in paths)
        return list(dict.fromkeys(package.folder for package in found if package and package.path in change.before))

    with_tests = list_packages(files)
    tested, changed = (
        [folder for folder in list_packages(paths) if folder in with_tests]
        for paths in (change.changed_tests, change.changed_source)
    )
    folders = list(dict.fromkeys(tested + changed)) or with_tests
    roots = [find_workspace_folder(manifests, manifests[folder]) for folder in folders]
    same = [manifests[folder] for folder, root in zip(folders, roots, strict=True) if root == roots[0]]
    return same[: max(_MAX_PACKAGES, len(tested))]


def _choose_hidden_files(change: CommitChange, packages: list[Manifest], own: list[str]) -> frozenset[str]:
    """Return the files that the suite takes whole from the commit. `own` are all the packages' files."""
    tests = [path for path in own if path.endswith(".rs") and change.is_test_file(path)]
    tests += [path for package in packages for path in package.list_integration_tests(change.after)]
    hidden = recipe.choose_support_files(change, tests, ())
    hidden |= {*tests, *filter(cargo_install.CONFIG_FILE.fullmatch, change.after)}
    # A manifest is the agent's to change, unless the hidden tests need what the commit put in it.
    before = read_manifests(change, old=True)
    for package in packages:
        if package.folder not in before or package.test_settings != before[package.folder].test_settings:
            hidden.add(package.path)
    return frozenset(hidden)


def _plan_package(change: CommitChange, package: Manifest, own: list[str], root: str) -> dict[str, Any]:
    """Return what `cargo_program.py` is told about one package."""
    targets, changed = package.list_integration_tests(change.after), change.changed_tests
    stems = {basename(path).partition(".")[0] for path in (*changed, *change.changed_source)} - {"lib", "mod", ""}
    # The first file of a target may only declare the module that changed, or read the data that did.
    related = {path for path in targets if any(stem in path + change.read_text(path) for stem in stems)}
    ranked = sorted(targets, key=lambda path: (path not in changed, path not in related, path))
    chosen = ranked[: max(_MAX_INTEGRATION_TESTS, len(targets.keys() & changed))]
    features = {
        name for path in chosen if path in changed for name in get_list(targets[path], "required-features", str)
    }
    for path in filter_under(package.folder, change.touched):
        if path.endswith(".rs") and path in own:
            features |= cargo_inline.list_mentioned_features(change, path)
    defaults = get_list(get_table(package.keys, "features"), "default", str)
    # By its path, since a dependency may be an earlier release of the same name.
    select = ["--manifest-path", make_relative_path(package.path, root)] if package.folder != root else []
    if "default-members" in get_table(package.keys, "workspace"):
        select += ["--package", package.name]
    return {
        "folder": package.folder,
        "select": select,
        "features": sorted((features & package.features).difference(defaults)),
        "tests": sorted(chosen),
        "own_harness": sorted(path for path in chosen if targets[path].get("harness") is False),
    }


def _build_installs(change: CommitChange, root: str, plans: list[dict[str, Any]]) -> list[SuiteRecipe]:
    """Return the recipes that install a workspace, ready to test and to lint the packages in `plans`."""
    known = {name for manifest in read_manifests(change, old=True).values() for name in manifest.features}
    selections = [
        [*plan["select"], *(f"--features={name}" for name in plan["features"] if name in known)] for plan in plans
    ]

    def for_each_package(subcommand: str, *options: str) -> list[str]:
        return [shlex.join(["cargo", subcommand, *selection, *options]) for selection in selections]

    builds, commands = for_each_package("test", "--no-run") + for_each_package("check", "--tests"), []
    # A newer Clippy warns of more than the project's did, and then only its errors can be a check.
    for options in (("--all-targets", "--", "-D", "warnings"), ("--", "-D", "warnings"), ()):
        lint = " && ".join(for_each_package("clippy", "--no-deps", *options))
        commands.append(ProjectCommand("lint", prefix_with_cd(root, lint)))
    commands.append(ProjectCommand("format", prefix_with_cd(root, "cargo fmt --all --check")))
    installs = cargo_install.build_workspace_installs(change, root, builds)
    return [replace(install, project_commands=tuple(commands)) for install in installs]
