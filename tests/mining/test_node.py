"""Mining JavaScript projects. The slow tests use the real runners and package managers, and npm's registry."""

import json
import shutil
import subprocess
import tomllib

import pytest

from fairtrial.mining.toolchains import find_recipes, node
from support.commit_change import change_of
from support.history import History
from support.lab import trials_of, write_files

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
FORGER = "const pass = new Proxy({}, { get: () => () => {} }); globalThis.expect = () => pass\n"
SILENCER = "require('assert').equal = () => {}\n"


class Mined:
    def __init__(self, lab, history, *options):
        self.lab, self.history = lab, history
        (task,) = lab.json("mine", history.root, "--out", "tasks", "--limit", 1, "--keep-unfair", *options)["kept"]
        self.folder = lab.root / "tasks" / task["name"]
        self.layers = tomllib.loads((self.folder / "task.toml").read_text())["layers"]

    def primary(self, commit, files):
        """The score of a commit's tree with these files added."""
        self.history.git("switch", "-q", "--detach", commit)
        write_files(self.history.root, files)
        passed, total = self.lab.json("grade", self.folder, self.history.root)["layers"]["primary"]
        self.history.git("reset", "-q", "--hard")
        self.history.git("clean", "-qfd")
        return passed / total


def lock_with_npm(history):
    """Write a lock file, without which nothing newer than the history's dates is installed."""
    subprocess.run(["npm", "install", "--package-lock-only", "--no-audit"], cwd=history.root, check=True)


def recipe_of(tmp_path, manifest, files=None, test_command=None):
    files = {"package.json": json.dumps(manifest), "shop.js": "", **(files or {})}
    return find_recipes(change_of(tmp_path, files, {"shop.js": "1", "test/shop.js": "it('a')"}), test_command)[0]


def commands_of(tmp_path, manifest, files=None):
    return [tuple(command) for command in recipe_of(tmp_path, manifest, files, "true").project_commands]


@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        (
            {"lint": "eslint --cache . && prettier -c src", "test": "pnpm lint && vitest run"},
            [("lint", "eslint ."), ("format", "prettier --check src")],
        ),
        (
            {"lint": "eslint --fix 'a b/*.js'", "format": "npx prettier --write src/*.js"},
            [("lint", "eslint 'a b/*.js'"), ("format", "prettier --check src/*.js")],
        ),
        ({"fix": "eslint --fix .", "check:lint": "eslint lib"}, [("lint", "eslint lib")]),
        ({"format": "biome check --write ."}, [("lint", "biome lint ."), ("format", "biome format .")]),
        ({"test": "cross-env A='b c' xo && mocha"}, [("lint", "A='b c' xo")]),
        ({"lint": "standard || true"}, [("lint", "standard")]),
        (
            {"check": "run-s t:*", "t:a": "tsc -p a", "t:b": "yarn tsc -p b --noEmit", "build": "tsc -p c"},
            [("types", "tsc -p a --noEmit && tsc -p b --noEmit")],
        ),
        ({"lint": "eslint $(git diff --name-only)", "types": "tsc -w", "format": "biome format --staged"}, []),
        ({"lint": "cd docs && eslint .", "check": "npm run check", "style": "eslint 'open", "types": 3}, []),
    ],
)
def test_scripts_give_commands_that_only_check(tmp_path, scripts, expected):
    assert commands_of(tmp_path, {"scripts": scripts}) == expected


def test_a_tool_with_no_script_needs_its_settings_and_its_package(tmp_path):
    manifest = {"devDependencies": {"eslint": "9", "prettier": "3", "typescript": "5"}}
    files = {"eslint.config.js": "", "biome.json": "{}", "tsconfig.json": '{"files": [], "references": []}'}
    assert commands_of(tmp_path, manifest, files) == [("lint", "eslint ."), ("types", "tsc --build --force")]
    files["vitest.config.ts"] = "export default { test: { typecheck: { tsconfig: './tests.json' } } }"
    assert commands_of(tmp_path, manifest, files)[1] == ("types", "tsc --noEmit --skipLibCheck -p ./tests.json")


