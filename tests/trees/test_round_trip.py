"""Few names and few contents, so that files, folders and links keep taking each other's places."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.errors import CheckFailed
from fairtrial.core.secrets import Scrubber
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.scan import Snapshotter, read_folder

NAMES = st.sampled_from(["a", "a.b", 'é "\n', os.fsdecode(b"\xff")])
FILES = st.tuples(st.sampled_from(["file", "exec"]), st.sampled_from([b"", b"a", b"\0\xff\r\n"]))
LEAVES = FILES | st.tuples(st.just("link"), st.sampled_from([b"a", b"..", b"missing"]))
FOLDERS = st.dictionaries(NAMES, st.recursive(LEAVES, lambda inner: st.dictionaries(NAMES, inner), max_leaves=6))


def write(root, model):
    root.mkdir(exist_ok=True)
    for name, node in model.items():
        if isinstance(node, dict):
            write(root / name, node)
        elif node[0] == "link":
            (root / name).symlink_to(os.fsdecode(node[1]))
        else:
            (root / name).write_bytes(node[1])
            (root / name).chmod(0o755 if node[0] == "exec" else 0o644)
    return root


def read(path):
    if path.is_symlink():
        return "link", os.fsencode(os.readlink(path))
    if path.is_dir():
        return {child.name: read(child) for child in path.iterdir()}
    return "exec" if path.stat().st_mode & 0o100 else "file", path.read_bytes()


def laid_over(below, above):
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {name: laid_over(below.get(name), node) for name, node in above.items()}
    return above


@given(FOLDERS, FOLDERS)
def test_stored_changes_rebuild_exactly_what_was_delivered(before, after):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        blobs, work = BlobStore(root / "blobs"), write(root / "work", before)
        start = tree.load_tree(tree.store_tree(read_folder(work, blobs), blobs), blobs)
        snapshots = Snapshotter(work, start, blobs, Scrubber())
        assert snapshots.take_snapshot() == start
        shutil.rmtree(work)
        write(work, after)
        name = tree.store_tree(tree.diff_trees(start, snapshots.take_snapshot()), blobs)
        assert (
            read(checkout_tree(tree.apply_changes(start, tree.load_changes(name, blobs)), root / "again", blobs))
            == after
        )


@given(FOLDERS, FOLDERS)
def test_a_tree_laid_over_another_merges_folders_and_replaces_the_rest(below, above):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        blobs = BlobStore(root / "blobs")
        both = tree.apply_changes(
            read_folder(write(root / "a", below), blobs), read_folder(write(root / "b", above), blobs)
        )
        assert read(checkout_tree(both, root / "both", blobs)) == laid_over(below, above)


@pytest.mark.parametrize("path", ["../a", "/a", "a/./b"])
def test_a_stored_path_cannot_leave_the_tree(tmp_path, path):
    blobs = BlobStore(tmp_path)
    with pytest.raises(CheckFailed, match="unsafe entry"):
        tree.load_tree(tree.store_tree({path: tree.EMPTY_FOLDER}, blobs), blobs)


def test_changed_content_is_never_rebuilt(tmp_path):
    blobs = BlobStore(tmp_path / "blobs")
    name = blobs.put(b"wrong")
    blobs.path(name).write_bytes(b"right")
    with pytest.raises(CheckFailed, match="was changed"):
        checkout_tree({"a": tree.TreeEntry("file", name)}, tmp_path / "tree", blobs)
