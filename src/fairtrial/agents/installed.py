"""What a registration stores of a frozen agent. Reading a record needs this, and none of the installer."""

import warnings
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from fairtrial.core.values import Value


@dataclass(frozen=True)
class AgentPackage:
    """The npm or PyPI package in which an agent is published. Its fields are stored in the registration."""

    registry: Literal["npm", "pypi"]
    name: str
    program: str  # the command that it installs
    pins: tuple[str, ...] = ()  # further requirements, without which a fresh install does not work
    node: int | None = None  # the oldest major version of Node.js that it runs on, if it needs one


with warnings.catch_warnings():
    warnings.filterwarnings("ignore", 'Field name "copy"')  # it shadows a method that pydantic has deprecated

    class InstalledAgent(Value):
        """The registration's entry for a frozen copy of an agent: its version, and its name in the cache."""

        agent: str
        version: str
        package: str
        copy: str = Field(pattern=r"^\w[\w.+-]*$")  # type: ignore[assignment]  # its name in the cache
        source: AgentPackage | None = None  # enough to install it again
