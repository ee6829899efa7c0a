"""Comments and strings are told from code in each language, and no file can stall the leak check."""

import subprocess
import sys
import time

import pytest

from fairtrial.leakcheck import edits
from fairtrial.leakcheck.edits import IDENTIFIER, blank_comments, find_string_literals

# For each file: its text, the names in its code, and its strings.
SOURCES = {
    "docstring.py": ('def f():\n    """no"""\n    g(\n        """yes""")  # no\n', "def f g", ["yes"]),
    "bytes.py": ('x = \\\nb"""yes"""', "x b", ["yes"]),
    "joined.py": ("x = (f\"a {d['k']:>{w}} \"\n     'b')\ny = '# c'", "x f y", ["a {d['k']:>{w}} b", "# c"]),
    "raw.go": ('x := `a\n// b` + "c" /* no */\ny := \'"\'', "x y", ["a\n// bc", '"']),
    "template.js": ("f(`a ${b ? `c` : d} e`); g() // no", "f g", ["a ${b ? `c` : d} e"]),
    "patterns.ts": ("f(x => /it's/gi, n++ / 2, 'a'); g('b')", "f x n g", ["it's", "a", "b"]),
    "text.jsx": ("a = <p>don't</p>; f(\"b\")\ng('c')", "a p don t p f g", ["b", "c"]),
    "lifetimes.rs": ("/// no\nfn f<'a>(x: &'a T) { g(r#\"b\"#) }", "fn f a x a T g", ["b"]),
    "symbols.rb": ('f(:a, "b #{c}") # no', "f a", ["b #{c}"]),
    "include.c": ('#include <a>\nint x = f("b"); /* no */', "include a int x f", ["b"]),
}


@pytest.mark.parametrize("path", SOURCES)
def test_code_is_told_from_comments_and_strings_and_keeps_its_position(path):
    text, names, strings = SOURCES[path]
    bare = blank_comments(path, text, and_strings=True)
    assert IDENTIFIER.findall(bare) == names.split()
    assert [content for _, content in find_string_literals(path, text)] == strings
    assert list(map(len, bare.split("\n"))) == list(map(len, text.split("\n")))


@pytest.mark.parametrize("suffix", edits._LEXERS)
def test_each_suffix_has_a_lexer(suffix):
    text = '<?php f("a");' if suffix == "php" else 'f("a");'
    assert find_string_literals(f"a.{suffix}", text) == [(range(1), "a")]


def test_a_file_that_stalls_the_lexer_counts_as_code_and_the_next_is_read(monkeypatch):
    hostile, started = "// first\n" + "/* " * 300_000, time.monotonic()  # takes the lexer many minutes
    with monkeypatch.context() as patch:
        patch.setattr(edits, "_BASE_SECONDS", 1)
        patch.setattr(edits, "_CHARACTERS_PER_SECOND", 1e9)
        assert blank_comments("a.go", hostile) == hostile
    assert time.monotonic() - started < 30
    assert blank_comments("a.go", "x // next") == "x        "


def test_pygments_is_not_imported_into_the_calling_process():
    program = "import sys, fairtrial.leakcheck.edits as lexing\n"
    program += "print(lexing.blank_comments('a.py', '#'), 'pygments' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "  False\n"
