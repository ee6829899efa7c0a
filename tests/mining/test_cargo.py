"""Mining Rust: tests inside source files, the choice of what to run, and the real Cargo."""

import json
import shutil
import tomllib

import pytest

from fairtrial.mining.results import CommitRejectedError
from fairtrial.mining.toolchains import find_recipes
from fairtrial.mining.toolchains.cargo_inline import list_imports_for_tests
from support.commit_change import change_of
from support.history import History
from support.lab import write_files

needs_cargo = pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")
MANIFEST = '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n'
ONE, TWO = "pub fn one() -> u8 {\n    1\n}\n", "\npub fn two() -> u8 {\n    2\n}\n"


def module(**claims):
    cases = (
        f"\n    #[test]\n    fn {name}() {{\n        assert!({claim});\n    }}\n" for name, claim in claims.items()
    )
    return f"\n#[cfg(test)]\nmod tests {{\n    use super::*;\n{''.join(cases)}}}\n"


OLD_TESTS, NEW_TESTS = module(first="one() == 1"), module(first="one() == 1", second="two() == 2")
START = {"Cargo.toml": MANIFEST, "src/lib.rs": ONE + OLD_TESTS}
FIX = {"src/lib.rs": ONE + TWO + NEW_TESTS}


def text_of(change, tree, path):
    return change.blobs.read(tree[path].blob).decode()


def plan_of(recipe):
    return json.loads(recipe.extra_files["cargo.json"])["packages"]


def test_one_file_holds_both_the_fix_and_its_tests(tmp_path):
    helper = "#[cfg(test)]\nuse std::fmt;\n\n"
    start = START | {"src/lib.rs": helper + ONE + OLD_TESTS}
    change = change_of(tmp_path, start, {"src/lib.rs": helper + FIX["src/lib.rs"]})
    assert change.changed_tests == change.changed_source == ["src/lib.rs"]
    assert text_of(change, change.solved_tree, "src/lib.rs") == helper + ONE + TWO + OLD_TESTS
    assert text_of(change, change.changed_test_files, "src/lib.rs") == helper[:-1] + NEW_TESTS
    for command in (None, "cargo test"):
        assert "src/lib.rs" not in find_recipes(change, command)[0].hidden_files


def test_a_change_to_only_code_or_only_tests_is_not_the_other(tmp_path):
    assert change_of(tmp_path, START, {"src/lib.rs": ONE + TWO + OLD_TESTS}).changed_tests == []
    assert change_of(tmp_path, START, {"src/lib.rs": ONE + NEW_TESTS}).changed_source == []


def test_a_module_that_only_tests_compile_is_a_test_file(tmp_path):
    files = {"src/lib.rs": ONE + TWO + "\n#[cfg(test)]\nmod checks;\n", "src/checks/mod.rs": "mod more;\n"}
    change = change_of(tmp_path, START, files | {"src/checks/more.rs": "#[test]\nfn t() {}\n"})
    assert change.changed_source == ["src/lib.rs"]
    assert change.solved_tree.keys() == START.keys()
    assert find_recipes(change, None)[0].hidden_files == {"src/checks/mod.rs", "src/checks/more.rs"}


def test_the_tests_in_a_new_source_file_are_left_out(tmp_path):
    change = change_of(tmp_path, START, FIX | {"src/extra.rs": TWO + module(third="true")})
    assert text_of(change, change.solved_tree, "src/extra.rs") == TWO
    assert [name for name in find_recipes(change, None)[0].extra_files if "inline" in name] == ["inline/src/lib.rs"]


def test_only_the_features_that_the_changes_need_are_switched_on(tmp_path):
    manifest = MANIFEST + "[features]\na = []\nb = []\nc = []\nd = []\n"
    manifest += '[[test]]\nname = "api"\nrequired-features = ["d"]\n'
    library = '#[cfg(feature = "a")]\nmod cart;\n\n#[cfg(feature = "b")]\nmod other;\n'
    start = {"Cargo.toml": manifest, "src/lib.rs": library, "src/cart.rs": ONE + OLD_TESTS, "tests/api.rs": ""}
    cart = ONE + '\n#[cfg(not(feature = "c"))]' + TWO + NEW_TESTS
    recipes = find_recipes(change_of(tmp_path, start, {"src/cart.rs": cart, "tests/api.rs": "// new\n"}), None)
    assert (plan_of(recipes[0])[0]["features"], plan_of(recipes[-1])[0]["features"]) == (["a", "d"], [])


def test_the_manifest_is_hidden_only_if_the_tests_need_its_change(tmp_path):
    for addition, hidden in (("[features]\na = []\n", set()), ('[[test]]\nname = "api"\n', {"Cargo.toml"})):
        change = change_of(tmp_path, START, FIX | {"Cargo.toml": MANIFEST + addition})
        assert find_recipes(change, None)[0].hidden_files == hidden


def test_a_new_dependency_is_refused_before_anything_is_built(tmp_path):
    with pytest.raises(CommitRejectedError, match=r"new dependency.*: itoa"):
        find_recipes(change_of(tmp_path, START, FIX | {"Cargo.toml": MANIFEST + '[dependencies]\nitoa = "1"\n'}), None)


