"""Separating a Rust file's tests from its code."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairtrial.core.rust_tests import list_file_modules, replace_inline_tests, split_inline_tests

CONFUSING_STATEMENTS = [
    'let s = "} #[test] fn no() { \\" \\\\";',
    'let s = r#"" } #[cfg(test)] mod no { \\"#;',
    'let s = br##"a"# }"##;',
    "let c = ('}', '\\'', '\"', b'{', '\\u{7d}', '\\\\');",
    "'outer: loop { let x: &'static str = f::<'_, 'a>(); break 'outer; }",
    "// } \" #[test] it's\n",
    '/* } /* " nested */ #[cfg(test)] { */',
    'let r#type = "// not a comment {";',
]
CODE_ITEMS = [
    "pub fn f<'a>(x: &'a [u8; 2]) -> A<{ 1 }> where T: B, { BODY }",
    "const C: S = if true { S { a: 1 } } else { BODY };",
    "use a::{b, test};",
    "#[cfg(not(test))]\nfn real() { BODY }",
    '#[cfg(any(test, feature = "x"))]\nfn shared() { BODY }',
    '#[cfg(all(feature = "test", not(test)))]\nfn other() { BODY }',
    "/// #[test]\n#[cfg_attr(test, derive(Debug))]\nstruct S(u8);",
    "macro_rules! make { () => { #[test] fn made() { BODY } } }",
]
TEST_ITEMS = [
    "#[cfg(test)]\nmod tests { fn t() { BODY } }",
    "/// Says why.\n// And more.\n#[should_panic]\n#[test]\nfn t() { BODY } // at the end",
    '#[tokio::test(flavor = "]")]\nasync fn t() { BODY }',
    "#[cfg(all(not(miri), test))]\nstatic T: S = S { a: { BODY } };",
    "# [ cfg ( test ) ] pub(crate) use x::{y, z};",
    "mod checks {\n#![cfg(test)]\nfn t() { BODY } }",
    "proptest! { #[test] fn t(a in 0..1) { BODY } }",
]
ITEMS = st.builds(
    lambda item, body: (item.replace("BODY", " ".join(body)) + "\n", item in TEST_ITEMS),
    st.sampled_from(CODE_ITEMS + TEST_ITEMS),
    st.lists(st.sampled_from(CONFUSING_STATEMENTS), max_size=3),
)


@settings(max_examples=60, deadline=None)
@given(st.lists(ITEMS, max_size=6))
def test_every_item_lands_whole_on_its_own_side(items: list[tuple[str, bool]]) -> None:
    head = "//! A crate.\n#![no_std]\n"
    code, tests = split_inline_tests("\n".join([head, *(text for text, _ in items)]))
    assert code == "\n".join([head, *(text for text, is_test in items if not is_test)])
    assert tests == "\n".join(text for text, is_test in items if is_test)
    assert split_inline_tests(replace_inline_tests(code, tests)) == (code, tests)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*"{}[]();'\"\\\n#", "#[test]", "mod a {", "/*", "//", 'r#"', "fn t() {}"])))
def test_broken_code_loses_no_text(pieces: list[str]) -> None:
    text = "".join(pieces)
    code, tests = split_inline_tests(text)
    assert all(text.count(mark) <= (code + tests).count(mark) for mark in "{}[]();'\"\\#t")
    assert replace_inline_tests(text, "") == code


def test_nested_tests_go_back_into_their_module() -> None:
    _, tests = split_inline_tests("mod a {\n    fn f() {}\n\n    #[test]\n    fn hidden() {}\n}\n")
    assert tests == "mod a {\n    #[test]\n    fn hidden() {}\n}\n"
    theirs = "pub mod a {\n    fn g() {}\n    #[test]\n    fn own() {}\n}\nfn z() {}\n"
    expected = "pub mod a {\n    fn g() {}\n\n    #[test]\n    fn hidden() {}\n}\nfn z() {}\n"
    assert replace_inline_tests(theirs, tests) == expected


def test_a_helper_method_gets_an_impl_of_its_own() -> None:
    code, tests = split_inline_tests("impl<T> S<T> {\n    fn f() {}\n    #[cfg(test)]\n    fn sample() {}\n}\n")
    assert code == "impl<T> S<T> {\n    fn f() {}\n}\n"
    assert replace_inline_tests(code, tests) == code + "\nimpl<T> S<T> {\n    #[cfg(test)]\n    fn sample() {}\n}\n"


def test_macros_for_tests_go_above_the_modules_that_use_them() -> None:
    tests = "#[cfg(test)]\n#[macro_use]\nmod helpers;\n"
    assert replace_inline_tests("#![no_std]\n/// Docs.\nmod a;\n", tests) == f"#![no_std]\n{tests}\n/// Docs.\nmod a;\n"


def test_an_import_is_not_repeated() -> None:
    assert replace_inline_tests("use a::B;\n", "#[cfg(test)]\nuse a::B;\n") == "use a::B;\n"


@pytest.mark.parametrize(
    "text",
    [
        "#[cfg(test)]\nconst LIMIT: u8 = 1;\n#[cfg(not(test))]\nconst LIMIT: u8 = 99;\n",
        "struct S {\n    #[cfg(test)]\n    calls: u8,\n}\n",
    ],
)
def test_what_the_code_needs_under_test_stays(text: str) -> None:
    assert split_inline_tests(text) == (text, "")


def test_file_modules_are_listed() -> None:
    assert list_file_modules("pub mod a;\nmod b {}\n#[cfg(test)]\nmod c;\n") == [("a", False), ("c", True)]
