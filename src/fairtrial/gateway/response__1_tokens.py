"""Turns each provider's usage object into disjoint counts."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from fairtrial.core.untrusted_json__1_untrusted_json import JsonObject, as_dict, as_dicts, as_str
from fairtrial.core.usage import Api, Tokens
from fairtrial.gateway.model_names import is_requested_model

_NONSTANDARD_CACHE_READ_KEYS = (
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cached_tokens",
)  # DeepSeek, Mistral, Moonshot


def count_tokens(api: Api, usage: JsonObject) -> Tokens | None:
    """Count the tokens of the model that answered.

    Returns None where counts are missing, contradict each other, or are the zeros of a server that does not count.
    """
    try:
        tokens = (
            _count_anthropic_tokens(usage)
            if api == "anthropic"
            else _count_gemini_tokens(usage)
            if api == "gemini"
            else _count_openai_tokens(usage)
        )
    except ValueError:
        return None
    return tokens if min(tokens) >= 0 and any(tokens) and tokens.cache_write_1h <= tokens.cache_write else None


def _count_other_model_tokens(usage: JsonObject, served: str) -> dict[str, Tokens]:
    """Count what other models used for one Anthropic answer. The totals leave these tokens out."""
    steps: dict[str, list[Tokens]] = defaultdict(list)
    for step in as_dicts(usage.get("iterations")):
        model = as_str(step.get("model"))
        declined = step.get("type") == "message" and model and not is_requested_model(model, served)
        if step.get("type") == "advisor_message" or declined:
            with suppress(ValueError):
                steps[model or "advisor"].append(_count_anthropic_step_tokens(step))
    return {model: _sum_tokens(counts) for model, counts in steps.items() if counts}


def _require_count(value: Any) -> int:
    if type(value) not in (int, float) or not 0 <= value < 2**53 or value % 1:
        raise ValueError(value)
    return int(value)


def _get_first_count_or_zero(*spellings: Any) -> int:
    return _require_count(next(filter(None, spellings), 0))


def _sum_tokens(counts: list[Tokens]) -> Tokens:
    return Tokens(*map(sum, zip(*counts, strict=True)))


def _count_anthropic_tokens(usage: JsonObject) -> Tokens:
    # The totals leave out the tokens of a server-side compaction.
    compactions = [step for step in as_dicts(usage.get("iterations")) if step.get("type") == "compaction"]
    return _sum_tokens([_count_anthropic_step_tokens(step) for step in (usage, *compactions)])


def _count_anthropic_step_tokens(usage: JsonObject) -> Tokens:
    return Tokens(
        input=_require_count(usage.get("input_tokens")),
        cache_read=_get_first_count_or_zero(usage.get("cache_read_input_tokens")),
        cache_write=_get_first_count_or_zero(usage.get("cache_creation_input_tokens")),
        output=_require_count(usage.get("output_tokens")),
        cache_write_1h=_get_first_count_or_zero(as_dict(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
    )


def _count_openai_tokens(usage: JsonObject) -> Tokens:
    inward, outward = ("prompt", "completion") if "prompt_tokens" in usage else ("input", "output")
    prompt, details = _require_count(usage.get(f"{inward}_tokens")), as_dict(usage.get(f"{inward}_tokens_details"))
    read = _get_first_count_or_zero(
        details.get("cached_tokens"), *(usage.get(name) for name in _NONSTANDARD_CACHE_READ_KEYS)
    )
    written = _get_first_count_or_zero(details.get("cache_write_tokens"), usage.get("cache_creation_input_tokens"))
    # Some compatible servers count reasoning in the total alone.
    output = max(
        _require_count(usage.get(f"{outward}_tokens")), _get_first_count_or_zero(usage.get("total_tokens")) - prompt
    )
    if written <= read <= prompt < read + written:
        read -= written  # OpenRouter counts what it has just put in Gemini's cache as read too
    if read > prompt and details.get("text_tokens") == prompt:
        prompt += read  # Grok on Azure leaves its cached preamble out of the prompt's count
    return Tokens(prompt - read - written, read, written, output)


def _count_gemini_tokens(usage: JsonObject) -> Tokens:
    read = _get_first_count_or_zero(usage.get("cachedContentTokenCount"))
    prompt = _require_count(usage.get("promptTokenCount")) + _get_first_count_or_zero(
        usage.get("toolUsePromptTokenCount")
    )
    output = _get_first_count_or_zero(usage.get("candidatesTokenCount")) + _get_first_count_or_zero(
        usage.get("thoughtsTokenCount")
    )
    return Tokens(prompt - read, read, 0, output)
