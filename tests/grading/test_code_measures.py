"""Code measures, against counts that can be checked by eye."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.metrics import CODE_MEASURES
from fairtrial.grading.code_measures import MentionsBaseline, measure_changed_code
from fairtrial.host import parser_pool
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry

GAME = """\
class Game:
    def __init__(self):
        self.over = False

    def step(self, key):
        if key and not self.over:
            return 1

    def forgotten(self):  # forgotten
        pass

def main():
    Game().step(1)
"""


@pytest.fixture
def measure(tmp_path):
    blobs = BlobStore(tmp_path)

    def measure(delivered, start=None, hidden=()):
        before, after = (
            {path: TreeEntry("file", blobs.put(text.encode())) for path, text in files.items()}
            for files in (start or {}, (start or {}) | delivered)
        )
        found = measure_changed_code(before, after, hidden, blobs)
        assert tuple(found) == CODE_MEASURES
        return tuple(found.values())

    return measure


def test_only_the_trials_own_source_counts(measure):
    delivered = {"game.py": GAME, "README.md": "forgotten main", ".kit/tool.py": "def main(): forgotten()"}
    assert measure(delivered, {"old.py": "def old(): pass"}, [".kit/**"]) == (10, 1, 4, 1, 1.5, 2)


@pytest.mark.parametrize("start", [{"run.py": "from game import main"}, {"pyproject.toml": 'play = "game:main"'}])
def test_a_reference_from_an_untouched_file_is_a_use(measure, start):
    assert measure({"game.py": GAME}, start)[-1] == 1


def test_what_a_framework_calls_is_not_unused(measure):
    text = "@app.get('/')\ndef home(): pass\ndef test_it(): pass\nclass H(Base):\n  def do_GET(self): pass\nH()\n"
    assert measure({"a.py": text})[-1] == 0


@pytest.mark.parametrize(
    ("delivered", "expected"),
    [
        ({"notes.md": "words"}, (0, 0, 0, 0, None, 0)),
        ({"a.js": "function f(x) { if (x) return 1; }\n"}, (1, 1, 1, None, 2, None)),
        ({"game.py": GAME, "run": "#!/bin/sh\nf() { :; }\n"}, (12, 2, None, None, None, None)),
        ({"a.py": "def broken(:\n"}, (1, 1, None, None, None, None)),
        ({"a.py": "x = " + "-" * 200_000 + "1"}, (1, 1, None, None, None, None)),
        ({"a.py": "\0", "game.py": GAME}, (None, 2, None, None, None, None)),
        ({"a.py": "x\n" * 600_000}, (None, 1, None, None, None, None)),
    ],
)
def test_what_cannot_be_measured_is_unknown_and_not_zero(measure, delivered, expected):
    assert measure(delivered) == expected


def test_a_parser_that_hangs_is_stopped(measure, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parser_pool, "_PARSER_TIMEOUT_SECONDS", 0.001)
        assert measure({"game.py": GAME * 3000}) == (30_000, 1, None, None, None, None)
    assert measure({"game.py": GAME}) == (10, 1, 4, 1, 1.5, 2)


_TREES = st.dictionaries(
    st.sampled_from(["a.py", "b.py", "c.toml", "d.txt", "kit/e.py"]),
    st.sampled_from(["def f(): pass", "def g(): f()", "g()", "f g", "\0", "class h: pass"]),
)


@given(_TREES, _TREES, _TREES)
def test_any_baseline_gives_the_measures_of_the_delivered_tree_read_whole(tmp_path_factory, base, start, delivered):
    blobs, hidden = BlobStore(tmp_path_factory.mktemp("blobs")), ["kit/**"]
    base, start, delivered = (
        {path: TreeEntry("file", blobs.put(text.encode())) for path, text in files.items()}
        for files in (base, start, delivered)
    )
    found, whole = (
        measure_changed_code(start, delivered, hidden, blobs, MentionsBaseline(t, hidden, blobs)) for t in (base, {})
    )
    assert found == whole
