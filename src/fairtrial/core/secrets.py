"""Keeps the values of known secrets out of everything that is recorded."""

import base64
import json
import re
import threading
from collections.abc import Iterator
from functools import cached_property

# A shorter value, such as "1" or "true", is ordinary text: replacing it would damage the work.
MIN_SECRET_LENGTH = 8
_MAX_ORDINARY_LENGTH = 15
_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)?\d{0,4}")
_UNPRONOUNCEABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{6}")
# A line break with its indentation, as it is or inside JSON.
_LINE_WRAP = rb"(?:(?:\r?\n|(?:\\{1,4}r)?\\{1,4}n)[ \t]*)?"


def looks_like_words(value: str) -> bool:
    """Tell whether `value` is words and small numbers, such as "us-east-1", and not random characters."""
    return all(map(_WORD.fullmatch, re.split(r"[-_.: ]", value))) and not _UNPRONOUNCEABLE.search(value)


def could_occur_by_chance(value: str) -> bool:
    """Tell whether correct work could hold `value` by chance, so that replacing it would damage that work."""
    if len(value) < MIN_SECRET_LENGTH:
        return True
    return len(value) <= _MAX_ORDINARY_LENGTH and (looks_like_words(value) or value in "01234567890")


class Scrubber:
    def __init__(self) -> None:
        self._secrets: dict[str, _Secret] = {}
        self._lock = threading.Lock()

    def add(self, name: str, secret: str, *, even_a_word: bool = False) -> None:
        """Replace `secret` from now on. One that correct work could hold by chance is left, unless `even_a_word`."""
        secret = secret.strip()
        is_left = len(secret) < MIN_SECRET_LENGTH if even_a_word else could_occur_by_chance(secret)
        with self._lock:
            if secret not in self._secrets and not is_left:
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
        """The name of a secret that `data` holds."""
        for secret in self._secrets.values():
            if any(pattern.search(data) for pattern in secret.patterns_for(data)):
                return secret.name
        return None

    def scrub_text(self, text: str) -> str:
        return self(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")


class _Secret:
    """One secret as it is, in hexadecimal, and in base64 at each alignment."""

    def __init__(self, name: str, value: str) -> None:
        self.name = name
        self.replacement = f"[secret:{name}]".encode(errors="replace").replace(b"\\", b"\\\\")
        raw = value.encode(errors="surrogateescape")
        self._forms = [_SecretEncoding(value, encoded=False), _SecretEncoding(raw.hex(), encoded=True)]
        for skip in range(3):
            whole_groups = raw[skip : skip + (len(raw) - skip) // 3 * 3]
            self._forms.append(_SecretEncoding(base64.b64encode(whole_groups).decode(), encoded=True))

    def patterns_for(self, data: bytes) -> Iterator[re.Pattern[bytes]]:
        """Yield the patterns that could match. A substring search is far quicker, and rules out nearly all data."""
        return (form.pattern for form in self._forms if any(anchor in data for anchor in form.anchors))


class _SecretEncoding:
    """A text in which any sign may be escaped for JSON or a URL. An `encoded` one may also be wrapped or URL-safe."""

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
        return re.compile(_LINE_WRAP.join(_pattern_for_escapes(sign, url_safe.get(sign, "")) for sign in self._text))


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
    if substitute := "+" if character == " " else substitute:
        ways.append(re.escape(substitute.encode()))
    return b"(?:%s)" % b"|".join([*ways, re.escape(raw)])
