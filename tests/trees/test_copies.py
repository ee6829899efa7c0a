"""The quick ways to store, copy and remove files give what the plain ways give."""

import io
import os
import subprocess
import sys

import pytest

from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import remove_folder
from fairtrial.core.hashing import digest
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.buffered_blobs import BufferedBlobStore
from fairtrial.trees.checkout import TreeCache
from fairtrial.trees.scan import store_entry
from fairtrial.trees.tree import EMPTY_FOLDER, TreeEntry, store_tree
from support.lab import wait_until


def list_files(root):
    """Return each path with its mode, and each file's time and content."""
    return {
        path.relative_to(root): (path.lstat().st_mode, path.is_file() and (path.stat().st_mtime_ns, path.read_bytes()))
        for path in root.rglob("*")
    }


@pytest.mark.parametrize("data", [b"", b"small", b"large" * 300_000], ids=len)
def test_a_buffered_blob_is_read_in_every_way_and_reaches_the_record(tmp_path, data):
    record = BlobStore(tmp_path / "record")
    blobs = BufferedBlobStore(tmp_path / "attempt", behind=record)
    name = blobs.put_stream(io.BytesIO(data))
    assert (name, name in blobs, name in record) == (digest(data), True, False)
    assert (blobs.read(name), b"".join(blobs.read_chunks(name)), blobs.size(name)) == (data, data, len(data))
    record.copy_durably([name], blobs)
    assert record.read(name) == data
    record.path(name).unlink()
    assert blobs.path(name).read_bytes() == data


def test_only_the_first_megabyte_of_blobs_stays_in_memory(tmp_path):
    blobs = BufferedBlobStore(tmp_path / "attempt", behind=BlobStore(tmp_path / "record"))
    names = [blobs.put(bytes([number]) * 400_000) for number in range(4)]
    assert [name in BlobStore(tmp_path / "attempt") for name in names] == [False, False, True, True]


def test_a_damaged_blob_is_not_copied_into_the_record(tmp_path):
    source, record = BlobStore(tmp_path / "source"), BlobStore(tmp_path / "record")
    name = source.put(b"right")
    source.path(name).write_bytes(b"wrong")
    with pytest.raises(CheckFailed, match="was changed"):
        record.copy_durably([name], source)
    assert not list_files(tmp_path / "record")


@pytest.mark.parametrize("later", [b"a", b"longer than it was"])
def test_a_file_whose_size_changed_since_it_was_listed_is_stored_whole(tmp_path, later):
    path, blobs = tmp_path / "file", BlobStore(tmp_path / "blobs")
    path.write_bytes(b"first")
    status = path.stat()
    path.write_bytes(later)
    assert blobs.read(store_entry(str(path), status, blobs).blob) == later


@pytest.mark.parametrize(
    ("kind", "content"), [("exec", b"true"), ("link", b"src/a.txt"), ("file", b"large" * 60_000)], ids=len
)
def test_a_copy_of_a_repository_is_exact_and_its_own(tmp_path, kind, content):
    blobs = BlobStore(tmp_path / "blobs")
    files = {"src/a.txt": TreeEntry("file", blobs.put(b"a")), "empty": EMPTY_FOLDER}
    name = store_tree(files | {"other": TreeEntry(kind, blobs.put(content))}, blobs)
    cache = TreeCache(tmp_path / "cache", blobs)
    original = list_files(cache.checkout_as_repository(name))
    for root in (tmp_path / "first", tmp_path / "second"):
        root.mkdir()
        cache.copy_repository(name, root)
        assert list_files(root) == original
        work = "echo b > src/a.txt && git commit -qam b && git tag v1 && git gc -q && git fsck --strict"
        subprocess.run(work, shell=True, cwd=root, check=True)


def test_removing_a_folder_follows_no_link(tmp_path):
    for folder in ("kept", "gone/empty", "gone/inner"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "kept/file").touch()
    for link in ("gone/inner/link", "link"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    remove_folder(tmp_path / "link")
    remove_folder(tmp_path / "gone")
    assert (tmp_path / "kept/file").exists()
    assert not (tmp_path / "gone").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_removed_folders_are_gone_at_once_and_do_not_stay_open(tmp_path):
    for _ in range(5):
        for number in range(30):
            (tmp_path / f"gone/{number}/inner").mkdir(parents=True)
        remove_folder(tmp_path / "gone")
        assert not (tmp_path / "gone").exists()
    listing = ["ls", "-l", f"/proc/{os.getpid()}/fd"]
    wait_until(lambda: str(tmp_path) not in subprocess.run(listing, capture_output=True, text=True).stdout)
