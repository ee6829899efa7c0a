"""Code measures, at and just past each limit's real value."""

from collections import deque

import pytest

from fairtrial.grading.code_measures import measure_changed_code
from fairtrial.host import parser_pool
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("caps")]


def tree_of(files, blobs):
    return {path: TreeEntry("file", blobs.put(text.encode())) for path, text in files.items()}


@pytest.mark.parametrize(
    ("sizes", "lines"),
    [([10**6], 1), ([10**6 + 1], None), ([10**6] * 16, 16), ([10**6] * 16 + [1], None)],
    ids=["file", "past-file", "all", "past-all"],
)
def test_source_past_the_size_limit_is_not_measured(tmp_path, sizes, lines):
    blobs = BlobStore(tmp_path)
    found = measure_changed_code({}, tree_of({f"{n}.sh": "#" * size for n, size in enumerate(sizes)}, blobs), (), blobs)
    assert (found["code.files"], found["code.lines"]) == (len(sizes), lines)


def test_source_that_takes_over_a_minute_to_parse_is_only_counted(tmp_path, monkeypatch):
    # The limit is on CPU time, so it has to spin.
    spin = "any(time.process_time() > 62 for _ in iter(int, 1))"
    stall = f"import ast, time\nparse = ast.parse\nast.parse = lambda text: {spin} and parse(text)\n"
    (tmp_path / "sitecustomize.py").write_text(stall)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(parser_pool, "_idle_parsers", deque())
    blobs = BlobStore(tmp_path)
    found = measure_changed_code({}, tree_of({"a.py": "def f(): pass\n"}, blobs), (), blobs)
    assert {name for name, value in found.items() if value is not None} == {"code.files", "code.lines"}