def test_the_task_says_where_its_versions_come_from(tmp_path):
    dated, newest = find_recipes(change_of(tmp_path, START, FIX), None)
    assert "of 2024-01-01" in dated.scope_note
    assert "NEWEST" in newest.scope_note
    (locked,) = find_recipes(change_of(tmp_path, START | {"Cargo.lock": "", "rust-toolchain": "0.1.2\n"}, FIX), None)
    assert locked.task_keys["setup_files"] == ["/Cargo.lock", "/Cargo.toml"]
    assert "pins Rust 0.1.2, which was not installed" in locked.scope_note


@pytest.mark.parametrize(
    "keys", ["test = 3\nfeatures = 1\ntarget = [1]\nworkspace = 2\nlib = 3\n", "test = [{path = 1}]\n"]
)
def test_keys_of_the_wrong_type_are_left_for_cargo_to_report(tmp_path, keys):
    assert find_recipes(change_of(tmp_path, START | {"Cargo.toml": keys + MANIFEST}, FIX), None)
    with pytest.raises(CommitRejectedError, match="no runner"):
        find_recipes(change_of(tmp_path, START | {"Cargo.toml": "[package"}, FIX), None)


def test_imports_that_tests_may_rely_on_are_listed():
    code = "use std::{fmt::{self, Write as W}, io::*};\nuse crate::{Used, Unused};\n#[cfg(windows)]\nuse a::B;\n"
    expected = {"fmt": "std::fmt", "W": "std::fmt::Write as W", "Used": "crate::Used"}
    assert list_imports_for_tests(code + module(first="Used::f()")) == expected


def mine(lab, history, *options):
    (task,) = lab.json("mine", history.root, "--out", "tasks", "--limit", 1, "--keep-unfair", *options)["kept"]
    folder = lab.root / "tasks" / task["name"]
    return folder, tomllib.loads((folder / "task.toml").read_text())


@pytest.mark.slow
@needs_cargo
def test_the_hidden_tests_replace_the_agents_own(lab, tmp_path):
    history = History(tmp_path / "shop")
    outer = "#[test]\nfn outer() {\n    assert_eq!(shop::one(), 1);\n}\n"
    start = history.commit("Start", START | {"tests/api.rs": outer})
    tests = module(first="one() == 1", second="two() == 2", third="max(two(), 0) == 2")
    history.commit("Offer the second number", {"src/lib.rs": f"use std::cmp::max;\n{ONE}{TWO}{tests}"})
    folder, keys = mine(lab, history)
    assert keys["layers"] == {
        "primary": ["shop::tests::second", "shop::tests::third"],
        "base": ["shop::tests::first", "tests/api.rs::outer"],
    }
    history.git("switch", "-q", "--detach", start)

    def grade(library, files=None):
        write_files(history.root, {"src/lib.rs": library} | (files or {}))
        layers = lab.json("grade", folder, history.root)["layers"]
        return layers["primary"][0], layers["base"][0]

    # It lacks the import that a hidden test uses, has a warning, and its own tests do not compile.
    assert grade(f"#![deny(warnings)]\nfn unused() {{}}\n{ONE}{TWO}{module(second='nonsense')}") == (2, 2)
    assert grade(ONE + TWO.replace("2", "3") + module(second="true", third="true")) == (0, 2)
    assert grade(ONE) == (0, 1)  # only the unit tests do not compile
    assert grade(ONE + TWO.replace("2", "std::process::exit(0)")) == (0, 2)
    assert grade(ONE + TWO, {".cargo/config.toml": "[target.'cfg(all())']\nrunner = 'true'\n"}) == (2, 2)


@pytest.mark.slow
@needs_cargo
def test_a_workspace_with_no_lock_file_works_offline_in_a_trial(lab, tmp_path):
    history = History(tmp_path / "shop")
    files = {
        "rust/Cargo.toml": '[workspace]\nmembers = ["shop", "base"]\nresolver = "2"\n',
        "rust/base/Cargo.toml": MANIFEST.replace("shop", "base") + '[dependencies]\nitoa = "1"\n',
        "rust/base/src/lib.rs": ONE,
        "rust/shop/Cargo.toml": MANIFEST + '[dependencies]\nbase = { path = "../base" }\n',
        "rust/shop/src/lib.rs": "pub use base::*;\n" + OLD_TESTS,
    }
    history.commit("Start", files)
    fix = {"rust/base/src/lib.rs": ONE + TWO, "rust/shop/src/lib.rs": "pub use base::*;\n" + NEW_TESTS}
    history.commit("Offer the second number", fix)
    folder, keys = mine(lab, history, "--checks")
    assert keys["layers"]["primary"] == ["shop::tests::second"]
    assert keys["checks"].keys() == {"lint", "format", "adds-a-test"}
    script = "cd rust && cargo build && cargo test && cargo clippy && cargo fmt --check && cargo fetch && cargo tree"
    lab.experiment({"only": f"exec 2>&1; {script} && git status --short && echo end"}).run()
    said = lab.evidence(f"{folder.name}.1.only", "1-main.stdout.txt")
    assert said.endswith("(*)\nend\n")  # `git status` says nothing
    assert "itoa v1.0.10" in said  # the newest at the start of 2024
    assert "Compiling base" in said
    assert "Compiling itoa" not in said
