"""The operator's saved logins. They are only read: renewing one would spend the operator's own refresh token."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any


def read_saved_login(environ: Mapping[str, str], variable: str, folder: str, file: str) -> Any:
    """A JSON file in the folder that `variable` names, or else in `folder` under the operator's home."""
    with suppress(OSError, ValueError, KeyError):
        return json.loads(Path(environ.get(variable) or Path(environ["HOME"], folder), file).read_bytes())
    return None


def read_jwt_expiry(token: str) -> float | None:
    """Return the Unix time at which a JSON Web Token expires, or None for any other token."""
    with suppress(ValueError, LookupError, TypeError):
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    return None
