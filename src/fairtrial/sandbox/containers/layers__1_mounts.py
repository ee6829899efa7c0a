"""Turns mounts into an engine's options."""

import csv
import io
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairtrial.sandbox.base import Mount, find_paths_to_mask
from fairtrial.sandbox.containers.layers import VolumeMount

_PACKAGE_ROOT = Path(__file__).resolve().parents[2]


def mount_options(mounts: Sequence[Mount], hidden: Sequence[Path], folder: Path) -> Iterator[str]:
    """`folder` is scratch space that lasts as long as the container."""
    (blank := folder / "blank").mkdir()
    targets = {mount.target for mount in mounts}
    for number, mount in enumerate(sorted(mounts, key=lambda mount: mount.target)):
        if isinstance(mount, VolumeMount):
            yield _format_mount_option("volume", mount.source, mount.target, mount.writable)
            continue
        source = mount.source.resolve()
        # An engine in a virtual machine sees the scratch folder, but not always the place where we are installed.
        if source.is_relative_to(_PACKAGE_ROOT) and source.is_file():
            source = Path(shutil.copy(source, folder / str(number)))
        yield _format_mount_option("bind", source, mount.target, mount.writable)
        for target in find_paths_to_mask(mount, hidden):
            if target not in targets:  # not a tmpfs, which Podman would fill with what it covers
                yield _format_mount_option("bind", blank, target, False)


def _format_mount_option(kind: str, source: Path, target: str, writable: bool) -> str:
    line = io.StringIO()
    csv.writer(line).writerow([f"type={kind}", f"source={source}", f"target={target}", *["ro"] * (not writable)])
    return "--mount=" + line.getvalue().removesuffix("\r\n")
