"""The /etc that a bubblewrap sandbox sees."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairtrial.sandbox.base import paths_overlap

# The rest of /etc can hold secrets and machine-wide settings for agents.
_ETC_VISIBLE = (
    *("alternatives", "ld.so.*", "ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates"),
    *("pki/tls/certs", "pki/ca-trust", "os-release", "debian_version", "mime.types", "protocols", "services"),
    *("terminfo", "fonts", "java*", "maven", "perl", "php", "R"),
)
_ETC_FOR_NETWORK = ("resolv.conf", "hosts", "nsswitch.conf")
_ETC_GENERATED = {
    "passwd": "root:x:0:0::/sandbox/home:/bin/sh\nuser:x:1000:1000::/sandbox/home:/bin/bash\n",
    "group": "root:x:0:\nuser:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_ETC_MOUNTED = ("alternatives", "ssl/certs", "pki/tls/certs", "pki/ca-trust", "ca-certificates")  # too large to copy
_ETC_COPIES_TARGET = "/sandbox/etc"


class EtcFolder:
    """For each mount, bubblewrap reads the table of all the others. So what is small is a link to a copy."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._linked, self._mounted = folder, list(_ETC_GENERATED), list[str]()
        for name, content in _ETC_GENERATED.items():
            (folder / name).write_text(content)
        for path in (path for pattern in _ETC_VISIBLE for path in sorted(Path("/etc").glob(pattern))):
            name = str(path.relative_to("/etc"))
            if name not in _ETC_MOUNTED and _try_copy(path, folder / name):
                self._linked.append(name)
            else:
                self._mounted.append(str(path))

    def arguments(self, network: bool, targets: Sequence[str]) -> Iterator[str]:
        """`targets` are mounted later, and a link must not stand in their way."""
        yield from ("--ro-bind", str(self._folder), _ETC_COPIES_TARGET)
        from_host = [f"/etc/{name}" for name in _ETC_FOR_NETWORK if network]
        for path in (*self._mounted, *from_host):
            yield from ("--ro-bind-try", path, path)
        taken = [*from_host, *(target for target in targets if paths_overlap(target, "/etc"))]
        for name in self._linked:
            if not any(paths_overlap(f"/etc/{name}", target) for target in taken):
                yield from ("--symlink", f"{_ETC_COPIES_TARGET}/{name}", f"/etc/{name}")
            elif f"/etc/{name}" not in taken:
                yield from ("--ro-bind", str(self._folder / name), f"/etc/{name}")


def _try_copy(source: Path, copy: Path) -> bool:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        if source.is_dir():
            shutil.copytree(source, copy, symlinks=True)
        else:
            shutil.copyfile(source, copy)
    except OSError:
        return False
    return True
