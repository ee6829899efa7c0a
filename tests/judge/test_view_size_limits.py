"""What the judge is shown, at and just past each limit's real value."""

import pytest

from fairtrial.judge.view import Blinding, build_judge_view
from fairtrial.model.experiment import Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry, store_tree

pytestmark = pytest.mark.usefixtures("caps")


def tree_of(files, blobs):
    return {path: TreeEntry("file", blobs.put(text.encode())) for path, text in files.items()}


def view_of(tmp_path, files):
    blobs = BlobStore(tmp_path)
    task = Task(name="t", folder="t", instruction=blobs.put(b"Do it."), repo=store_tree({}, blobs))
    return build_judge_view(task, {}, tree_of(files, blobs), Blinding(), blobs)


def test_the_judges_view_is_cut_just_past_each_limit(tmp_path):
    def text(size):
        return (("x" * 999 + "\n") * 301)[:size]

    assert [view_of(tmp_path, {"a": text(size)}).is_truncated for size in (300_000, 300_001)] == [False, True]
    assert [view_of(tmp_path, {"a": "x" * size}).is_truncated for size in (1000, 1001)] == [False, True]
    blobs = BlobStore(tmp_path)
    repo = tree_of({"past": text(40_001), "within": text(40_000)}, blobs)
    task = Task(name="t", folder="t", instruction=blobs.put(b"Do it."), repo=store_tree(repo, blobs))
    assert list(build_judge_view(task, repo, repo, Blinding(), blobs).files) == ["within"]
