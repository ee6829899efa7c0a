"""Keeps credentials out of the record, by scrubbing known values and by scanning for text that looks like one."""

import base64
import json
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from fairtrial.core.errors import BadInput
from fairtrial.core.text import has_utf16_mark

# A shorter value, such as "1" or "true", is ordinary text: replacing it would damage the work.
MIN_SECRET_LENGTH = 8
_MAX_ORDINARY_LENGTH = 15
_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)?\d{0,4}")
_UNPRONOUNCEABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{6}")
# A line break with its indentation, as it is or inside JSON.
_LINE_WRAP = rb"(?:(?:\r?\n|(?:\\{1,4}r)?\\{1,4}n)[ \t]*)?"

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


def _looks_like_words(value: str) -> bool:
    """Return whether `value` is words and small numbers, such as "us-east-1", and not random characters."""
    return all(map(_WORD.fullmatch, re.split(r"[-_.: ]", value))) and not _UNPRONOUNCEABLE.search(value)


def could_occur_by_chance(value: str) -> bool:
    """Return whether a secret is so short or word-like that scrubbing it could damage ordinary text."""
    if len(value) < MIN_SECRET_LENGTH:
        return True
    return len(value) <= _MAX_ORDINARY_LENGTH and (_looks_like_words(value) or value in "01234567890")


