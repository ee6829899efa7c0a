"""Builds the recipes that fill a Maven repository in `setup`, and run a commit's test classes offline."""

import re
import shlex
import shutil
from posixpath import dirname, join, normpath
from xml.etree import ElementTree

from fairtrial.core.globs import matching_paths
from fairtrial.mining.change import CommitChange, filter_under
from fairtrial.mining.toolchains import java
from fairtrial.mining.toolchains.recipe import ProjectCommand, SuiteRecipe, make_relative_path, prefix_with_cd
from fairtrial.trees.tree import parent_paths

_BUILD_FILES = ("pom.xml", "**/.mvn/**", "mvnw")
_NOT_BUILD_FILES = ("!**/src/main/**", "!**/src/test/**", "!**/src/it/**")
_MISSING_DEPENDENCY = r"in offline mode and the artifact"
# A fault of style must not stop the tests from running, and a grader has no git history to read.
_SKIPPED_PLUGINS = (
    *("checkstyle", "pmd", "cpd", "spotbugs", "animal.sniffer", "enforcer", "rat", "license", "jacoco"),
    *("spotless.check", "spotless.apply", "fmt", "formatter", "spring-javaformat"),
    *("maven.gitcommitid", "maven.buildNumber"),
)
_TEST_OPTIONS = " ".join(
    ["-DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false", *(f"-D{name}.skip" for name in _SKIPPED_PLUGINS)]
)
# By each plugin's artifactId, the best of each kind first.
_PLUGIN_GOALS = {
    "maven-checkstyle-plugin": ProjectCommand("lint", "checkstyle:check"),
    "maven-pmd-plugin": ProjectCommand("lint", "pmd:check"),
    "spotbugs-maven-plugin": ProjectCommand("lint", "clean compile spotbugs:check"),
    "animal-sniffer-maven-plugin": ProjectCommand("lint", "clean compile animal-sniffer:check"),
    "spotless-maven-plugin": ProjectCommand("format", "spotless:check"),
    "fmt-maven-plugin": ProjectCommand("format", "fmt:check"),
    "formatter-maven-plugin": ProjectCommand("format", "formatter:validate"),
    "spring-javaformat-maven-plugin": ProjectCommand("format", "spring-javaformat:validate"),
}

# Maven and its wrapper both read ~/.mavenrc. Java takes its home from the password file, so it is told of $HOME.
# japicmp and Revapi are off because they download a release of the project, which may hold the fix.
_PROVIDE_MAVEN = f"""\
cat > "$HOME/.mavenrc" <<'END'
MAVEN_OPTS="-Duser.home=$HOME -Djapicmp.skip=true -Drevapi.skip=true {java.SHORT_RUN_FLAGS} $MAVEN_OPTS"
END
if [ -f mvnw ] && maven=$(sh ./mvnw -B -v | sed -n 's/^Maven home: //p') && [ -d "$maven" ]; then
  ln -s "$maven/bin/mvn" "$HOME/.toolchain/bin/mvn"
elif ! command -v mvn; then
  python3 -I - <<'END'
import hashlib, io, os, tarfile, urllib.request
release = "https://repo.maven.apache.org/maven2/org/apache/maven/apache-maven/3.9.11/apache-maven-3.9.11-bin.tar.gz"
data = urllib.request.urlopen(release).read()
assert hashlib.sha512(data).hexdigest().startswith("bcfe4fe305c962ace56ac7b5fc7a08b87d5abd8b7e89027ab251069faebee516")
tarfile.open(fileobj=io.BytesIO(data)).extractall(os.environ["HOME"] + "/.toolchain")
END
  ln -s ../apache-maven-3.9.11/bin/mvn "$HOME/.toolchain/bin/mvn"
fi
maven() {{ PATH="$HOME/.toolchain/bin:$PATH" mvn -B -q "$@"; }}
"""
_GO_OFFLINE = """echo '<settings><offline>true</offline></settings>' > "$HOME/.m2/settings.xml"\n"""


def list_test_files(change: CommitChange) -> list[str]:
    """Return the test classes in the mined folder's Maven modules."""
    return [
        path for path in java.list_test_files(change) if join(java.get_module_folder(path), "pom.xml") in change.before
    ]


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return the recipes that run a commit's test classes with Surefire."""
    root = _find_top_module(change, java.find_main_module(change, files))
    modules = {module for module in set(map(java.get_module_folder, files)) if _find_top_module(change, module) == root}
    tests = java.choose_tests(change, [path for path in files if java.get_module_folder(path) in modules], len(files))
    classes = ",".join(name for names in tests.classes_by_module.values() for name in names)
    folders = ",".join(make_relative_path(module, root) for module in tests.classes_by_module)
    selection = f"-pl {shlex.quote(folders)} -am"
    # Without `clean`, a class that an agent compiled earlier could stand in for its source.
    command = f"mvn -B -q -o {selection} clean test {shlex.quote(f'-Dtest={classes}')} -Dmaven.test.failure.ignore"
    command = f"({prefix_with_cd(root, command)} {_TEST_OPTIONS})"
    build_files = ("*/.mvn/*.config", "*/.mvn/extensions.xml")
    return [
        java.build_suite(install, tests, command, "*/surefire-reports", build_files)
        for install in _build_installs(change, root, selection)
    ]


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipes that fetch what the mined folder's Maven project needs, if it is one."""
    folders = (change.path, *parent_paths(change.path), "")
    module = next((folder for folder in folders if join(folder, "pom.xml") in change.before), None)
    return [] if module is None else _build_installs(change, _find_top_module(change, module), "")


