"""SHA-256 of bytes and of JSON, and seeded draws that no Python release can change."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest_json(value: Any) -> str:
    return digest(canonical_json(value))


def derive_seed(*parts: object) -> int:
    """An integer below 2**31, which any program accepts as a seed, fixed by `parts`."""
    return int(digest_json(parts)[:8], 16) >> 1


def shuffle_by_seed(names: Iterable[str], *seed: object) -> list[str]:
    return sorted(names, key=lambda name: digest_json([*seed, name]))
