"""Compares the names of models across providers' spellings, dates, short names and aliases.

A weights file matches a model if its name holds every word of the model's.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

CLAUDE_SHORT_NAMES = ("sonnet", "opus", "haiku")  # both Claude Code and Aider expand these
_MODEL_FAMILIES = (*CLAUDE_SHORT_NAMES, "fable")
# Words that Claude Code and Gemini CLI turn into a model's name, beside the families such as "sonnet".
_SHORT_NAMES = re.compile(r"(default|best|opusplan|auto(-.*)?|pro|flash(-lite)?)(\[1m\])?")
_SNAPSHOT_DATE = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d\d-\d{4}|\d{4}|00\d|(?<=preview-)\d\d-\d\d)(?=$|-[a-z])")
_WEIGHTS_FILE_SUFFIX = re.compile(r"\.(gguf|ggml|bin|safetensors|llamafile|onnx)$")
# Names that a provider itself resolves, as "requested served". No rule can tell these from gpt-5 answered by
# gpt-5-mini, so each one here was seen in a recorded exchange.
_PROVIDER_ALIASES = re.compile(
    r"deepseek-(chat|reasoner) deepseek-v\d.*"
    r"|compound-beta(?P<size>(-mini)?) compound(?P=size)"
    r"|(?P<gpt>gpt-\d+\.\d+) (?P=gpt)-sol"
)


class _ParsedModelName(NamedTuple):
    bare: str  # without its provider, date and tag
    words: list[str]  # sorted, since providers put them in different orders
    numbers: list[str]
    date: str
    tag: str


def resolve_seat_alias(model: str, aliases: Mapping[str, str]) -> str:
    """Return a seat's name for `model`. A family's alias covers its members, since agents expand "sonnet"."""
    family = next((word for word in _split_words(model) if word in _MODEL_FAMILIES), model)
    return aliases.get(model) or aliases.get(family) or model


def is_requested_model(requested: str, served: str) -> bool:
    """Return whether the model `served` is an acceptable one to answer a request for `requested`."""
    asked, got = _parse_model_name(requested), _parse_model_name(served)
    if _WEIGHTS_FILE_SUFFIX.search(served.lower()):  # a file's name adds size and quantisation
        return set(_split_words(asked.bare)) <= set(_split_words(got.bare))
    if _is_conflict(asked.date, got.date) or _is_conflict(asked.tag, got.tag):
        return False
    if asked.bare in _MODEL_FAMILIES:
        return asked.bare in got.words
    if requested.endswith("-latest") and not asked.numbers:  # such as gemini-flash-latest
        return asked.words == got.words and all(map(str.isdigit, got.numbers))
    return is_same_model_name(requested, served) or bool(_PROVIDER_ALIASES.fullmatch(f"{asked.bare} {got.bare}"))


def is_same_model_name(one: str, other: str) -> bool:
    """Return whether two names differ only in their spelling, their provider's prefix or their date."""
    first, second = _parse_model_name(one), _parse_model_name(other)
    return (first.words, first.numbers) == (second.words, second.numbers) and not _is_conflict(first.tag, second.tag)


def is_azure_deployment_name(name: str, base_url: str) -> bool:
    """Return whether `name` is one that a customer gave to a deployment at Azure, and so says nothing of its model."""
    at_azure = "/openai/deployments/" in base_url or (urlsplit(base_url).hostname or "").endswith(".azure.com")
    return at_azure and not any(map(str.isdigit, name))


def is_family_name(model: str) -> bool:
    """Return whether `model` is a short name such as "sonnet", which stands for the family's latest member."""
    return _parse_model_name(model).bare in _MODEL_FAMILIES


def is_short_name(model: str) -> bool:
    """Return whether `model` is a word that an agent expands to a model's full name, such as "sonnet"."""
    return is_family_name(model) or _SHORT_NAMES.fullmatch(model) is not None


def _is_conflict(one: str, other: str) -> bool:
    """Return whether both values are given, and differ."""
    return bool(one and other and one != other)


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


@lru_cache(maxsize=1024)
def _parse_model_name(name: str) -> _ParsedModelName:
    name = _WEIGHTS_FILE_SUFFIX.sub("", name.lower().rstrip("/").rpartition("/")[2]).removesuffix("[1m]")
    name = re.sub(r"^(?:[a-z]+\.)+(?=[a-z])|-v\d:\d$", "", name)  # Bedrock's region, maker and revision
    name, _, tag = name.partition(":")
    date = ""
    if snapshot := _SNAPSHOT_DATE.search(name):
        name, date = name[: snapshot.start()] + name[snapshot.end() :], snapshot[1].replace("-", "")
    name = re.sub(r"-(latest|preview|customtools)\b", "", name)
    name = name.removesuffix("-0")  # claude-sonnet-4-0 is claude-sonnet-4
    parts = _split_words(re.sub(r"\b([a-z]+)(?=\d)", r"\1-", name))  # llama3.3 is llama-3.3
    words = sorted(part for part in parts if not part[0].isdigit())
    numbers = [part for part in parts if part[0].isdigit()]
    return _ParsedModelName(name, words, numbers, date, "" if tag == "latest" else tag)
