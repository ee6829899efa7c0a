"""No isolation, and so no rank."""

from fairtrial.sandbox.kinds import Kind
from fairtrial.sandbox.unisolated import Unisolated

SANDBOX = Kind(Unisolated.name, Unisolated)
