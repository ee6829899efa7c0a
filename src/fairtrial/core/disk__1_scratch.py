import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fairtrial.core.disk import check_disk_before_deleting, describe_full_temp_disk, is_disk_full, make_resumable_error
from fairtrial.core.errors import BadInput, is_disk_full_error
from fairtrial.core.files import remove_folder


def scratch_root() -> Path:
    """Return this user's private folder under TMPDIR, creating it if needed."""
    wanted = os.environ.get("TMPDIR") or "/tmp"
    # Python passes over a full one without a word, and may end up in the experiment's own folder.
    root = Path(wanted if is_disk_full(wanted) else tempfile.gettempdir()).resolve() / f"fairtrial-{os.getuid()}"
    try:
        root.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        if is_disk_full_error(error):
            raise make_resumable_error(describe_full_temp_disk(root)) from None
        raise
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise BadInput(f"{root} belongs to someone else. Set TMPDIR to a folder of your own.")
    return root


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a new temporary folder and remove it on exit. First remove any that a killed command left."""
    root = scratch_root()
    _remove_abandoned_folders(root)
    if is_disk_full(root):
        raise make_resumable_error(describe_full_temp_disk(root))
    with ExitStack() as stack:
        with _lock_folder(root, wait=True):  # so that it is not taken for abandoned before it is locked
            folder = Path(tempfile.mkdtemp(prefix="", dir=root))
            stack.enter_context(_lock_folder(folder, wait=True))
        stack.callback(remove_folder, folder)
        yield folder


def _remove_abandoned_folders(root: Path) -> None:
    for old in root.iterdir():
        with suppress(OSError), ExitStack() as stack:
            with _lock_folder(root, wait=True):
                stack.enter_context(_lock_folder(old))
            remove_folder(old)


@contextmanager
def temporary_subfolder(parent: Path) -> Iterator[Path]:
    """Yield a new folder inside `parent`, and remove it on exit."""
    folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
    try:
        yield folder
    finally:
        check_disk_before_deleting()
        remove_folder(folder)


@contextmanager
def _lock_folder(folder: Path, *, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
