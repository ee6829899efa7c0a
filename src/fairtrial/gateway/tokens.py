"""Turns each provider's usage object into disjoint counts."""

from typing import Any

from fairtrial.core.usage import Api, Tokens
from fairtrial.gateway.wire import Json, table, tables


def count_tokens(api: Api, usage: Json) -> Tokens | None:
    """None where counts are missing, contradict each other, or are the zeros of a server that does not count."""
    try:
        tokens = _anthropic(usage) if api == "anthropic" else _gemini(usage) if api == "gemini" else _openai(usage)
    except ValueError:
        return None
    return tokens if min(tokens) >= 0 and any(tokens) and tokens.cache_write_1h <= tokens.cache_write else None


def _count(value: Any) -> int:
    if type(value) not in (int, float) or not 0 <= value < 2**53 or value % 1:
        raise ValueError(value)
    return int(value)


def _optional(*spellings: Any) -> int:
    return _count(next(filter(None, spellings), 0))


def _anthropic(usage: Json) -> Tokens:
    # The totals leave out the tokens of a server-side compaction.
    parts = [usage, *(part for part in tables(usage.get("iterations")) if part.get("type") == "compaction")]
    counts = [
        Tokens(
            input=_count(part.get("input_tokens")),
            cache_read=_optional(part.get("cache_read_input_tokens")),
            cache_write=_optional(part.get("cache_creation_input_tokens")),
            output=_count(part.get("output_tokens")),
            cache_write_1h=_optional(table(part.get("cache_creation")).get("ephemeral_1h_input_tokens")),
        )
        for part in parts
    ]
    return Tokens(*map(sum, zip(*counts, strict=True)))


def _openai(usage: Json) -> Tokens:
    inward, outward = ("prompt", "completion") if "prompt_tokens" in usage else ("input", "output")
    prompt, details = _count(usage.get(f"{inward}_tokens")), table(usage.get(f"{inward}_tokens_details"))
    read = _optional(details.get("cached_tokens"), usage.get("prompt_cache_hit_tokens"))
    written = _optional(details.get("cache_write_tokens"), usage.get("cache_creation_input_tokens"))
    # Some compatible servers count reasoning in the total alone.
    output = max(_count(usage.get(f"{outward}_tokens")), _optional(usage.get("total_tokens")) - prompt)
    return Tokens(prompt - read - written, read, written, output)


def _gemini(usage: Json) -> Tokens:
    read = _optional(usage.get("cachedContentTokenCount"))
    prompt = _count(usage.get("promptTokenCount")) + _optional(usage.get("toolUsePromptTokenCount"))
    output = _optional(usage.get("candidatesTokenCount")) + _optional(usage.get("thoughtsTokenCount"))
    return Tokens(prompt - read, read, 0, output)
