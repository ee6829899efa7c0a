"""Rules for the names that users give, and their form as part of a file name."""

import re

from fairtrial.core.errors import BadInput
from fairtrial.core.hashing import digest


def check_name(name: str, where: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= 150):
        raise BadInput(f"{where}: {name[:60]!a} cannot be a name. Use 1 to 150 printable characters.")
    return name


def check_simple_name(name: str, where: str) -> str:
    """For phases and layers, whose names become part of a metric's."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,60}", name):
        raise BadInput(f"{where}: {name[:60]!a} cannot be a name. Use letters, digits, - and _.")
    return name


def slugify(name: str) -> str:
    """Safe in a path, and different for different names even where letter case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9+_-]{0,59}", name):
        return name
    return re.sub(r"[^a-z0-9+]+", "-", name.lower())[:40].strip("-") + "=" + digest(name.encode())[:8]
