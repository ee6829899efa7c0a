"""Lists the sandboxes by name, and chooses one that starts on this machine."""

from collections.abc import Sequence
from pathlib import Path

from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.plugins import discover_plugins
from fairtrial.sandbox.base import Sandbox, SandboxUnavailable
from fairtrial.sandbox.kinds import SandboxKind

_KINDS: Sequence[SandboxKind] = discover_plugins("fairtrial.sandbox.kinds", "SANDBOX")
SANDBOXES = {kind.name: kind for kind in sorted(_KINDS, key=lambda kind: (kind.rank is None, kind.rank))}


def check_sandbox_name(name: str, where: str) -> None:
    """Raise BadInput, with a suggestion, if `name` is neither "auto" nor a known sandbox."""
    if name not in (known := ["auto", *SANDBOXES]):
        raise BadInput(f"{where} '{name}' is not supported by this version. {suggest_spelling(name, known)}")


def list_candidate_kinds(name: str, *, images: bool = False) -> list[SandboxKind]:
    """Return the sandboxes to try for `name`, best first. With `images`, "auto" prefers container engines."""
    check_sandbox_name(name, "The sandbox")
    if name != "auto":
        return [SANDBOXES[name]]
    ranked = (kind for kind in SANDBOXES.values() if kind.rank is not None)
    return sorted(ranked, key=lambda kind: images and not kind.has_images)


def choose_sandbox(name: str, scratch: Path, hidden: Sequence[Path], *, images: bool = False) -> Sandbox:
    """Start and return the first sandbox that works for `name`. Raise BadInput if none does."""
    problems = []
    for kind in list_candidate_kinds(name, images=images):
        try:
            return kind.start(scratch, hidden)
        except SandboxUnavailable as error:
            problems.append(str(error))
    raise BadInput(
        "\n".join(problems) + '\nTo go on without isolation, set sandbox = "none" in experiment.toml: '
        "an agent can then read and change all that you can, and the result says so."
    )
