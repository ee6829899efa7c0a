"""Builds the recipes that fill Gradle's cache in `setup`, and run a commit's test classes offline."""

import hashlib
import re
import shlex
import shutil
import string
from posixpath import basename, join

from fairtrial.core.globs import matching_paths
from fairtrial.mining.change import CommitChange
from fairtrial.mining.toolchains import java
from fairtrial.mining.toolchains.recipe import ProjectCommand, SuiteRecipe, make_relative_path, prefix_with_cd
from fairtrial.trees.tree import parent_paths

_SCRIPTS = ("*.gradle", "*.gradle.kts", "*.versions.toml")
_BUILD_FILES = (
    *(*_SCRIPTS, "gradle.properties", "*.lockfile", "gradlew", "**/gradle/**"),
    *("!**/src/main/**", "!**/src/test/**", "**/buildSrc/**", "**/build-logic/**"),
)
_MISSING_DEPENDENCY = r"No cached (version|resource).* available for offline mode"
# By a regex for each plugin, the best of each kind first.
_PLUGIN_TASKS = {
    r"\bcheckstyle\b": ProjectCommand("lint", "checkstyleMain checkstyleTest"),
    r"\bdetekt\b": ProjectCommand("lint", "detekt"),
    r"\bpmd\b": ProjectCommand("lint", "pmdMain"),
    r"\bcom\.github\.spotbugs\b": ProjectCommand("lint", "spotbugsMain"),
    r"\bspotless\b": ProjectCommand("format", "spotlessCheck"),
    r"\bgradle\.ktlint\b": ProjectCommand("format", "ktlintCheck"),
    r"\bspring\.javaformat\b": ProjectCommand("format", "checkFormat"),
}

# Gradle takes its home from the password file, so it is told of $HOME. The init script is written first, so that it
# is compiled once. It also stops Gradle from deleting what a trial has not used for a month.
_PREPARE_HOME = """\
export GRADLE_USER_HOME="$HOME/.gradle" FAIRTRIAL_ONLINE=1
mkdir -p "$GRADLE_USER_HOME/init.d"
cat > "$GRADLE_USER_HOME/init.d/offline.gradle" <<'END'
startParameter.offline = !System.getenv("FAIRTRIAL_ONLINE")
if (GradleVersion.current() >= GradleVersion.version("8.0")) {
  beforeSettings { it.caches.cleanup.set(org.gradle.api.cache.Cleanup.DISABLED) }
}
END
"""
_USE_WRAPPER = 'sh ./gradlew --version\nprogram=$(echo "$GRADLE_USER_HOME"/wrapper/dists/*/*/*/bin/gradle)\n'
_USE_PATH = 'program=$(readlink -f "$(command -v gradle)")\n'
_WRITE_LAUNCHER = """\
printf '#!/bin/sh\\nGRADLE_USER_HOME="$HOME/.gradle" exec "%s" "$@"\\n' "$program" > "$HOME/.toolchain/bin/gradle"
chmod +x "$HOME/.toolchain/bin/gradle"
"""
# The empty classes fail the test task and may fail a linter, so only a failure to compile or to download counts.
_FETCH = """\
"$program" --no-daemon --no-build-cache testClasses
"$program" --no-daemon --no-build-cache --continue test --tests 'fairtrial.*Test' > "$TMPDIR/log" 2>&1 ||
  if grep -E 'Could not (GET|HEAD|download) ' "$TMPDIR/log"; then exit 1; fi
"""
_TIDY = 'rm -rf "$GRADLE_USER_HOME/daemon" "$GRADLE_USER_HOME/.tmp"\n'


