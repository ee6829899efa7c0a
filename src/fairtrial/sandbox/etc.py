"""The /etc that a bubblewrap sandbox sees."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fairtrial.sandbox.base import overlap

# The rest of /etc can hold secrets and machine-wide settings for agents.
_SHOWN = (
    *("alternatives", "ld.so.*", "ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates"),
    *("pki/tls/certs", "pki/ca-trust", "os-release", "debian_version", "mime.types", "protocols", "services"),
    *("terminfo", "fonts", "java*", "maven", "perl", "php", "R"),
)
_FOR_NETWORK = ("resolv.conf", "hosts", "nsswitch.conf")
_OWN = {
    "passwd": "root:x:0:0::/sandbox/home:/bin/sh\nuser:x:1000:1000::/sandbox/home:/bin/bash\n",
    "group": "root:x:0:\nuser:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_COPIES_AT = "/sandbox/etc"


class Etc:
    """Each mount makes bubblewrap read the table of all the others, so single files are links into one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._files, self._folders = folder, list(_OWN), list[str]()
        folder.mkdir(exist_ok=True)
        for name, content in _OWN.items():
            (folder / name).write_text(content)
        for path in (path for pattern in _SHOWN for path in sorted(Path("/etc").glob(pattern))):
            name = str(path.relative_to("/etc"))
            if path.is_dir():
                self._folders.append(str(path))
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError, PermissionError):
                shutil.copyfile(path, folder / name)
                self._files.append(name)

    def arguments(self, network: bool, targets: Sequence[str]) -> Iterator[str]:
        """`targets` are mounted later, and a link must not stand in their way."""
        yield from ("--ro-bind", str(self._folder), _COPIES_AT)
        from_host = [f"/etc/{name}" for name in _FOR_NETWORK if network]
        for path in (*self._folders, *from_host):
            yield from ("--ro-bind-try", path, path)
        taken = [*from_host, *(target for target in targets if overlap(target, "/etc"))]
        for name in self._files:
            if f"/etc/{name}" not in taken:
                yield from ("--symlink", f"{_COPIES_AT}/{name}", f"/etc/{name}")
