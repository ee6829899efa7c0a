"""No isolation, and so no rank."""

from fairtrial.sandbox.kinds import SandboxKind
from fairtrial.sandbox.kinds.none import UnisolatedSandbox

SANDBOX = SandboxKind(UnisolatedSandbox.name, UnisolatedSandbox)
