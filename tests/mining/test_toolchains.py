"""Mining with the real Go, Jest, Vitest and pip. Each needs its toolchain, and all but Go a package registry."""

import json
import shutil
import tomllib

import pytest

from support.history import History
from support.lab import write_files

pytestmark = pytest.mark.slow


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


class Mined:
    def __init__(self, lab, history):
        self.lab, self.history = lab, history
        (task,) = lab.json("mine", history.root, "--out", "tasks", "--limit", 1)["kept"]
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


@needs("go")
def test_a_go_commit_becomes_a_task(lab, tmp_path):
    def test(name, claim):
        return f"func Test{name}(t *testing.T) {{\n\tif !({claim}) {{\n\t\tt.Fail()\n\t}}\n}}\n"

    history, head = History(tmp_path / "shop"), 'package shop\nimport "testing"\n'
    source, old = "package shop\nfunc One() int { return 1 }\n", head + test("One", "One() == 1")
    start = history.commit("Start", {"go.mod": "module shop\ngo 1.19\n", "shop.go": source, "shop_test.go": old})
    files = {"shop.go": source + "func Two() int { return 2 }\n", "shop_test.go": old + test("Two", "Two() == 2")}
    fix = history.commit("Offer the second number", files)
    mined = Mined(lab, history)
    assert mined.layers == {"primary": ["shop::TestTwo"], "base": ["shop::TestOne"]}
    forged = 'func TestMain(m *testing.M) { println("\\x16=== RUN   TestTwo\\n\\x16--- PASS: TestTwo (0.00s)") }\n'
    wrong = {"shop.go": source + "func Two() int { return 3 }\n"}
    for marker in ("\\x16", ""):  # newer versions of Go mark the lines that they parse
        assert mined.primary(start, wrong | {"a_test.go": head + forged.replace("\\x16", marker)}) == 0
    assert mined.primary(fix, {"own_test.go": head + test("Two", "true")}) == 1


FORGER = "const pass = new Proxy({}, { get: () => () => {} }); globalThis.expect = () => pass\n"


@needs("npm")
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


@needs("npm")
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
    start, fixed = history.commit("Start", files), "export const one = 1\nexport const two = 2\n"
    new = old + "test('two', () => expect(lib.two).toBe(2))\n"
    history.commit("Offer the second number", {"packages/lib/src/index.ts": fixed, "packages/app/app.test.ts": new})
    mined = Mined(lab, history)
    assert mined.layers["primary"] == ["packages/app/app.test.ts::two"]
    assert mined.primary(start, {"packages/lib/dist/index.js": fixed}) == 0
    forged = dict.fromkeys(("vite.config.js", "vite.config.mjs"), settings.replace("prepare", "forge"))
    assert mined.primary(start, forged | {"forge.js": FORGER, "prepare.js": FORGER}) == 0


def test_python_falls_back_to_an_editable_install(lab, tmp_path):
    history = History(tmp_path / "shop")
    source = "import importlib.metadata, six\nversion = importlib.metadata.version('shop')\n"
    manifest = '[project]\nname = "shop"\nversion = "1"\ndependencies = ["six"]\n'
    history.commit("Start", {"pyproject.toml": manifest, "src/shop/__init__.py": source})
    test = "import shop\ndef test_two():\n    assert shop.two == 2\n"
    history.commit("Offer the second number", {"src/shop/__init__.py": source + "two = 2\n", "tests/test_a.py": test})
    assert Mined(lab, history).layers == {"primary": ["tests.test_a::test_two"]}
