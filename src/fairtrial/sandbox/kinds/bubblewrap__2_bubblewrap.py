"""Namespaces on Linux: the quickest to start."""

from fairtrial.sandbox.kinds import SandboxKind
from fairtrial.sandbox.kinds.bubblewrap__1_bubblewrap import Bubblewrap

SANDBOX = SandboxKind(Bubblewrap.name, Bubblewrap, rank=10)
