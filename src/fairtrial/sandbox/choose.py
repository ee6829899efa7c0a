"""The sandboxes by name, and the choice between them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fairtrial.core.errors import BadInput, suggest
from fairtrial.sandbox.base import Sandbox, Unavailable
from fairtrial.sandbox.bubblewrap import Bubblewrap
from fairtrial.sandbox.unisolated import Unisolated


def _container(name: str, scratch: Path, hidden: Sequence[Path]) -> Sandbox:
    from fairtrial.sandbox.containers.sandbox import Container

    return Container(name, scratch, hidden)


SANDBOXES: dict[str, Callable[[Path, Sequence[Path]], Sandbox]] = {
    "bubblewrap": Bubblewrap,
    "podman": partial(_container, "podman"),
    "docker": partial(_container, "docker"),
    "none": Unisolated,
}
_FOR_IMAGES = ("podman", "docker", "bubblewrap")
_OTHERWISE = ("bubblewrap", "podman", "docker")


def choose_sandbox(name: str, scratch: Path, hidden: Sequence[Path], *, images: bool = False) -> Sandbox:
    """ "auto" takes the first that really starts, and never "none"."""
    if name not in (known := ["auto", *SANDBOXES]):
        raise BadInput(f"sandbox = '{name}' is not supported by this version of fairtrial. {suggest(name, known)}")
    problems = []
    for candidate in (_FOR_IMAGES if images else _OTHERWISE) if name == "auto" else [name]:
        try:
            return SANDBOXES[candidate](scratch, hidden)
        except Unavailable as error:
            problems.append(str(error))
    raise BadInput(
        "\n".join(problems) + '\nTo go on without isolation, set sandbox = "none" in experiment.toml: '
        "an agent can then read and change all that you can, and the result says so."
    )
