"""The sandboxes by name, and the choice between them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fairtrial.core.errors import BadInput, suggest
from fairtrial.sandbox.base import Sandbox, Unavailable
from fairtrial.sandbox.bubblewrap import Bubblewrap
from fairtrial.sandbox.unisolated import Unisolated

SANDBOXES: dict[str, Callable[[Path, Sequence[Path]], Sandbox]] = {
    "bubblewrap": Bubblewrap,
    "none": Unisolated,
}


def choose_sandbox(name: str, scratch: Path, hidden: Sequence[Path], *, images: bool = False) -> Sandbox:
    """ "auto" takes the first that really starts, and never "none"."""
    if name not in (known := ["auto", *SANDBOXES]):
        raise BadInput(f"sandbox = '{name}' is not supported by this version of fairtrial. {suggest(name, known)}")
    problems = []
    for candidate in [other for other in SANDBOXES if other != "none"] if name == "auto" else [name]:
        try:
            return SANDBOXES[candidate](scratch, hidden)
        except Unavailable as error:
            problems.append(str(error))
    raise BadInput(
        "\n".join(problems) + '\nTo go on without isolation, set sandbox = "none" in experiment.toml: '
        "an agent can then read and change all that you can, and the result says so."
    )
