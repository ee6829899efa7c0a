"""The version of fairtrial, which the build reads too, and a hash of its code."""

from functools import cache
from pathlib import Path

VERSION = "0.1.0"


@cache
def code_hash() -> str:
    """Return a hash of fairtrial's own source. Two checkouts may have one version number, and yet grade differently."""
    import hashlib  # not at the top, since every command imports this module

    package, code = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package)
        if name.parts[0] != "bundled":
            code.update(bytes(name) + b"\0" + path.read_bytes())
    return code.hexdigest()
