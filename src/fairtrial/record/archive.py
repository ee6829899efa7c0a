"""Packs a record into a .zip or .tar.gz of plain files under record/, and unpacks one without trusting it.

An archive is refused if it is damaged, or holds a link, a device, a duplicate or a path that leads outside. Finding out
that it has too many members can take minutes.
"""

import gzip
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple, NoReturn

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import shorten_to_line
from fairtrial.trees.tree import is_safe_relative_path

TOP_FOLDER = "record"
MAX_FILES = 2_000_000
MAX_BYTES = 16 * 1024 * limits.MB
# Past this allowance, content may be this many times the archive's size. Deflate can reach a thousand.
ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO = 256 * limits.MB, 200
_DISK_BLOCK_BYTES = 4096  # what even an empty file or folder costs on disk
_HEADER_BYTES = 64 * 1024
_CHUNK_BYTES = limits.MB
_FORMAT_ERRORS = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


class _ArchiveMember(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a folder


class _ArchiveRefused(Exception):
    """Raised for an archive that is unsafe to unpack, with the reason."""


def is_zip(out: Path) -> bool:
    """Return whether `out` names a .zip and not a .tar.gz. Raise BadInput if it names neither."""
    if not out.name.lower().endswith((".zip", ".tar.gz", ".tgz")):
        raise BadInput(f"--out {out.name} must end in .zip or .tar.gz.")
    return out.name.lower().endswith(".zip")


def pack(files: Mapping[str, Path], out: BinaryIO, *, as_zip: bool) -> None:
    """Write `files` to an archive. No time, owner or mode is kept, so the same files give the same bytes."""
    if as_zip:
        with zipfile.ZipFile(out, "w") as archive:
            for name, path in sorted(files.items()):
                info = zipfile.ZipInfo(f"{TOP_FOLDER}/{name}")
                info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, (stat.S_IFREG | 0o644) << 16
                info.file_size = path.stat().st_size
                with path.open("rb") as source, archive.open(info, "w") as target:
                    shutil.copyfileobj(source, target)
        return
    with gzip.GzipFile("", "wb", 6, out, mtime=0) as stream, tarfile.open(fileobj=stream, mode="w") as tar:
        for name, path in sorted(files.items()):
            header = tarfile.TarInfo(f"{TOP_FOLDER}/{name}")
            header.size = path.stat().st_size
            with path.open("rb") as source:
                tar.addfile(header, source)


def unpack(archive: Path, into: Path) -> Path:
    """Unpack an export into the empty folder `into`, and return the record's folder. Refuse an unsafe archive."""
    allowance = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * archive.stat().st_size))
    try:
        with archive.open("rb") as file:
            magic = file.read(2)
            file.seek(0)
            if magic not in (b"PK", b"\x1f\x8b"):
                raise _ArchiveRefused("it is neither a .zip nor a .tar.gz. Name an experiment's folder or an export")
            list_members = _zip_members if magic == b"PK" else _tar_members
            _extract(list_members(file, allowance), into, allowance)
    except _ArchiveRefused as error:
        raise BadInput(f"{archive.name} is refused: {error}.") from None
    except (*_FORMAT_ERRORS, ValueError, RuntimeError, OverflowError, LookupError) as error:
        raise BadInput(f"{archive.name} is damaged ({shorten_to_line(str(error))}). Fetch it again.") from None
    except OSError as error:
        raise BadInput(f"{archive.name} cannot be unpacked: {error.strerror}.") from None
    if not (into / TOP_FOLDER / "ledger.jsonl").is_file():
        raise BadInput(f"{archive.name} has no {TOP_FOLDER}/ledger.jsonl. Make an export with: fairtrial export")
    return into / TOP_FOLDER


def _extract(members: Iterator[_ArchiveMember], into: Path, allowance: int) -> None:
    folders, used = {into}, 0
    for number, member in enumerate(members):
        if not is_safe_relative_path(member.name) or "\\" in member.name:
            _refuse_member(member.name, "leads outside it")
        path = into / member.name
        new = [folder for folder in path.parents[: member.name.count("/")] if folder not in folders]
        folders.update(new)
        used += max(member.size, 0) + _DISK_BLOCK_BYTES * (1 + len(new))
        if used > allowance:
            _refuse_too_large(allowance)
        if number >= MAX_FILES:
            raise _ArchiveRefused(f"it holds over the limit of {MAX_FILES:,} files")
        if member.open is None:
            continue
        try:
            if new:
                path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as out:
                _copy_member(member, member.open(), out)
        except (FileExistsError, NotADirectoryError):
            _refuse_member(member.name, "is in it twice")


def _copy_member(member: _ArchiveMember, source: IO[bytes] | None, out: BinaryIO) -> None:
    assert source
    with source:
        while chunk := source.read(min(_CHUNK_BYTES, member.size - out.tell())):
            out.write(chunk)
    if out.tell() != member.size:
        _refuse_member(member.name, "is cut short")


def _zip_members(file: BinaryIO, allowance: int) -> Iterator[_ArchiveMember]:
    with zipfile.ZipFile(file) as archive:
        if sum(info.file_size for info in archive.infolist()) > allowance:  # known before anything is written
            _refuse_too_large(allowance)
        for info in archive.infolist():
            if stat.S_IFMT(info.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                _refuse_member(info.filename, "is a link or a device")
            if b"PK\x01\x02" in info.extra + info.comment:  # zipfile would skip the entries after it without a word
                raise zipfile.BadZipFile("one entry of its directory runs into the next")
            # Other methods unpack with no bound on memory.
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                _refuse_member(info.filename, "is not packed with deflate")
            opener = None if info.filename.endswith("/") else partial(archive.open, info)
            yield _ArchiveMember(info.filename.removesuffix("/"), info.file_size, opener)


class _CheckedTarInfo(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads a long name, or a sparse file's map, whole into memory before we see the member.
        extended = self.type in (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME)
        if self.size < 0 or (extended and self.size > _HEADER_BYTES):
            _refuse_member(self.name, "has an impossible header")
        if not (extended or self.type in (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE)):
            _refuse_member(self.name, "is a link or a device")
        return super()._proc_member(tar)  # type: ignore[misc, no-any-return]

    def _proc_gnusparse_10(self, *_: object) -> None:
        _refuse_member(self.name, "is a sparse file")


def _tar_members(file: BinaryIO, allowance: int) -> Iterator[_ArchiveMember]:
    with gzip.GzipFile(fileobj=file) as stream, tarfile.open(fileobj=stream, mode="r:", tarinfo=_CheckedTarInfo) as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # else tarfile keeps every header
            if info.issparse() or info.size < 0:
                _refuse_member(info.name, "is a sparse file")
            if stream.tell() > allowance:  # headers count too
                _refuse_too_large(allowance)
            yield _ArchiveMember(info.name, info.size, None if info.isdir() else partial(tar.extractfile, info))
        # tarfile takes a damaged header for the end, and gzip checks its sum only at the real one.
        if len(rest := stream.read(_CHUNK_BYTES + 1)) > _CHUNK_BYTES or any(rest):
            raise tarfile.ReadError("more follows its last readable member")


def _refuse_member(name: str, why: str) -> NoReturn:
    raise _ArchiveRefused(f"{name[:200]!a} {why}")


def _refuse_too_large(allowance: int) -> NoReturn:
    if allowance == MAX_BYTES:
        why = f"it unpacks to over the limit of {MAX_BYTES >> 30} GB"
    else:
        why = f"it unpacks to far more than a record of its size would (over {limits.format_megabytes(allowance)})"
    raise _ArchiveRefused(f"{why}. If you trust it, unpack it yourself and name the folder")
