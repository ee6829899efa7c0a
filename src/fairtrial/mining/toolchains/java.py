"""Holds what Maven and Gradle share: which tests a suite runs and hides, and the common steps of `setup`.

The suite runs classes under src/test/, with the build files restored. Failsafe, Android and Kotlin Multiplatform tests
need `--test-command`. Checks come from plugins such as Checkstyle, PMD, SpotBugs and Spotless.

Version ranges resolve as of today, and the operator's settings.xml and proxy passwords are not used. With `sandbox =
"none"`, ./gradlew uses the operator's own ~/.gradle.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename

from fairtrial.core.globs import matching_paths
from fairtrial.mining.change import CommitChange, filter_under, is_changelog_path
from fairtrial.mining.toolchains import recipe
from fairtrial.mining.toolchains.recipe import SuiteRecipe, format_helper_command, make_relative_path

# A short run ends before the optimising compiler or a concurrent collector has paid for itself.
SHORT_RUN_FLAGS = "-XX:+IgnoreUnrecognizedVMOptions -XX:TieredStopAtLevel=1 -XX:+NeverActAsServerClassMachine"

_MAX_FILES, _MAX_BYTES = 3, 40_000
_ENDINGS = {"java": "java", "kotlin": "kt", "groovy": "groovy", "scala": "scala"}
_TEST_SOURCE = re.compile(r"(?!(?:.*/)?src/(?:it|\w+/resources)/)(?:(.*?)/)??src/test/.*\.(?:java|kt|groovy|scala)")
_SOURCE_FOLDER = re.compile(
    r"(?!(?:.*/)?(?:src/(?:it|\w+/resources)|buildSrc|build-logic)/)(.*?src/(?:main|test)/(\w+))/"
)
_REPORTS_PROGRAM = Path(__file__).with_name("java_reports_program.py")
# An agent's own test may not compile beside the hidden ones, and its settings for JUnit could switch a test off.
_AGENT_TEST_FILES = (
    *(f"*/src/test/*.{ending}" for ending in _ENDINGS.values()),
    *("junit-platform.properties", "*/src/test/*/META-INF/services/*"),
)

# Java reads neither SSL_CERT_FILE nor HTTPS_PROXY, so a small program turns them into its own options.
_PREPARE_NETWORK = """\
cat > "$TMPDIR/Network.java" <<'END'
class Network { public static void main(String[] given) throws Exception {
  if (!given[0].isEmpty()) {
    java.security.KeyStore store = java.security.KeyStore.getInstance("JKS");
    store.load(null, null);
    for (java.security.cert.Certificate each : java.security.cert.CertificateFactory.getInstance("X.509")
        .generateCertificates(new java.io.FileInputStream(given[0])))
      store.setCertificateEntry("" + store.size(), each);
    store.store(new java.io.FileOutputStream(given[1]), new char[0]);
    System.out.print(" -Djavax.net.ssl.trustStore=" + given[1]);
  }
  if (!given[2].isEmpty()) {
    java.net.URI proxy = new java.net.URI(given[2].contains("://") ? given[2] : "http://" + given[2]);
    System.out.print(" -Daether.connector.http.useSystemProperties=true -Dhttps.proxyHost=" + proxy.getHost()
      + " -Dhttps.proxyPort=" + (proxy.getPort() < 0 ? 80 : proxy.getPort())
      + " -Dhttp.nonProxyHosts=" + given[3].replace(" ", "").replaceAll("(^|,)[.]", "$1*.").replace(',', '|'));
  }
} }
END
javac -d "$TMPDIR" "$TMPDIR/Network.java"
network=$(java -cp "$TMPDIR" Network "$SSL_CERT_FILE" "$TMPDIR/trusted.jks" \\
  "${HTTPS_PROXY:-$https_proxy}" "${NO_PROXY:-$no_proxy}")
"""
_DEFINE_PROBE = r"""probe() {
  mkdir -p "$1/fairtrial"
  printf 'package fairtrial;\n\nclass %s {}\n' "$2" > "$1/fairtrial/$2.$3"
}"""


@dataclass(frozen=True)
class ChosenTests:
    """The test classes that a suite runs, and the files that they need."""

    classes_by_module: dict[str, list[str]]  # full class names, by the module's folder
    files: frozenset[str]
    scope_note: str


def list_test_files(change: CommitChange) -> list[str]:
    """Return the files under src/test/ in the mined folder that are named as test classes."""
    found = []
    for path in filter(_TEST_SOURCE.fullmatch, filter_under(change.path, sorted(change.after))):
        name = _get_class_name(path)
        # A name such as TestServer or BaseTestCase is as often a helper's.
        may_be_helper = name.startswith("Test") or name.endswith("TestCase")
        if name.endswith(("Test", "Tests", "Spec")) or (
            may_be_helper and re.search(r"@\w*Test\b|\bvoid test", change.read_text(path))
        ):
            found.append(path)
    return found


def get_module_folder(test_file: str) -> str:
    """Return the folder that holds a test file's src/test/."""
    return f"/{test_file}".partition("/src/test/")[0].removeprefix("/")


