"""Discovers plug-in modules, so that adding an agent, a sandbox or a finding takes one new file."""

import importlib
import pkgutil
from functools import cache
from typing import Any


@cache
def discover_plugins(package: str, attribute: str) -> tuple[Any, ...]:
    """Import every module of `package` in name order, and return `attribute` from each that defines it."""
    path = importlib.import_module(package).__path__
    names = sorted(module.name for module in pkgutil.iter_modules(path) if not module.name.endswith("program"))
    modules = (importlib.import_module(f"{package}.{name}") for name in names)
    return tuple(getattr(module, attribute) for module in modules if hasattr(module, attribute))
