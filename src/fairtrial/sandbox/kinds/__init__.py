"""The sandboxes that `sandbox = "NAME"` can choose. Each file here is imported, and defines a `SANDBOX`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairtrial.sandbox.base import Sandbox


@dataclass(frozen=True)
class SandboxKind:
    """Describes one sandbox back end: its name, how to start it, and its rank when the choice is "auto"."""

    name: str
    start: Callable[[Path, Sequence[Path]], Sandbox]  # given scratch space and the folders to hide
    rank: int | None = None  # "auto" tries the lowest first, and never one without a rank
    has_images: bool = False  # "auto" tries these before the rest when a task has an image


def start_container_sandbox(engine: str, scratch: Path, hidden: Sequence[Path]) -> Sandbox:
    """Start a sandbox on the container engine "docker" or "podman", importing its code only now."""
    from fairtrial.sandbox.containers.sandbox import ContainerSandbox

    return ContainerSandbox(engine, scratch, hidden)
