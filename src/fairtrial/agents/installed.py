"""What a registration stores of a frozen agent. Reading a record needs this, and none of the installer."""

import warnings

from pydantic import Field

from fairtrial.agents.base import AgentPackage
from fairtrial.core.values import Value

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", 'Field name "copy"')  # it shadows a method that pydantic has deprecated

    class InstalledAgent(Value):
        """The registration's entry for a frozen copy of an agent: its version, and its name in the cache."""

        agent: str
        version: str
        package: str
        copy: str = Field(pattern=r"^\w[\w.+-]*$")  # type: ignore[assignment]  # its name in the cache
        source: AgentPackage | None = None  # enough to install it again
