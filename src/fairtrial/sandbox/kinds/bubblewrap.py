"""Namespaces on Linux: the quickest to start."""

from fairtrial.sandbox.bubblewrap import Bubblewrap
from fairtrial.sandbox.kinds import Kind

SANDBOX = Kind(Bubblewrap.name, Bubblewrap, rank=10)
