"""Namespaces on Linux: the quickest to start."""

from fairtrial.sandbox.bubblewrap import Bubblewrap
from fairtrial.sandbox.kinds import SandboxKind

SANDBOX = SandboxKind(Bubblewrap.name, Bubblewrap, rank=10)
