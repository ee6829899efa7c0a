"""What fairtrial adds to a task's image: its own Python, and each agent or method that a trial uses.

A layer is made once, as an image. Trials see it through a read-only volume, so one copy serves every task's image.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fairtrial.core.hashing import digest_json
from fairtrial.sandbox.base import Mount
from fairtrial.sandbox.containers.images import DEFAULT_IMAGE
from fairtrial.sandbox.python import Python, copy_packages, describe_packages

PYTHON = Python(Path("linux"), "/sandbox/python")
RELAY = f"{PYTHON.seen_at}/relay_program.py"
GIVEN = "/sandbox/given"
WHOLE = ".whole"
GATHER = Path(__file__).with_name("gather_program.py")


@dataclass(frozen=True)
class Layer:
    title: str
    base: str  # the image in which `script` runs
    target: str  # the folder that it fills, and where trials see it
    script: str  # runs with no network
    download: str = ""  # runs first, with the network
    files: Mapping[str, str] = field(default_factory=dict)  # it finds these in GIVEN,
    more_files: Callable[[Path], None] = lambda _: None  # and these,
    more_key: str = ""  # which this must describe in full
    check: str = ""  # a command, run in `target`, that fails in an image where the layer's programs cannot start

    @property
    def key(self) -> str:
        return digest_json(
            [self.base, self.target, self.download, self.script, sorted(self.files.items()), self.more_key]
        )


@dataclass(frozen=True)
class Volume(Mount):
    """`source` is its name."""

    title: str = ""
    check: str = ""


@cache
def python_layer() -> Layer:
    programs = (GATHER, Path(__file__).with_name("relay_program.py"))
    script = f"python3 -I {GIVEN}/{GATHER.name} {PYTHON.seen_at} {GIVEN}/site && cp {GIVEN}/relay_program.py {RELAY}"
    return Layer(
        "fairtrial's Python",
        DEFAULT_IMAGE,
        PYTHON.seen_at,
        script,
        files={program.name: program.read_text("utf-8") for program in programs},
        more_files=lambda folder: copy_packages(folder / "site"),
        more_key=digest_json(describe_packages()),
    )
