"""Looks up agents by name. Every file of this package that defines `AGENT` adds one."""

from collections.abc import Sequence

from fairtrial.agents.base import Agent
from fairtrial.agents.providers import split_vendor
from fairtrial.core.plugins import discover_plugins
from fairtrial.gateway.model_names import CLAUDE_SHORT_NAMES

AGENTS: dict[str, Agent] = {agent.name: agent for agent in discover_plugins("fairtrial.agents", "AGENT")}
AGENT_BY_VENDOR = {"anthropic": "claude-code", "openai": "codex", "gemini": "gemini"}


def installation_key(agent: str, version: str | None, args: Sequence[str]) -> str | None:
    """Return the key under which the registration stores an agent's installation, or None if it needs none."""
    package = AGENTS[agent].get_package(args)
    return f"{package.name}@{version or 'installed'}" if package else None


def find_vendor_agent(model: str) -> str | None:
    """Return the name of the agent that the model's own vendor makes, or None if there is none."""
    if model in CLAUDE_SHORT_NAMES:
        return "claude-code"
    vendor, name = split_vendor(model)
    return AGENT_BY_VENDOR.get(vendor.name) if vendor and name == model else None
