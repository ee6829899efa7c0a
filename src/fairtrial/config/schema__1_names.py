import re
from collections.abc import Mapping

from fairtrial.core.errors import BadInput

_VARIABLE_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)


def check_name(name: str, where: str) -> str:
    """Return `name`, or raise BadInput unless it is 1 to 150 printable characters."""
    if not (name.strip() and name.isprintable() and len(name) <= 150):
        raise BadInput(f"{where}: {name[:60]!a} cannot be a name. Use 1 to 150 printable characters.")
    return name


def check_simple_name(name: str, where: str) -> str:
    """Return `name`, or raise BadInput unless it is letters, digits, - and _, as part of a metric's name must be."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,60}", name):
        raise BadInput(f"{where}: {name[:60]!a} cannot be a name. Use letters, digits, - and _.")
    return name


def check_env(env: Mapping[str, str], where: str, *, allow_operator: bool = True) -> dict[str, str]:
    """Return a copy of `env`. Raise BadInput for a reserved variable, or for `${NAME}` without `allow_operator`."""
    for name, value in env.items():
        if name in ("HOME", "TMPDIR") or name.startswith("FAIRTRIAL_"):
            raise BadInput(f"{where}.{name}: fairtrial sets this variable for each trial. Remove it.")
        if not allow_operator and _VARIABLE_REFERENCE.search(value):
            raise BadInput(
                f"{where}.{name}: a task cannot read the operator's variables, since nobody else could then "
                "replay its suite. Write the value itself, or move it to env under [defaults]."
            )
    return dict(env)


def referenced_variables(env: Mapping[str, str]) -> list[str]:
    """List the variables that the values of `env` refer to as `${NAME}`."""
    return [name for value in env.values() for name in _VARIABLE_REFERENCE.findall(value)]


def expand_variables(env: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with each `${NAME}` replaced by its value in `environ`."""
    return {name: _VARIABLE_REFERENCE.sub(lambda match: environ[match[1]], value) for name, value in env.items()}
