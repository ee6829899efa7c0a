"""Decides which answering models a phase's `model` key allows, and whether two phases name different models."""

import re
from collections.abc import Sequence

from fairtrial.core.usage import ModelNames
from fairtrial.gateway.model_names import is_family_name, is_requested_model
from fairtrial.model.experiment import Phase


def routes_between_models(phase: Phase) -> bool:
    """Return whether the agent picks a model for each prompt, as Gemini CLI does unless it is given one."""
    default = "auto" if "gemini" in (phase.agent, *phase.args[:1]) else ""
    return re.fullmatch(r"auto(-.*)?|opusplan", phase.model or default) is not None


def requires_declared_model(phase: Phase) -> bool:
    """Return whether requests must name the phase's model. An agent resolves a word such as "best" as it likes."""
    if phase.model is None or routes_between_models(phase):
        return False
    return phase.agent is None or is_family_name(phase.model) or any(map(str.isdigit, phase.model.removesuffix("[1m]")))


def find_declared_model(phase: Phase, models: Sequence[ModelNames]) -> ModelNames | None:
    """Return the first of `models` that was requested under a name that the phase's `model` allows."""
    if not requires_declared_model(phase):
        return models[0] if models else None
    # A request that the gateway could not read names no model.
    return next((m for m in models if not m.requested or is_requested_model(phase.model or "", m.requested)), None)


def declare_different_models(one: Phase, other: Phase) -> bool:
    """Return whether the two phases' `model` keys claim different models, and not two spellings of one."""
    if one.model is None or other.model is None:
        return one.model != other.model and one.agent is not None and one.agent == other.agent
    if one.replace(model=other.model) == other and _strip_model_options(one.model) != _strip_model_options(other.model):
        return True  # nothing else could explain the two spellings
    if one.agent == other.agent and is_family_name(one.model) != is_family_name(other.model):
        return True
    return not (is_requested_model(one.model, other.model) or is_requested_model(other.model, one.model))


def _strip_model_options(model: str) -> str:
    """Drop what asks for one model in another way, such as "[1m]" or ":thinking"."""
    return re.split(r"[\[:]", model)[0]