class Scrubber:
    """Replaces known secrets in bytes with `[secret:NAME]`, even when escaped or encoded. Call it on the bytes."""

    def __init__(self) -> None:
        self._secrets: dict[str, _Secret] = {}
        self._lock = threading.Lock()

    def add(self, name: str, secret: str, *, even_a_word: bool = False) -> None:
        """Register a secret to scrub. One that could occur by chance is ignored, unless `even_a_word`."""
        secret = secret.strip()
        is_skipped = len(secret) < MIN_SECRET_LENGTH if even_a_word else could_occur_by_chance(secret)
        with self._lock:
            if secret not in self._secrets and not is_skipped:
                secrets = self._secrets | {secret: _Secret(name, secret)}
                # Longest first, so that a secret which holds another goes whole.
                self._secrets = dict(sorted(secrets.items(), key=lambda item: -len(item[0])))

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def __call__(self, data: bytes) -> bytes:
        for secret in self._secrets.values():
            for pattern in secret.patterns_for(data):
                data = pattern.sub(secret.replacement, data)
        return data

    def find_secret_name(self, data: bytes) -> str | None:
        """Return the name of a known secret that occurs in `data`, or None."""
        for secret in self._secrets.values():
            if any(pattern.search(data) for pattern in secret.patterns_for(data)):
                return secret.name
        return None

    def scrub_text(self, text: str) -> str:
        """Return a string with every known secret replaced by its placeholder."""
        return self(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")


class _Secret:
    """The encodings of one secret to search for: as it is, in hexadecimal, and in base64 at each alignment."""

    def __init__(self, name: str, value: str) -> None:
        self.name = name
        self.replacement = f"[secret:{name}]".encode(errors="replace").replace(b"\\", b"\\\\")
        raw = value.encode(errors="surrogateescape")
        self._encodings = [_SecretEncoding(value, encoded=False), _SecretEncoding(raw.hex(), encoded=True)]
        for skip in range(3):
            whole_groups = raw[skip : skip + (len(raw) - skip) // 3 * 3]
            self._encodings.append(_SecretEncoding(base64.b64encode(whole_groups).decode(), encoded=True))

    def patterns_for(self, data: bytes) -> Iterator[re.Pattern[bytes]]:
        """Yield the patterns that could match. A substring search is far quicker, and rules out nearly all data."""
        return (each.pattern for each in self._encodings if any(anchor in data for anchor in each.anchors))


class _SecretEncoding:
    """Matches one encoding of a secret, even if escaped for JSON or a URL or, when `encoded`, wrapped or URL-safe."""

    def __init__(self, text: str, *, encoded: bool) -> None:
        self._text, self._encoded = text, encoded
        # No escaping changes letters and digits, and lines of 32 characters or more leave one half unbroken.
        half = min(len(text), 32) // 2
        parts = (text[:half], text[half : 2 * half]) if encoded else (text,)
        self.anchors = [max(re.split(r"[^A-Za-z0-9]", part), key=len).encode() for part in parts]

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        if not self._encoded:
            return re.compile(b"".join(map(_pattern_for_escapes, self._text)))
        url_safe = {"+": "-", "/": "_"}
        return re.compile(_LINE_WRAP.join(_pattern_for_escapes(char, url_safe.get(char, "")) for char in self._text))


def _pattern_for_escapes(character: str, substitute: str = "") -> bytes:
    """Return a pattern for one character: as it is, in a URL, in JSON, and in JSON inside JSON."""
    raw = character.encode(errors="surrogateescape")
    if raw.isalnum():
        return raw
    units = character.encode("utf-16-be", errors="surrogatepass").hex(" ", 2).split()
    ways = [
        b"".join(rb"%%(?i:%02x)" % byte for byte in raw),
        b"".join(rb"\\{1,4}u(?i:%s)" % unit.encode() for unit in units),
    ]
    escaped = "\\/" if character == "/" else json.dumps(character)[1:-1]
    if len(escaped) == len("\\n"):
        ways.append(rb"\\{1,3}" + re.escape(escaped[1].encode()))
    if character == " ":
        substitute = "+"
    if substitute:
        ways.append(re.escape(substitute.encode()))
    return b"(?:%s)" % b"|".join([*ways, re.escape(raw)])


class SecretScanMode(Enum):
    """How readily a scan calls text a secret: most readily in settings files, and least in source code."""

    SETTINGS = "any literal that is given a secret's name"
    TEXT = "a random-looking literal that is given a secret's name"
    CODE = "only the well-known formats"


@dataclass(frozen=True)
class SuspectedSecret:
    """A value in a file that looks like a credential, with its line and a description that is safe to show."""

    line: int
    what: str  # for a message, which must not repeat the value
    name: str  # of the setting, if it has one
    value: str = field(repr=False)


def find_secrets(data: bytes, scan: SecretScanMode) -> list[SuspectedSecret]:
    """Return what looks like a credential in a file's content, each value once. Binary content has none."""
    is_utf16 = has_utf16_mark(data)
    if not is_utf16 and b"\0" in data[:8000]:
        return []
    text = data.decode("utf-16" if is_utf16 else "latin-1", errors="replace")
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
    """Return whether the name of a variable, key, header or flag suggests that it holds a secret."""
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
    in_settings = scan is SecretScanMode.SETTINGS
    for match in _URL_PASSWORD.finditer(text):
        if not could_occur_by_chance(match["value"]) and _is_credential(match["value"], any_literal=in_settings):
            yield match.start(), "a password in an address", "", match["value"]
    for named in _SETTING_NAME.finditer(text):
        name, join, given = named["name"], named["join"].strip("\\\"'"), _SETTING_VALUE.match(text, named.end())
        is_flag = name.startswith("--")
        if not (given and (is_flag or join.strip() in ("=", ":"))):
            continue
        words = _split_into_words(name).split()
        if is_secret_name(name):
            # Prose and code also hold `token: something` and `token = other`.
            any_literal = in_settings and bool(is_flag or join == "=" or given["quote"] or given["scheme"])
        elif words[-1] in _AMBIGUOUS_WORDS and (len(words) > 1 or in_settings):
            any_literal = False
        else:
            continue
        if _is_credential(given["value"], any_literal=any_literal):
            yield named.start(), f"the value of {name}", name, given["value"]


def _is_credential(value: str, *, any_literal: bool) -> bool:
    if len(value) < MIN_SECRET_LENGTH or _REFERENCE.search(value) or _is_placeholder(value):
        return False
    is_mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return any_literal or bool(len(value) >= _MIN_RANDOM_LENGTH and is_mixed and not _looks_like_words(value))


def _is_placeholder(value: str) -> bool:
    says_so = _looks_like_words(value) and not _PLACEHOLDER_WORDS.isdisjoint(_split_into_words(value).split())
    return says_so or _PLACEHOLDER.search(value) is not None


def _split_into_words(name: str) -> str:
    """Split snake_case, kebab-case or camelCase into lower-case words."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
