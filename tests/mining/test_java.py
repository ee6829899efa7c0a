"""Mining Maven and Gradle projects: what is detected, and tasks that the real tools run, with a package registry."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fairtrial.core.globs import matching_paths
from fairtrial.mining.java_methods import read_methods
from fairtrial.mining.toolchains import find_recipes
from fairtrial.mining.toolchains.java_reports_program import make_name_steady
from support.commit_change import change_of
from support.history import History
from support.mined_task import MinedTask, needs

TESTS = "src/test/java/shop"


def pom(name, body=""):
    return (
        '<project xmlns="http://maven.apache.org/POM/4.0.0"><modelVersion>4.0.0</modelVersion>'
        f"<groupId>invalid.shop</groupId><artifactId>{name}</artifactId><version>1-SNAPSHOT</version>{body}</project>"
    )


def plugin(name, version, body=""):
    return f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version>{body}</plugin>"


@pytest.mark.parametrize(
    ("reported", "steady"),
    [
        ("total()", "total"),
        ("adds up two prices()", "adds up two prices"),
        ("total{Path}", "total"),
        ("total(int, String[])[2]", "total[2]"),
        ("total(int)[2] /tmp/junit123", "total[2]"),
        ("[2] shop.Cart@1b6d3586", "[2]"),
        ("total[2: /tmp/junit123]", "total[2]"),
        ("total[shop.Cart@1b6d3586, 5](1)", "total[shop.Cart, 5](1)"),
    ],
)
def test_a_tests_name_loses_what_changes_between_runs(reported, steady):
    assert make_name_steady(reported.encode()) == steady.encode()


def test_a_method_counts_as_rewritten_only_if_its_code_or_annotations_changed():
    old = """class CartTest {
        @Test void same() { check("}"); /* { */ if (a) { b('{'); } }
        @ValueSource(ints = {1}) void rows(int a) { check(a); }
        @Nested class Inner { @Test void body() throws Exception { check(1); } }
        @Test fun `in Kotlin`() { check(2) }
    }"""
    new = old.replace("{1}", "{1, 2}").replace("check(1)", "check(3)").replace("/* { */", "\n// Why\n")
    before, after = read_methods(old), read_methods(new.replace("@Test fun", "void added() {} @Test fun"))
    assert {name: before[name] == after[name] for name in before} == {
        "same": True,
        "rows": False,
        "body": False,
        "in Kotlin": True,
    }


def test_a_suite_hides_the_classes_that_it_runs_and_those_that_they_need(tmp_path):
    files = {f"{TESTS}/{name}Test.java": "package shop;" for name in ("A", "B", "C", "Cart", "X", "Y", "Z")}
    files |= {"pom.xml": pom("shop"), f"{TESTS}/TestServer.java": "ZTest.load();", f"{TESTS}/ZTest.java": "YTest a;"}
    changes = {"src/main/java/shop/Cart.java": "", f"{TESTS}/BTest.java": "package shop; // new"}
    recipe, _ = find_recipes(change_of(tmp_path, files, changes), None)
    assert "-Dtest=shop.ATest,shop.BTest,shop.CartTest " in recipe.command
    assert files.keys() - recipe.hidden_files == {f"{TESTS}/CTest.java", f"{TESTS}/XTest.java"}


def test_setup_sees_the_builds_files_and_those_that_it_names_but_no_source(tmp_path):
    seen = {"pom.xml": pom("shop", "<!-- etc/rules.xml CHANGES.md Cart.java -->"), "etc/rules.xml": "", ".mvn/a": ""}
    unseen = ("CHANGES.md", "src/main/java/Cart.java", "src/test/resources/pom.xml", f"{TESTS}/ATest.java")
    files = seen | dict.fromkeys(unseen, "")
    shared, whole = find_recipes(change_of(tmp_path, files, {f"{TESTS}/ATest.java": "\n"}), None)
    assert set(matching_paths(shared.task_keys["setup_files"], files)) == seen.keys()
    assert "setup_files" not in whole.task_keys


@pytest.mark.parametrize(
    ("files", "tool"),
    [({"pom.xml": "<project><unclosed>"}, "mvn -B"), ({"build.gradle.kts": "{"}, "testClasses")],
)
def test_a_test_command_keeps_the_install_however_broken_the_build_file(tmp_path, files, tool):
    recipe, _ = find_recipes(change_of(tmp_path, files, {"tests/a.sh": ""}), "sh tests/a.sh")
    assert tool in recipe.task_keys["setup"] and "sh tests/a.sh" in recipe.command


def source_of(*numbers):
    methods = "".join(f"    public static int {name}() {{ return {value}; }}\n" for name, value in numbers)
    return f"package shop;\n\npublic class Numbers {{\n{methods}}}\n"


def class_of_tests(name, **claims):
    methods = "".join(
        f"    @Test void {test}() {{ Assertions.assertTrue({claim}); }}\n" for test, claim in claims.items()
    )
    return f"package shop;\n\nimport org.junit.jupiter.api.*;\n\nclass {name} {{\n{methods}}}\n"


SOURCE, TEST = "core/src/main/java/shop/Numbers.java", f"app/{TESTS}/NumbersTest.java"
CHECKSTYLE_RULES = """\
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN" "configuration_1_3.dtd">
<module name="Checker"><module name="FileTabCharacter"/></module>
"""


def check_two_module_project(lab, history, build_files, commands):
    """Mine a commit whose tests, in one module, do not compile without its fix, in another."""
    files = {
        ".gitignore": "target/\nbuild/\n.gradle/\n",
        "config/checkstyle/checkstyle.xml": CHECKSTYLE_RULES,
        SOURCE: source_of(("one", 1)),
        TEST: class_of_tests("NumbersTest", same="Numbers.one() == 1", rewritten="true"),
    }
    start = history.commit("Start", build_files | files)
    tests = class_of_tests(
        "NumbersTest", same="Numbers.one() == 1", rewritten="Numbers.two() > 1", added="Numbers.two() == 2"
    )
    history.commit("Offer the second number", {SOURCE: source_of(("one", 1), ("two", 2)), TEST: tests})
    mined = MinedTask(lab, history, "--checks")
    assert mined.keys["layers"] == {
        "primary": ["shop.NumbersTest::added", "shop.NumbersTest::rewritten"],
        "base": ["shop.NumbersTest::same"],
    }
    assert "setup_files" in mined.keys and "checkstyle" in mined.keys["checks"]["lint"]["command"]
    report = '<testsuite><testcase name="added" classname="shop.NumbersTest"/></testsuite>'
    work = {
        SOURCE: source_of(("one", 1), ("two", 3)).replace("    ", "\t"),
        f"app/{TESTS}/OwnTest.java": class_of_tests("OwnTest", own="NumbersTest.gone()"),
        "app/surefire-reports/TEST-a.xml": report,
        "app/test-results/test/TEST-a.xml": report,
    }
    assert mined.grade(start, work) == {"primary": [1, 2], "base": [1, 1], "checks": [1, 2]}
    assert mined.run_in_trial(f"({commands}) >&2; git status --short") == ""


@pytest.mark.slow
@needs("mvn")
def test_a_maven_commit_becomes_a_task(lab, tmp_path):
    def dependency(group, name, version):
        names = f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"
        return f"<dependency>{names}</dependency>"

    rules = "<configuration><configLocation>config/checkstyle/checkstyle.xml</configLocation></configuration>"
    execution = (
        f"<executions><execution><id>style</id><goals><goal>check</goal></goals>{rules}</execution></executions>"
    )
    plugins = plugin("compiler", "3.13.0") + plugin("surefire", "3.5.2") + plugin("checkstyle", "3.6.0", execution)
    top = "<packaging>pom</packaging><modules><module>core</module><module>app</module></modules>"
    parent = (
        "<parent><groupId>invalid.shop</groupId><artifactId>shop</artifactId><version>1-SNAPSHOT</version></parent>"
    )
    needed = dependency("invalid.shop", "core", "1-SNAPSHOT") + dependency(
        "org.junit.jupiter", "junit-jupiter-api", "5.11.4"
    )
    files = {
        "pom.xml": pom("shop", f"{top}<build><plugins>{plugins}</plugins></build>"),
        "core/pom.xml": pom("core", parent),
        "app/pom.xml": pom("app", f"{parent}<dependencies>{needed}</dependencies>"),
    }
    history = History(tmp_path / "shop")
    wrapper = ["org.apache.maven.plugins:maven-wrapper-plugin:3.3.2:wrapper", "-Dmaven=3.9.11"]
    subprocess.run(["mvn", "-B", "-q", f"-Dmaven.repo.local={tmp_path}/m2", *wrapper], cwd=history.root, check=True)
    commands = "mvn -v | grep 3.9.11; ./mvnw clean install > /tmp/log; grep 'Tests run: 2' /tmp/log"
    check_two_module_project(lab, history, files, commands)


GRADLE_BUILD = """\
subprojects {
    apply plugin: 'java'
    apply plugin: 'checkstyle'
    repositories { mavenCentral() }
    dependencies {
        testImplementation 'org.junit.jupiter:junit-jupiter:5.11.4'
        testRuntimeOnly 'org.junit.platform:junit-platform-launcher'
    }
    test { useJUnitPlatform() }
}
project(':shop-app') { dependencies { implementation project(':core') } }
"""


@pytest.mark.slow
@needs("java")
def test_a_gradle_commit_becomes_a_task(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(sys.prefix, 'gradle/bin')}")  # from `scripts/setup slow`
    if not shutil.which("gradle"):
        pytest.skip("gradle is not installed")
    history = History(tmp_path / "shop")
    (history.root / "settings.gradle").touch()
    # The wrapper's download does not exist, so ./gradlew can only work by way of the Gradle on PATH.
    wrapper = ["wrapper", "--no-validate-url", "--gradle-distribution-url", "file:/missing/gradle-9.0-bin.zip"]
    home = ["--gradle-user-home", tmp_path / "home"]
    subprocess.run(["gradle", "--no-daemon", "--offline", *home, *wrapper], cwd=history.root, check=True)
    settings = "include 'core', 'shop-app'\nproject(':shop-app').projectDir = file('app')\n"
    files = {"settings.gradle": settings, "build.gradle": GRADLE_BUILD}
    commands = "./gradlew build; ls app/build/test-results/test/TEST-*; gradle clean test"
    check_two_module_project(lab, history, files, commands)