def find_main_module(change: CommitChange, files: Sequence[str]) -> str:
    """Return the folder of the module whose tests are nearest to the commit's changes."""
    return get_module_folder(recipe.choose_test_files(change, files, 1, 0)[0])


def choose_tests(change: CommitChange, files: Sequence[str], whole: int) -> ChosenTests:
    """Choose the classes among `files` that the commit touched, and a few neighbours in the same modules."""
    # Each further module would be one more to compile.
    modules = {get_module_folder(path) for path in recipe.choose_test_files(change, files, 1, 0)}
    near = [path for path in files if get_module_folder(path) in modules]
    chosen = recipe.choose_test_files(change, near, _MAX_FILES, _MAX_BYTES)
    classes: dict[str, list[str]] = {}
    for path in chosen:
        package = re.search(r"(?m)^\s*package\s+([\w.]+)", change.read_text(path))
        name = f"{package[1]}.{_get_class_name(path)}" if package else _get_class_name(path)
        classes.setdefault(get_module_folder(path), []).append(name)
    support = recipe.choose_support_files(change, chosen, files)
    hidden = {path for path in support if "/src/test/" in f"/{path}" or path in change.touched}
    hidden |= {*matching_paths(("junit-platform.properties", "**/src/test/*/META-INF/services/*"), change.after)}
    note = recipe.describe_suite_scope(len(chosen), whole, "test classes")
    return ChosenTests(classes, frozenset(_add_named_test_sources(change, hidden)), note)


def build_suite(
    install: SuiteRecipe, tests: ChosenTests, command: str, reports: str, build_files: Iterable[str]
) -> SuiteRecipe:
    """Return the recipe that runs `command` on an install, and reads the reports in folders that match `reports`."""
    collect = format_helper_command(_REPORTS_PROGRAM.name, reports)
    return SuiteRecipe(
        command=f'export JAVA_TOOL_OPTIONS="{SHORT_RUN_FLAGS} $JAVA_TOOL_OPTIONS"\n{command}\n{collect}',
        hidden_files=install.hidden_files | tests.files,
        scope_note=tests.scope_note,
        programs=install.programs,
        task_keys=install.task_keys,
        missing_dependency=install.missing_dependency,
        remove_patterns=(*_AGENT_TEST_FILES, f"{reports}/*", *build_files),
        extra_files={_REPORTS_PROGRAM.name: _REPORTS_PROGRAM.read_bytes()},
        project_commands=install.project_commands,
    )


def read_build_files(change: CommitChange, patterns: Sequence[str]) -> str:
    """Return the text of all the parent's files that match the patterns."""
    return "\n".join(change.read_text(path, old=True) for path in sorted(matching_paths(patterns, change.before)))


def list_named_files(change: CommitChange, build_text: str) -> list[str]:
    """Return the names of the files that a build mentions, such as a linter's rules. `setup` may need them."""
    names = {basename(path) for path in change.before if not is_changelog_path(path) and not path.endswith(".md")}
    return sorted(names.intersection(re.findall(r"\w[\w.-]*", build_text)))


def format_setup_start(change: CommitChange, root: str) -> str:
    """Return the first lines of `setup`, which end in a scratch copy of the project's folder `root`.

    A build fetches its compilers' and test runners' own parts only when it has something to compile and run. So each
    folder of sources gets an empty class, and `setup` needs none of the real ones, which change with every commit.
    """
    found = {(m[1], m[2]) for path in filter_under(root, change.before) if (m := _SOURCE_FOLDER.match(path))}
    lines = [
        "set -e",
        f'export JAVA_TOOL_OPTIONS="{SHORT_RUN_FLAGS} $JAVA_TOOL_OPTIONS"',
        _PREPARE_NETWORK + 'JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS $network"',
        'mkdir -p "$HOME/.toolchain/bin"',
        f'cp -R . "$TMPDIR/project"\ncd "$TMPDIR/project"/{shlex.quote(root or ".")}',
        _DEFINE_PROBE,
    ]
    for folder, language in sorted(found):
        if language in _ENDINGS:
            name = language.title() + ("Test" if folder.endswith(f"test/{language}") else "Probe")
            lines.append(shlex.join(["probe", make_relative_path(folder, root), name, _ENDINGS[language]]))
    return "\n".join(lines) + "\n"


def _get_class_name(path: str) -> str:
    return basename(path).rpartition(".")[0]


def _add_named_test_sources(change: CommitChange, files: Collection[str]) -> set[str]:
    """Return `files` with the test sources that they name, and those that these name, so that all of them compile."""
    sources: dict[str, list[str]] = {}
    for path in filter(_TEST_SOURCE.fullmatch, change.after):
        sources.setdefault(_get_class_name(path), []).append(path)
    found = set(files)
    unread = list(filter(_TEST_SOURCE.fullmatch, found))
    while unread:
        path = unread.pop()
        # The parent's tests are run too, to learn which of them passed before.
        for name in set(re.findall(r"\w+", change.read_text(path) + change.read_text(path, old=True))):
            named = sources.pop(name, [])
            found.update(named)
            unread += named
    return found