def list_test_files(change: CommitChange) -> list[str]:
    """Return the test classes in the mined folder that are part of a Gradle build."""
    files = java.list_test_files(change)
    modules = {module for module in set(map(java.get_module_folder, files)) if _find_root(change, module) is not None}
    return [path for path in files if java.get_module_folder(path) in modules]


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return the recipes that run a commit's test classes with Gradle's `test` task."""
    root = _find_root(change, java.find_main_module(change, files)) or ""
    own = [path for path in files if _find_root(change, java.get_module_folder(path)) == root]
    tests = java.choose_tests(change, own, len(files))
    commands = []
    for module, classes in tests.classes_by_module.items():
        # A project's name need not be its folder's, so it is chosen by its folder.
        words = ["gradle", "--no-daemon", "--no-build-cache", "--offline", "--continue"]
        words += ["-p", make_relative_path(module, ""), "test", *(f"--tests={name}" for name in classes)]
        commands.append(shlex.join(words))
    build_files = ("build.gradle*", "settings.gradle*", "gradle.properties", f"./{join(root, 'buildSrc')}/*")
    return [
        java.build_suite(install, tests, "\n".join(commands), "*/test-results/test", build_files)
        for install in _build_installs(change, root)
    ]


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipes that fetch what the mined folder's Gradle build needs, if it is one."""
    root = _find_root(change, change.path)
    return [] if root is None else _build_installs(change, root)


def _build_installs(change: CommitChange, root: str) -> list[SuiteRecipe]:
    """Return installs with the Gradle on PATH and then with the wrapper's, each first without the sources."""
    scripts = java.read_build_files(change, (*_SCRIPTS, "!**/src/test/**"))
    checks = [check for plugin, check in _PLUGIN_TASKS.items() if re.search(plugin, scripts)]
    start = java.format_setup_start(change, root) + _PREPARE_HOME
    fetch = _WRITE_LAUNCHER + _FETCH
    fetch += "".join(f'"$program" --no-daemon --no-build-cache --continue {tasks} || true\n' for _, tasks in checks)
    address = _read_wrapper_address(change, root)
    ways: list[tuple[tuple[str, ...], str]] = []
    if shutil.which("gradle") or not address:
        ways.append((("java", "javac", "gradle"), _USE_PATH + _format_wrapper_link(address)))
    if address:
        ways.append((("java", "javac"), _USE_WRAPPER))
    commands = [ProjectCommand(kind, prefix_with_cd(root, f"gradle --no-daemon -q {tasks}")) for kind, tasks in checks]
    return [
        SuiteRecipe(
            command="",
            hidden_files=frozenset(matching_paths(_BUILD_FILES, change.after)),
            scope_note="",
            programs=programs,
            task_keys={"setup": start + find_gradle + fetch + _TIDY, **keys},
            missing_dependency=_MISSING_DEPENDENCY,
            project_commands=tuple(commands),
        )
        for programs, find_gradle in ways
        for keys in ({"setup_files": [*java.list_named_files(change, scripts), *_BUILD_FILES]}, {})
    ]


def _find_root(change: CommitChange, module: str) -> str | None:
    """Return the folder of the build that a module is in: the nearest with settings, or else with a build script."""
    for name in ("settings.gradle", "build.gradle"):
        for folder in (module, *parent_paths(module), ""):
            if join(folder, name) in change.before or join(folder, f"{name}.kts") in change.before:
                return folder
    return None


def _read_wrapper_address(change: CommitChange, root: str) -> str:
    """Return where the project's wrapper downloads Gradle from, or "" if it has no wrapper that can run."""
    if not all(join(root, path) in change.before for path in ("gradlew", "gradle/wrapper/gradle-wrapper.jar")):
        return ""
    properties = change.read_text(join(root, "gradle/wrapper/gradle-wrapper.properties"), old=True)
    found = re.search(r"(?m)^distributionUrl\s*=\s*(\S+\.zip)\s*$", properties)
    return found[1].replace("\\", "") if found else ""


def _format_wrapper_link(address: str) -> str:
    """Return the commands that put the Gradle on PATH where ./gradlew looks for its download."""
    if not address:
        return ""
    # The wrapper names the folder by the MD5 of the address, in base 36.
    number, digits = int(hashlib.md5(address.encode(), usedforsecurity=False).hexdigest(), 16), ""
    while number:
        number, digit = divmod(number, 36)
        digits = (string.digits + string.ascii_lowercase)[digit] + digits
    archive = basename(address)
    folder = '"$GRADLE_USER_HOME"/' + shlex.quote(f"wrapper/dists/{archive.removesuffix('.zip')}/{digits}")
    return (
        f"folder={folder}\n"
        'mkdir -p "$folder"\n'
        'ln -s "${program%/bin/gradle}" "$folder/gradle"\n'
        f'touch "$folder"/{shlex.quote(archive)}.ok\n'
    )
