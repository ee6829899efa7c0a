"""How blobs and keys travel between the driver and a worker."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.core.errors import CheckFailed
from fairtrial.runner.cluster import connection
from fairtrial.runner.cluster.connection import is_tls_or_loopback
from fairtrial.trees.blobs import BlobStore


@given(st.lists(st.binary(max_size=40), max_size=8), st.integers(0, 8), st.integers(1, 30), st.integers(1, 4))
def test_what_is_lacking_travels_once_in_messages_of_any_size(tmp_path_factory, contents, known, size, most):
    source, sink = BlobStore(tmp_path_factory.mktemp("source")), BlobStore(tmp_path_factory.mktemp("sink"))
    names, sent = list(map(source.put, contents)), []
    for content in contents[:known]:
        sink.put(content)

    def read(request):
        pieces = connection._read_blob_pieces(source, *request)
        sent.append(sum(len(data) for data, _ in pieces))
        return pieces

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "_MAX_MESSAGE_BYTES", size)
        patch.setattr(connection, "_MAX_MESSAGE_BLOBS", most)
        connection._copy_missing_blobs(names, sink, read)
    assert list(map(sink.read, names)) == contents
    assert sum(sent) == sum(map(len, set(contents) - set(contents[:known])))
    assert max(sent, default=0) <= size


def test_content_that_changes_on_its_way_is_refused(tmp_path):
    with pytest.raises(CheckFailed, match="changed on its way"):
        connection._copy_missing_blobs(
            [BlobStore(tmp_path / "a").put(b"sent")], BlobStore(tmp_path / "b"), lambda *_: [(b"other", True)]
        )


def test_keys_travel_only_over_tls_or_loopback():
    assert all(map(is_tls_or_loopback, ["tls://head:8786", "tcp://127.0.0.1:1", "tcp://[::1]:1", "tcp://localhost:1"]))
    assert not any(
        map(is_tls_or_loopback, ["tcp://head:8786", "tcp://192.0.2.1:1", "ws://127.0.0.1.example:1", "ucx://a:1"])
    )