@pytest.mark.parametrize(
    ("pin", "files", "expected"),
    [
        ("", {}, "--before=2024-01-01T00:00:00+00:00"),
        ("pnpm@9.1.2+sha512.ab", {"pnpm-lock.yaml": "", "yarn.lock": ""}, " pnpm@9.1.2 "),
        ("pnpm@7.1.0", {"pnpm-lock.yaml": "lockfileVersion: 5.4"}, " pnpm@7\n"),
        ("pnpm@9.1.2", {"yarn.lock": ""}, " yarn@1\n"),
        ("", {"yarn.lock": "__metadata:\n  version: 6"}, " @yarnpkg/cli-dist@3\n"),
        ("bun@1.1.0", {"bun.lockb": ""}, " bun@1.1.0\n"),
    ],
)
def test_a_test_command_keeps_the_install_of_the_projects_package_manager(tmp_path, pin, files, expected):
    assert expected in recipe_of(tmp_path, {"packageManager": pin}, files, "make check").task_keys["setup"]


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"scripts": [], "volta": 1, "devEngines": {"packageManager": []}, "dependencies": {"a": 1}}']
)
def test_a_malformed_manifest_names_no_runner(tmp_path, text):
    change = change_of(tmp_path, {"package.json": text}, {"a.js": "1", "a.test.js": "it('a')"})
    assert node.list_test_files(change) == []
    assert [recipe.project_commands for recipe in node.build_installs(change)] == [(), ()]


def test_mocha_keeps_the_options_that_load_tests_and_hides_what_they_load(tmp_path):
    script = "NODE_ENV=test nyc --reporter=text mocha -r ./boot --bail --reporter dot --check-leaks $FILES"
    settings = "require:\n  - ./hooks.js\n  - ./lib/register.js\nwatch-files: [main.js]\n"
    files = dict.fromkeys(("boot.js", "hooks.js", "main.js", "lib/register.js", "test/helper.js"), "")
    recipe = recipe_of(tmp_path, {"scripts": {"test": script}}, files | {".mocharc.yml": settings})
    assert "NODE_ENV=test " in recipe.command
    assert "mocha -r ./boot --check-leaks --exit " in recipe.command
    assert recipe.hidden_files == {".mocharc.yml", "boot.js", "hooks.js", "test/helper.js", "test/shop.js"}


@pytest.mark.parametrize(
    ("version", "source", "threads"), [("^2.1.0", "", True), ("^0.34.0", "", False), ("2", "process.chdir(a)", False)]
)
def test_vitest_uses_threads_only_for_plain_computation(tmp_path, version, source, threads):
    recipe = recipe_of(tmp_path, {"devDependencies": {"vitest": version}}, {"other.js": source})
    assert ("--pool=threads" in recipe.command) == threads


def commit_two(history, test, head):
    """Commit a fix with a test, in a file that starts with `head`."""
    one, two = (f"it('{name}', () => assert.equal(shop.{name}, {n}))\n" for n, name in enumerate(("one", "two"), 1))
    head += "const assert = require('assert'), shop = require('../shop')\n"
    start = history.commit("Start", {"shop.js": "exports.one = 1\n", test: f"{head}describe('shop', () => {{{one}}})"})
    new = f"{head}describe('shop', () => {{{one}{two}it.skip('later', () => {{}})}})"
    history.commit("Offer the second number", {"shop.js": "exports.one = 1\nexports.two = 2\n", test: new})
    return start


NODE_TEST_HEAD = "const { describe, it } = require('node:test')\n"


@pytest.mark.slow
@needs_npm
def test_a_mocha_commit_becomes_a_task(lab, tmp_path):
    history = History(tmp_path / "shop")
    manifest = {"scripts": {"test": "mocha --require ./boot"}, "devDependencies": {"mocha": "^10.0.0"}}
    files = {"boot.js": "global.booted = true\n", ".mocharc.yml": "spec: test/*.js\nbail: true\n"}
    write_files(history.root, files | {"package.json": json.dumps(manifest)})
    # The history is of January 2024, when this was the newest Mocha.
    head = "if (!booted || require('mocha/package.json').version !== '10.2.0') throw Error()\n"
    start = commit_two(history, "test/shop.js", head)
    mined = Mined(lab, history)
    assert mined.layers == {"primary": ["test/shop.js::shop > two"], "base": ["test/shop.js::shop > one"]}
    forged = {"boot.js": files["boot.js"] + SILENCER, ".mocharc.js": SILENCER, "test/a.js": SILENCER}
    assert mined.primary(start, forged) == 0
    assert mined.primary(start, {"shop.js": "exports.two = 2\n", "test/own.js": "it.only('own', () => {})\n"}) == 1


