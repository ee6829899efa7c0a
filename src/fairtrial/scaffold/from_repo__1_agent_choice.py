"""Which agent to use when the user names none."""

import shutil
from collections.abc import Callable

from fairtrial.agents.base import Agent
from fairtrial.agents.providers import split_vendor_and_model
from fairtrial.agents.registry import AGENTS
from fairtrial.core.errors import BadInput, suggest_spelling

AGENT_BY_VENDOR = {"anthropic": "claude-code", "openai": "codex", "gemini": "gemini"}


def find_vendor_agent(model: str) -> str | None:
    """The agent from the model's own maker."""
    if model in AGENTS["claude-code"].short_model_names:
        return "claude-code"
    vendor, name = split_vendor_and_model(model)
    return AGENT_BY_VENDOR.get(vendor.name) if vendor and name == model else None


def choose_agent(name: str | None, model: str | None, what: str, fit: Callable[[Agent], int]) -> Agent:
    """An installed agent that can take `what`. `fit` is 0 for one that cannot, and highest for the most natural."""
    able = [agent for agent in AGENTS.values() if fit(agent) and agent.get_package(()) and agent.name != "acp"]
    if name is None:
        return _choose_installed_agent(able, model, what, fit)
    if name not in AGENTS:
        raise BadInput(f"--agent '{name}' is not known. {suggest_spelling(name, AGENTS)}")
    agent = AGENTS[name]
    if not fit(agent):
        raise BadInput(f"{name} cannot take {what}. Use --agent with one of: {', '.join(a.name for a in able)}.")
    if not _is_installed(agent):
        raise BadInput(f"{name} is not installed. Install it: {_format_install_command(agent)}")
    if agent.needs_model and not model:
        raise BadInput(f"{name} needs a model. Add --model.")
    if not agent.get_default_provider(model, ()):
        raise BadInput(f"{name} has no usual provider for '{model}'. Name another --model, or another --agent.")
    return agent


def _choose_installed_agent(able: list[Agent], model: str | None, what: str, fit: Callable[[Agent], int]) -> Agent:
    maker = find_vendor_agent(model) if model else None
    # A vendor's own agent reaches no other vendor's models.
    suited = [agent for agent in able if not model or agent.name == maker or agent.name not in AGENT_BY_VENDOR.values()]
    suited = [agent for agent in suited if not model or agent.get_default_provider(model, ())]
    suited.sort(key=lambda agent: (agent.needs_model, -fit(agent)))
    if not suited:
        raise BadInput(f"No agent is known to reach the model '{model}'. Name one with --agent.")
    agent = next(filter(_is_installed, suited), None)
    if agent is None:
        raise BadInput(
            f"No installed agent can take {what}. Install one of {', '.join(agent.name for agent in suited)}, "
            f"for instance: {_format_install_command(suited[0])}"
        )
    if agent.needs_model and not model:
        raise BadInput(f"{agent.name} is installed, and needs a model. Add --model.")
    return agent


def _is_installed(agent: Agent) -> bool:
    package = agent.get_package(())
    return package is None or shutil.which(package.program) is not None


def _format_install_command(agent: Agent) -> str:
    package = agent.get_package(())
    assert package
    return f"{'npm install -g' if package.registry == 'npm' else 'pipx install'} {package.name}"
