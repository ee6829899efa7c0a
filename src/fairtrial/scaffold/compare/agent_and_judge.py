"""Chooses the agent of a new experiment, and a model for its judge that the arms do not use.

The agent by the maker of `--model` is preferred, and then the one whose format the treatment has. One agent runs both
models of `--compare-model`, so models of two makers need an agent such as OpenCode, or a server that has both. The
judge is asked once about each trial.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from fairtrial.agents.base import Agent
from fairtrial.agents.providers import split_vendor
from fairtrial.agents.registry import AGENT_BY_VENDOR, AGENTS, find_vendor_agent
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.gateway.model_names import is_requested_model, is_short_name

# The releases that the tests run. fairtrial installs one for a user who does not have the agent.
TESTED_VERSIONS = {
    "claude-code": "2.1.358",
    "codex": "0.177.3",
    "acp": "0.101.0",
    "gemini": "0.72.0",
    "opencode": "1.19.5",
    "copilot": "1.0.102",
}
# For each vendor: the usual judge, and then those for arms that run on the models before them, or on their families.
JUDGE_MODELS = {
    "anthropic": ("claude-sonnet-5-5", "claude-opus-5-5", "claude-haiku-5-5"),
    "openai": ("gpt-6.1-sol", "gpt-6.2-sol", "gpt-6-sol"),
    "gemini": ("gemini-3.1-pro-preview", "gemini-3.5-flash"),
}
_MODEL_FAMILIES = {"sonnet", "opus", "haiku", "pro", "flash"}  # those of the judges


@dataclass(frozen=True)
class JudgeChoice:
    """The judge's model, which is None if it must be the arms' own, and the note that tells the user."""

    model: str | None
    note: str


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
    With `may_install`, the agent need not be installed yet.
    """
    capable = [agent for agent in AGENTS.values() if rate(agent) and agent.get_package(()) and agent.name != "acp"]
    if name is None:
        suited = _keep_agents_for_model(capable, model, base_url)
        suited.sort(key=lambda agent: (not _suits_server(agent, model, base_url), agent.needs_model, -rate(agent)))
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


def choose_agent_for_models(
    name: str | None, big: str, small: str, *, base_url: str | None, may_install: bool
) -> Agent:
    """Return the named agent, or else the best installed one, that reaches both models. Raise BadInput if none."""

    def rate(agent: Agent) -> int:
        is_the_users_choice = bool(name and base_url)  # their server may have any maker's models
        return is_the_users_choice or all(_keep_agents_for_model([agent], each, base_url) for each in (big, small))

    if not any(map(rate, AGENTS.values())):
        raise BadInput(f"No agent is known to reach both {big} and {small}. Name their server with --base-url.")
    return choose_agent(name, big, f"both {big} and {small}", rate, base_url=base_url, may_install=may_install)


def find_version_to_install(agent: Agent) -> str | None:
    """Return the release of a chosen agent that fairtrial must install, or None if the user has their own."""
    return None if _is_installed(agent) else TESTED_VERSIONS[agent.name]


def choose_judge(agent: Agent, model: str | None, base_url: str | None, cheaper: str | None = None) -> JudgeChoice:
    """Choose another model by the maker of the arms' model. The judge runs in their agent, so it has their login.

    `cheaper` is the model of the arm that is compared with `model`, if that is what the experiment tests.
    """
    vendor, name = split_vendor(model)
    maker = vendor.name if vendor else None
    # With a server of the user's own and no model named, nothing shows whose models it has.
    if is_short_name(model) if model else not base_url:
        maker = next((each for each, its_agent in AGENT_BY_VENDOR.items() if its_agent == agent.name), None)
    used = [name, split_vendor(cheaper)[1]] if cheaper else [name]
    judges = JUDGE_MODELS.get(maker or "", ())
    chosen = next((judge for judge in judges if not any(_is_alike(judge, each) for each in used)), None)
    if chosen is None and cheaper:
        return JudgeChoice(
            model,
            f"The judge is {model}, since no third model is known to be within reach. It may favour its own work, "
            f"which would count against {cheaper}. If you have a third, name it under [judge].",
        )
    if chosen is None:
        return JudgeChoice(
            None,
            "The judge is the arms' own model, since no other is known to be within reach. It favours neither arm, but "
            "may share their mistakes. If you have another, name it under [judge].",
        )
    if not model:
        note = f"The judge is {chosen}. Should {agent.name} choose that model for the arms too, change [judge]."
        return JudgeChoice(chosen, note)
    chosen = model.removesuffix(name) + chosen  # with the provider's prefix, if the agent needs one
    remedy = "If your server lacks it, change" if base_url else "To use another, change"
    return JudgeChoice(chosen, f"The judge is {chosen}, so that no model grades its own work. {remedy} [judge].")


def _is_alike(judge: str, model: str) -> bool:
    """Return whether an arm's model is the judge, or of its family."""
    families = _MODEL_FAMILIES.intersection(model.removesuffix("[1m]").split("-"), judge.split("-"))
    return bool(families) or is_requested_model(model, judge)


def _keep_agents_for_model(agents: list[Agent], model: str | None, base_url: str | None) -> list[Agent]:
    if not model or (base_url and not _has_known_maker(model)):
        return list(agents)
    # A vendor's own agent reaches no other vendor's models.
    foreign = set(AGENT_BY_VENDOR.values()) - {find_vendor_agent(model)}
    return [a for a in agents if a.name not in foreign and (base_url or a.get_default_provider(model, ()))]


def _has_known_maker(model: str) -> bool:
    return bool(find_vendor_agent(model) or split_vendor(model)[0])


def _suits_server(agent: Agent, model: str | None, base_url: str | None) -> bool:
    """Guess whether an agent speaks the API of a server of the user's own, where only its address can tell."""
    if not base_url or (model and _has_known_maker(model)):
        return True
    if base_url.rstrip("/").endswith("/v1"):  # as OpenAI's clients want it
        return agent.name not in ("claude-code", "gemini")
    return agent.name == "claude-code"


def _choose_installed_agent(suited: list[Agent], model: str | None, what: str, may_install: bool) -> Agent:
    if not suited:
        raise BadInput(f"No agent that can take {what} is known to reach the model '{model}'. Name one with --agent.")
    agent = next(filter(_is_installed, suited), None)
    if agent is None and may_install:
        agent = next((each for each in suited if each.name in TESTED_VERSIONS), None)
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