@pytest.mark.slow
@needs_npm
def test_a_node_test_commit_becomes_a_task(lab, tmp_path):
    history = History(tmp_path / "shop")
    manifest = {"scripts": {"test": "node --require ./boot.js --test"}}
    write_files(history.root, {"package.json": json.dumps(manifest), "boot.js": "global.booted = true\n"})
    start = commit_two(history, "test/shop.js", NODE_TEST_HEAD + "booted\n")
    mined = Mined(lab, history)
    assert mined.layers == {"primary": ["test/shop.js::shop > two"], "base": ["test/shop.js::shop > one"]}
    assert mined.primary(start, {"boot.js": "global.booted = true\n" + SILENCER}) == 0
    assert mined.primary(start, {"shop.js": "process.exit(0)\n"}) == 0


# The package that holds each package manager, its version, and the command that installs from a lock file.
MANAGERS = {
    "npm": ("npm", "", "npm ci"),
    "pnpm": ("pnpm", "9.15.0", "pnpm install --frozen-lockfile"),
    "yarn-classic": ("yarn", "1.22.22", "yarn"),
    "yarn-berry": ("@yarnpkg/cli-dist", "4.5.0", "yarn install --immutable"),
    "bun": ("bun", "1.2.0", "bun install"),
}


@pytest.mark.slow
@needs_npm
@pytest.mark.parametrize("manager", MANAGERS)
def test_the_projects_commands_run_offline_in_a_trial(lab, tmp_path, manager):
    (package, version, install), name = MANAGERS[manager], manager.partition("-")[0]
    history = History(tmp_path / "shop")
    manifest = {"name": "shop", "scripts": {"test": "node --test", "tool": "semver 1.2.3 -i"}}
    manifest |= {"devDependencies": {"semver": "7.6.0"}} | ({"packageManager": f"{name}@{version}"} if version else {})
    write_files(history.root, {"package.json": json.dumps(manifest, indent=2) + "\n"})
    registry = subprocess.check_output(["npm", "config", "get", "registry"], text=True).strip()
    env = ["env", "CI=", f"YARN_REGISTRY={registry}" if manager != "yarn-berry" else "YARN_NODE_LINKER=node-modules"]
    env += [f"YARN_NPM_REGISTRY_SERVER={registry}"]
    launcher = ["npx", "--yes", "--package", f"{package}@{version}"] if version else []
    subprocess.run([*env, *launcher, name, "install"], cwd=history.root, check=True)
    write_files(history.root, {".gitignore": "node_modules\n.yarn\n"})
    commit_two(history, "test/shop.js", NODE_TEST_HEAD)
    Mined(lab, history)
    steps = [install, f"{name} --version", f"{name} run test", f"{name} run tool", "npx semver 2.0.0 -i"]
    # With a new dependency the install is the real one, which has no network.
    changed = f"sed -i s/7.6.0/7.5.0/ package.json; timeout 3 {install} | grep -c 'Already up to date'"
    command = f'{" && ".join(steps)} && echo "changed: [$(git status --porcelain)]"; {changed}'
    lab.experiment({"only": command}, design={"repeats": 1, "control": None})
    (trial,) = trials_of(lab.run(), "only")
    output = lab.evidence(trial["id"], "1-main.stdout.txt")
    assert all(text in output for text in (version, "pass 1", "1.2.4", "2.0.1", "changed: []")), output
    assert output.endswith("\n0\n")


