"""What fairtrial adds to a task's image: its own Python, and each agent or method that a trial uses.

A layer is made once, as an image. Trials see it through a read-only volume, so one copy serves every task's image.

Turns mounts into an engine's options.
"""

import csv
import io
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fairtrial.core.hashing import digest_json
from fairtrial.sandbox.base import Mount, find_paths_to_mask
from fairtrial.sandbox.containers.engine import DEFAULT_IMAGE
from fairtrial.sandbox.python_env import SandboxPython, copy_supplied_packages, describe_supplied_packages

CONTAINER_PYTHON = SandboxPython(Path("linux"), "/sandbox/python")
RELAY_SCRIPT = f"{CONTAINER_PYTHON.path_inside}/relay_program.py"
LAYER_INPUTS_FOLDER = "/sandbox/given"
COMPLETE_MARKER = ".whole"
GATHER_SCRIPT = Path(__file__).with_name("gather_program.py")


@dataclass(frozen=True)
class LayerSpec:
    title: str
    base: str  # the image in which `script` runs
    target: str  # the folder that it fills, and where trials see it
    script: str  # runs with no network
    download: str = ""  # runs first, with the network
    files: Mapping[str, str] = field(default_factory=dict)  # it finds these in GIVEN,
    write_extra_files: Callable[[Path], None] = lambda _: None  # and these,
    extra_files_key: str = ""  # which this must describe in full
    check: str = ""  # a command, run in `target`, that fails in an image where the layer's programs cannot start

    @property
    def key(self) -> str:
        return digest_json(
            [self.base, self.target, self.download, self.script, sorted(self.files.items()), self.extra_files_key]
        )


@dataclass(frozen=True)
class VolumeMount(Mount):
    """`source` is its name."""

    title: str = ""
    check: str = ""


@cache
def python_layer() -> LayerSpec:
    programs = (GATHER_SCRIPT, Path(__file__).with_name("relay_program.py"))
    script = f"python3 -I {LAYER_INPUTS_FOLDER}/{GATHER_SCRIPT.name} {CONTAINER_PYTHON.path_inside} {LAYER_INPUTS_FOLDER}/site && cp {LAYER_INPUTS_FOLDER}/relay_program.py {RELAY_SCRIPT}"
    return LayerSpec(
        "fairtrial's Python",
        DEFAULT_IMAGE,
        CONTAINER_PYTHON.path_inside,
        script,
        files={program.name: program.read_text("utf-8") for program in programs},
        write_extra_files=lambda folder: copy_supplied_packages(folder / "site"),
        extra_files_key=digest_json(describe_supplied_packages()),
    )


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
