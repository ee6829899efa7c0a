"""Chooses the agent of a new experiment: the one that was named, or the installed one that suits the treatment best."""

import shutil
from collections.abc import Callable

from fairtrial.agents.base import Agent
from fairtrial.agents.providers import split_vendor
from fairtrial.agents.registry import AGENT_BY_VENDOR, AGENTS, find_vendor_agent
from fairtrial.core.errors import BadInput, suggest_spelling

# The releases that the tests run. fairtrial installs one for a user who names an agent and does not have it.
TESTED_VERSIONS = {
    "claude-code": "2.1.358",
    "codex": "0.177.3",
    "acp": "0.101.0",
    "gemini": "0.72.0",
    "opencode": "1.19.5",
    "copilot": "1.0.102",
}


def choose_agent(
    name: str | None,
    model: str | None,
    what: str,
    rate: Callable[[Agent], int],
    *,
    base_url: str | None = None,
    may_install: bool = False,
) -> Agent:
    """Return the named agent, or else the best installed one, that can take a treatment. Raise BadInput if none.

    `what` names the treatment in messages. `rate` is 0 for an agent that cannot take it, and highest for the best.
    With `may_install`, a named agent need not be installed yet.
    """
    capable = [agent for agent in AGENTS.values() if rate(agent) and agent.get_package(()) and agent.name != "acp"]
    if name is None:
        suited = sorted(_keep_agents_for_model(capable, model, base_url), key=lambda a: (a.needs_model, -rate(a)))
        return _choose_installed_agent(suited, model, what, may_install)
    if name not in AGENTS:
        raise BadInput(f"--agent '{name}' is not known. {suggest_spelling(name, AGENTS)}")
    agent = AGENTS[name]
    if not rate(agent):
        raise BadInput(f"{name} cannot take {what}. Use --agent with one of: {', '.join(a.name for a in capable)}.")
    if not (_is_installed(agent) or (may_install and name in TESTED_VERSIONS)):
        raise BadInput(f"{name} is not installed. Install it: {_format_install_command(agent)}")
    if agent.needs_model and not model:
        raise BadInput(f"{name} needs a model. Add --model.")
    if not (base_url or agent.get_default_provider(model, ())):
        raise BadInput(f"{name} has no usual provider for '{model}'. Add --base-url, or name another --model.")
    return agent


def find_version_to_install(agent: Agent) -> str | None:
    """Return the release of a chosen agent that fairtrial must install, or None if the user has their own."""
    return None if _is_installed(agent) else TESTED_VERSIONS[agent.name]


def _keep_agents_for_model(agents: list[Agent], model: str | None, base_url: str | None) -> list[Agent]:
    if not model:
        return agents
    if base_url and not (find_vendor_agent(model) or split_vendor(model)[0]):
        # Only its address tells which API a server of the user's own speaks. OpenAI's clients want the /v1.
        is_openai_like = base_url.rstrip("/").endswith("/v1")
        return sorted(
            (a for a in agents if a.name != "gemini"), key=lambda a: (a.name == "claude-code") == is_openai_like
        )
    # A vendor's own agent reaches no other vendor's models.
    foreign = set(AGENT_BY_VENDOR.values()) - {find_vendor_agent(model)}
    return [a for a in agents if a.name not in foreign and (base_url or a.get_default_provider(model, ()))]


def _choose_installed_agent(suited: list[Agent], model: str | None, what: str, may_install: bool) -> Agent:
    if not suited:
        raise BadInput(f"No agent that can take {what} is known to reach the model '{model}'. Name one with --agent.")
    agent = next(filter(_is_installed, suited), None)
    if agent is None:
        offer = f"Add --agent {suited[0].name} to have fairtrial install it, or install" if may_install else "Install"
        raise BadInput(
            f"No installed agent can take {what}. {offer} one of {', '.join(agent.name for agent in suited)}, "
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
