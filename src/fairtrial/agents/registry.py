"""The agents by name: every file of this package that defines AGENT."""

from collections.abc import Sequence

from fairtrial.agents.base import Agent
from fairtrial.core.plugins import discover_plugins

AGENTS: dict[str, Agent] = {agent.name: agent for agent in discover_plugins("fairtrial.agents", "AGENT")}


def installation_key(agent: str, version: str | None, args: Sequence[str]) -> str | None:
    """The name under which the registration keeps a phase's copy of its agent, if it needs one."""
    package = AGENTS[agent].get_package(args)
    return f"{package.name}@{version or 'installed'}" if package else None
