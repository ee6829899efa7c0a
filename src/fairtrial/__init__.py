"""Pre-registered, paired experiments on a coding agent's set-up.

The names in `__all__` and `fairtrial.terminal` are the public API. Every other submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Calibration", "Experiment", "FairtrialError", "Result", "analyze", "calibrate", "load", "run"]

if TYPE_CHECKING:
    from fairtrial.api import Calibration, Experiment, FairtrialError, Result, analyze, calibrate, load, run


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts without NumPy.
    if name in __all__:
        return getattr(importlib.import_module("fairtrial.api"), name)
    raise AttributeError(f"module 'fairtrial' has no attribute {name!r}")


def __dir__() -> list[str]:
    # So that completion offers what is public, and no submodule that happens to be loaded.
    return list(__all__)
