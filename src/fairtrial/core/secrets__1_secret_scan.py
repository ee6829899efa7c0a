"""Finds text that looks like a credential, where its value is not known beforehand."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import MIN_SECRET_LENGTH, could_occur_by_chance, looks_like_words
from fairtrial.core.text import has_utf16_mark

_MIN_RANDOM_LENGTH = 16
# What it is, how it begins, and what follows.
_KEY_FORMATS = (
    ("a model provider's key", "sk-", r"(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{32,})"),
    ("a GitHub token", "gh", r"[opusr]_[A-Za-z0-9]{30,}"),
    ("a GitHub token", "github_pat_", r"\w{40,}"),
    ("a GitLab token", "glpat-", r"[\w-]{20,}"),
    ("a Slack token", "xox", r"[abeprs]-\d[\w-]{20,}"),
    ("an AWS key", "AKIA", r"[A-Z2-7]{16}(?![\w+/])"),
    ("a Google key", "AIza", r"[\w-]{35}(?![\w+/-])"),
    ("an npm token", "npm_", r"[A-Za-z0-9]{36}\b"),
    ("a PyPI token", "pypi-AgE", r"[\w-]{50,}"),
    ("a Hugging Face token", "hf_", r"[A-Za-z0-9]{34}\b"),
    ("a Stripe key", "sk_live_", r"[A-Za-z0-9]{20,}"),
    ("a private key", "PRIVATE KEY-----", r"(?:\s|\\[rn])+[A-Za-z0-9+/]{60,}"),
)
# The literal comes first, since that lets the search skip ahead to it.
_KEY_PATTERNS = [
    (what, re.compile(rf"{start}(?<![A-Za-z0-9+/_-]{start}){rest}", re.ASCII)) for what, start, rest in _KEY_FORMATS
]
_URL_PASSWORD = re.compile(r"://[^\s/:@\"']{0,200}:(?P<value>[^\s/@\"']{1,500})@")
_SETTING_NAME = re.compile(
    r"""(?<![\w-])(?=[\w-]{0,80}?(?i:token|secret|pass|key|auth|credential|pat|cookie))(?P<name>[\w-]{1,80}+)
    (?P<join>\\?["']?[ \t]{0,40}[:=][ \t]{0,40} | ["']?,?\s{1,80})""",
    re.ASCII | re.VERBOSE,
)
_SETTING_VALUE = re.compile(
    r"""(?P<quote>\\?["'])?(?P<scheme>(?i:bearer|basic|token) )?(?:\$\{\w+:-)?(?P<value>[^\s"'`\\,;&}]{8,200})"""
)
_SECRET_WORDS = {"token", "secret", "password", "passwd", "apikey", "authorization", "credential", "credentials"}
_SECRET_PAIR = re.compile(r"\b(api|access|private) key\b")
# These also name harmless things, as in SORT_KEY, so the value must look random.
_AMBIGUOUS_WORDS = {"key", "auth", "pass", "pat", "cookie"}
# A name that ends so says where a secret is, or what it is like.
_ABOUT_A_SECRET = re.compile(
    r"\b(env|var|file|path|dir|url|uri|endpoint|name|id|command|cmd|helper|header|type|mode|limit|ttl|stdin|ref)$"
)
_PLACEHOLDER_WORDS = {
    *("test", "testing", "dummy", "fake", "example", "sample", "mock", "placeholder", "changeme", "your", "dev"),
    *("no", "not", "none", "unused", "required", "disabled", "password", "secret", "postgres", "localhost"),
}
_PLACEHOLDER = re.compile(r"(?i)example|x{5}|0{8}|\.\.\.")
# A variable, a template, a path, an address, a call or a pattern.
_REFERENCE = re.compile(r"^[{<\[%/~.-]|^\$[A-Za-z_]+$|^\$[A-Z_]|\$[{(]|://|::|[(*]")


class SecretScanMode(Enum):
    """How much to suspect. The more a file is like program code, the more of what looks like a secret is not."""

    SETTINGS = "any literal that is given a secret's name"
    TEXT = "a random-looking literal that is given a secret's name"
    CODE = "only the well-known formats"


@dataclass(frozen=True)
class SuspectedSecret:
    line: int
    what: str  # for a message, which must not repeat the value
    name: str  # of the setting, if it has one
    value: str = field(repr=False)


def find_secrets(data: bytes, scan: SecretScanMode) -> list[SuspectedSecret]:
    """Return what looks like a credential in a file's content, each value once. Binary content has none."""
    is_wide = has_utf16_mark(data)
    if not is_wide and b"\0" in data[:8000]:
        return []
    text = data.decode("utf-16" if is_wide else "latin-1", errors="replace")
    found: dict[str, SuspectedSecret] = {}
    line, counted = 1, 0
    for at, what, name, value in sorted(_find_secret_matches(text, scan)):
        line, counted = line + text.count("\n", counted, at), at
        found.setdefault(value, SuspectedSecret(line, what, name, value))
    return list(found.values())


def refuse_secrets(text: str, scan: SecretScanMode, where: str, remedy: str) -> None:
    """Raise BadInput if a text that is bound for the record holds what looks like a credential."""
    if suspects := find_secrets(text.encode(errors="replace"), scan):
        raise BadInput(f"{where} holds {suspects[0].what}, which would be published in the record. {remedy}")


def is_secret_name(name: str) -> bool:
    """Tell whether a variable, key, header or flag is named as one that holds a secret."""
    words = _split_into_words(name)
    is_named = not _SECRET_WORDS.isdisjoint(words.split()) or _SECRET_PAIR.search(words) or words.endswith("password")
    return bool(is_named) and not _ABOUT_A_SECRET.search(words)


def _find_secret_matches(text: str, scan: SecretScanMode) -> Iterator[tuple[int, str, str, str]]:
    for what, pattern in _KEY_PATTERNS:
        for match in pattern.finditer(text):
            if not _is_placeholder(match[0]):
                yield match.start(), what, "", match[0]
    if scan is SecretScanMode.CODE:
        return
    for match in _URL_PASSWORD.finditer(text):
        if not could_occur_by_chance(match["value"]) and _is_credential(
            match["value"], any_literal=scan is SecretScanMode.SETTINGS
        ):
            yield match.start(), "a password in an address", "", match["value"]
    for named in _SETTING_NAME.finditer(text):
        name, join, given = named["name"], named["join"].strip("\\\"'"), _SETTING_VALUE.match(text, named.end())
        is_flag = name.startswith("--")
        if not (given and (is_flag or join.strip() in ("=", ":"))):
            continue
        words = _split_into_words(name).split()
        if is_secret_name(name):
            # Prose and code also hold `token: something` and `token = other`.
            any_literal = scan is SecretScanMode.SETTINGS and bool(
                is_flag or join == "=" or given["quote"] or given["scheme"]
            )
        elif words[-1] in _AMBIGUOUS_WORDS and (len(words) > 1 or scan is SecretScanMode.SETTINGS):
            any_literal = False
        else:
            continue
        if _is_credential(given["value"], any_literal=any_literal):
            yield named.start(), f"the value of {name}", name, given["value"]


def _is_credential(value: str, *, any_literal: bool) -> bool:
    if len(value) < MIN_SECRET_LENGTH or _REFERENCE.search(value) or _is_placeholder(value):
        return False
    is_mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return any_literal or bool(len(value) >= _MIN_RANDOM_LENGTH and is_mixed and not looks_like_words(value))


def _is_placeholder(value: str) -> bool:
    says_so = looks_like_words(value) and not _PLACEHOLDER_WORDS.isdisjoint(_split_into_words(value).split())
    return says_so or _PLACEHOLDER.search(value) is not None


def _split_into_words(name: str) -> str:
    """Split snake_case, kebab-case or camelCase into lower-case words."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