def _build_installs(change: CommitChange, root: str, selection: str) -> list[SuiteRecipe]:
    """Return an install that sees only the build's files, and one for a build that needs its sources too."""
    patterns = (*_BUILD_FILES, *_NOT_BUILD_FILES)
    paths = filter_under(root, sorted(matching_paths(("pom.xml", *_NOT_BUILD_FILES), change.before)))
    poms = [_read_pom(change, dirname(path)) for path in paths]
    goals = _list_check_goals(poms)
    start = java.format_setup_start(change, root) + _PROVIDE_MAVEN
    start += f"options='-Dtest=fairtrial/*Test {_TEST_OPTIONS}'\n"
    # What only an agent or a check may ask for is fetched as far as it can be.
    skipped = "-Dmaven.install.skip -Dmaven.javadoc.skip -DskipTests -DskipITs -Dinvoker.skip -Dgpg.skip"
    rest = f"maven -fae install {skipped} $options || true\n"
    rest += "".join(f"maven -fae {goal} || true\n" for _, goal in goals)
    # Maven asks the registry for a module that it has not built, and that release could hold the fix.
    rest += "".join(f'rm -rf "$HOME/.m2/repository"/{folder}\n' for folder in _list_own_artifacts(poms)) + _GO_OFFLINE
    named = java.list_named_files(change, java.read_build_files(change, ("pom.xml", *_NOT_BUILD_FILES)))
    shared = {"setup": f"{start}maven clean test $options\n{rest}", "setup_files": [*named, *patterns]}
    whole = {"setup": f"{start}maven {selection} clean test $options\n{rest}"}
    return [
        SuiteRecipe(
            command="",
            hidden_files=frozenset(matching_paths(patterns, change.after)),
            scope_note="",
            programs=("java", "javac", "mvn") if shutil.which("mvn") else ("java", "javac"),
            task_keys=keys,
            missing_dependency=_MISSING_DEPENDENCY,
            project_commands=tuple(ProjectCommand(k, prefix_with_cd(root, f"mvn -B -q {goal}")) for k, goal in goals),
        )
        for keys in (shared, whole)
    ]


def _read_pom(change: CommitChange, folder: str) -> ElementTree.Element:
    """Return the parent commit's POM in a folder, without namespaces. One that cannot be read is empty."""
    try:
        pom = ElementTree.fromstring(change.read_text(join(folder, "pom.xml"), old=True).lstrip("\ufeff"))
    except (ElementTree.ParseError, ValueError):
        return ElementTree.Element("project")  # Maven will say what is wrong with it
    for element in pom.iter():
        element.tag, element.text = element.tag.rpartition("}")[2], (element.text or "").strip()
    return pom


def _find_top_module(change: CommitChange, module: str) -> str:
    """Return the folder of the highest POM that builds `module`, so that its sibling modules come from the tree."""
    for folder in (*parent_paths(module), ""):
        listed = (element.text or "" for element in _read_pom(change, folder).iterfind(".//modules/module"))
        if module in (normpath(join(folder, name.removesuffix("pom.xml"))) for name in listed):
            module = folder
    return module


def _list_check_goals(poms: list[ElementTree.Element]) -> list[ProjectCommand]:
    """Return the goals of the linters and formatters that the POMs configure."""
    plugins = [plugin for pom in poms for plugin in pom.iterfind(".//build//plugin")]
    found = []
    for artifact, (kind, goals) in _PLUGIN_GOALS.items():
        if not (uses := [plugin for plugin in plugins if plugin.findtext("artifactId") == artifact]):
            continue
        # A goal on the command line gets an execution's settings only if it names that execution.
        executions = [
            execution.findtext("id", "default")
            for execution in uses[0].iterfind("executions/execution[configuration]")
            if goals.rpartition(":")[2] in (goal.text for goal in execution.iterfind("goals/goal"))
        ]
        before, _, goal = goals.rpartition(" ")
        named = [f"{goal}@{name}" for name in executions] or [goal]
        found.append(ProjectCommand(kind, shlex.join([*before.split(), *named])))
    return found


def _list_own_artifacts(poms: list[ElementTree.Element]) -> list[str]:
    """Return the folders in a Maven repository where the project's own modules would be, at their own versions."""
    properties = {f"${{{each.tag}}}": each.text or "" for pom in poms for each in pom.iterfind("properties/*")}
    found = set()
    for pom in poms:
        names = (pom.findtext(tag) or pom.findtext(f"parent/{tag}", "") for tag in ("groupId", "artifactId", "version"))
        group, artifact, version = (re.sub(r"\$\{.*?\}", lambda m: properties.get(m[0], m[0]), name) for name in names)
        if all(re.fullmatch(r"\w[\w.+-]*", name) for name in (group, artifact, version)):
            found.add(f"{group.replace('.', '/')}/{artifact}/{version}")
    return sorted(found)
