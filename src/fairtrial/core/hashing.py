"""Hashes bytes and JSON with SHA-256, and derives seeds and orders that no Python release can change."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any


def digest(data: bytes) -> str:
    """Return the SHA-256 of bytes, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def canonical_json(value: Any) -> bytes:
    """Encode a value as compact JSON with sorted keys, so that equal values give equal bytes."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest_json(value: Any) -> str:
    """Return the SHA-256 of a value's canonical JSON, in hexadecimal."""
    return digest(canonical_json(value))


def derive_seed(*parts: object) -> int:
    """Derive a reproducible seed from `parts`. It is below 2**31, so that any program accepts it."""
    return int(digest_json(parts)[:8], 16) >> 1


def shuffle_by_seed(names: Iterable[str], *seed: object) -> list[str]:
    """Return the names in a random-looking order that `seed` fixes."""
    return sorted(names, key=lambda name: digest_json([*seed, name]))