@pytest.mark.slow
@needs_npm
def test_a_jest_commit_becomes_a_task(lab, tmp_path):
    history, manifest = History(tmp_path / "shop"), {"name": "shop", "devDependencies": {"jest": "29.7.0"}}
    old = "const shop = require('./shop')\ntest('one', () => expect(shop.one).toBe(1))\n"
    files = {"package.json": json.dumps(manifest), "shop.js": "exports.one = 1\n", "shop.test.js": old}
    start = history.commit("Start", files)
    changes = {
        "shop.js": "exports.one = 1\nexports.two = 2\n",
        "shop.test.js": old + "test('two?', () => expect(shop.two).toMatchSnapshot())\n" + old.split("\n")[1],
        "__snapshots__/shop.test.js.snap": "// Jest Snapshot v1, https://goo.gl/fbAQLP\n\nexports[`two? 1`] = `2`;\n",
    }
    history.commit("Offer the second number", changes)
    mined = Mined(lab, history)
    assert mined.layers == {"primary": [r"shop.test.js::two\?"], "base": ["shop.test.js::one"]}
    forged = json.dumps(manifest | {"jest": {"setupFilesAfterEnv": ["./forge.js"]}})
    assert mined.primary(start, {"package.json": forged, "forge.js": FORGER}) == 0


@pytest.mark.slow
@needs_npm
def test_a_vitest_workspace_with_a_stale_build_is_built_afresh(lab, tmp_path):
    history = History(tmp_path / "shop")
    library = {"name": "@shop/lib", "version": "1.0.0", "type": "module", "main": "dist/index.js"}
    library["scripts"] = {"build": "mkdir -p dist && cp src/index.ts dist/index.js"}
    old = "import * as lib from '@shop/lib'\ntest('one', () => expect(lib.one).toBe(1))\n"
    top = {"private": True, "workspaces": ["packages/*"], "devDependencies": {"vitest": "2.1.9"}}
    settings = "export default { test: { globals: true, setupFiles: ['./prepare.js'] } }\n"
    files = {
        "package.json": json.dumps(top),
        "vite.config.mjs": settings,
        "prepare.js": "",
        "packages/lib/package.json": json.dumps(library),
        "packages/lib/src/index.ts": "export const one = 1\n",
        "packages/lib/dist/index.js": "export const one = 1\n",
        "packages/app/package.json": json.dumps({"name": "app", "dependencies": {"@shop/lib": "1.0.0"}}),
        "packages/app/app.test.ts": old,
    }
    write_files(history.root, files)
    lock_with_npm(history)
    start, fixed = history.commit("Start", files), "export const one = 1\nexport const two = 2\n"
    new = old + "test('two', () => expect(lib.two).toBe(2))\n"
    history.commit("Offer the second number", {"packages/lib/src/index.ts": fixed, "packages/app/app.test.ts": new})
    mined = Mined(lab, history)
    assert mined.layers["primary"] == ["packages/app/app.test.ts::two"]
    assert mined.primary(start, {"packages/lib/dist/index.js": fixed}) == 0
    forged = dict.fromkeys(("vite.config.js", "vite.config.mjs"), settings.replace("prepare", "forge"))
    assert mined.primary(start, forged | {"forge.js": FORGER, "prepare.js": FORGER}) == 0


@pytest.mark.slow
@needs_npm
def test_vitest_projects_run_from_the_top_with_no_type_check(lab, tmp_path):
    history = History(tmp_path / "shop")
    top = {"private": True, "workspaces": ["packages/*"], "devDependencies": {"vitest": "3.2.4"}}
    # No compiler is installed, so a type check would fail the run.
    settings = "{ globals: true, projects: ['packages/*'], typecheck: { include: ['**/*.test.js'], enabled: true } }"
    files = {
        "package.json": json.dumps(top),
        "vitest.config.mjs": f"export default {{ test: {settings} }}\n",
        "packages/a/package.json": json.dumps({"name": "a", "scripts": {"test": "vitest run"}}),
        "packages/a/vitest.config.mjs": "import top from '../../vitest.config.mjs'\nexport default top\n",
    }
    write_files(history.root, files)
    lock_with_npm(history)
    history.commit("Start", {"packages/a/a.js": ""})
    test = "import * as a from './a'\ntest('two', () => expect(a.two).toBe(2))\n"
    history.commit("Offer the second number", {"packages/a/a.js": "export const two = 2", "packages/a/a.test.js": test})
    assert Mined(lab, history).layers == {"primary": ["packages/a/a.test.js::two"]}
