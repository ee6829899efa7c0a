"""Chooses the judge's model for a new experiment: one that the arms do not use, and that their login reaches."""

from dataclasses import dataclass

from fairtrial.agents.base import Agent
from fairtrial.agents.providers import split_vendor
from fairtrial.agents.registry import AGENT_BY_VENDOR
from fairtrial.gateway.model_names import is_requested_model, is_short_name

# For each vendor: the usual judge, the judge of that model, and one that the vendor's agent never picks for itself.
JUDGE_MODELS = {
    "anthropic": ("claude-sonnet-5-5", "claude-opus-5-5", "claude-haiku-5-5"),
    "openai": ("gpt-6.2-sol", "gpt-6.1-terra", "gpt-6.1-terra"),
    "gemini": ("gemini-3.1-pro-preview", "gemini-3.5-flash", "gemini-2.5-pro"),
}
_FAMILIES = ("sonnet", "opus", "haiku", "pro", "flash")


@dataclass(frozen=True)
class JudgeChoice:
    """The judge's model, which is None if it must be the arms' own, and the note that tells the user."""

    model: str | None
    note: str


def choose_judge(agent: Agent, model: str | None, base_url: str | None) -> JudgeChoice:
    """Choose another model of the vendor of the arms' model. The judge runs in their agent, so it has their login."""
    vendor, name = split_vendor(model)
    is_agents_choice = not model or is_short_name(model)
    makers = {agent: maker for maker, agent in AGENT_BY_VENDOR.items()} | {"acp": "anthropic"}
    maker = makers.get(agent.name) if is_agents_choice else vendor and vendor.name
    # With no model named, nothing shows whose models the server has.
    if not maker or maker not in JUDGE_MODELS or (base_url and not model):
        return JudgeChoice(
            None,
            "The judge is the arms' own model, since no other is known to be within reach. It favours neither arm, but "
            "may share their mistakes. If you have another, name it under [judge].",
        )
    usual, second, never_default = JUDGE_MODELS[maker]
    family = next((word for word in _FAMILIES if word in name.removesuffix("[1m]").split("-")), None)
    if is_agents_choice and not family:
        chosen = never_default
    else:
        chosen = second if family in usual.split("-") or is_requested_model(name, usual) else usual
    chosen = (model or "").removesuffix(name) + chosen  # with the provider's prefix, if the agent needs one
    remedy = "If your server lacks it, change" if base_url else "To use another, change"
    return JudgeChoice(chosen, f"The judge is {chosen}, so that no model grades its own work. {remedy} [judge].")
