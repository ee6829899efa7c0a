"""Makes the Unix sockets through which a sandboxed process reaches us."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairtrial.core.disk import temporary_subfolder

_LONGEST_SOCKET_FOLDER = 80  # a socket's whole path must fit in about 104 bytes


@contextmanager
def listen_on_socket(parent: Path) -> Iterator[tuple[socket.socket, Path]]:
    """Yield a listening socket and its path, in a private folder under `parent`, or under /tmp if that is too long."""
    with temporary_subfolder(parent if len(bytes(parent)) < _LONGEST_SOCKET_FOLDER else Path("/tmp")) as folder:
        path = folder / "socket"
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            yield listener, path
