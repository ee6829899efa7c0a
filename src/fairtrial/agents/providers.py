"""What agents share about model providers: which one serves a model, saved logins, and what their errors mean.

A model's vendor is its prefix, such as `openai/` or `google/`, or is told from a name such as `gpt-...`, `o3`,
`claude-...` or `gemini-...`. OPENAI_BASE_URL, ANTHROPIC_BASE_URL and GOOGLE_GEMINI_BASE_URL give a vendor another
address. For Claude behind OpenAI's Chat API, the name is written as `openai/claude-sonnet-4-6`.
"""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.agents.base import AgentCall, ProviderDefaults
from fairtrial.core.faults import Fault, FaultKind


@dataclass(frozen=True)
class ModelVendor:
    """A company that serves models, with the address and key variables of its API."""

    name: str  # LiteLLM's prefix for it
    provider: ProviderDefaults
    api_path: str = "/v1"  # the path under which its API lies


OPENAI = ModelVendor(
    "openai", ProviderDefaults("https://api.openai.com/v1", ("OPENAI_API_KEY",), (), ("OPENAI_BASE_URL",))
)
ANTHROPIC = ModelVendor(
    "anthropic", ProviderDefaults("https://api.anthropic.com", ("ANTHROPIC_API_KEY",), (), ("ANTHROPIC_BASE_URL",))
)
GEMINI = ModelVendor(
    "gemini",
    ProviderDefaults("https://generativelanguage.googleapis.com", ("GEMINI_API_KEY",), (), ("GOOGLE_GEMINI_BASE_URL",)),
    "/v1beta",
)
_OPENROUTER = ModelVendor("openrouter", ProviderDefaults("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)))
_DEEPSEEK = ModelVendor("deepseek", ProviderDefaults("https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",)))

_VENDORS = (OPENAI, ANTHROPIC, GEMINI, _OPENROUTER, _DEEPSEEK)
_VENDOR_BY_PREFIX = {vendor.name: vendor for vendor in _VENDORS} | {"google": GEMINI}
_VENDOR_BY_PATTERN = {r"gpt-(?!oss)|o\d(-|$)": OPENAI, r"claude-": ANTHROPIC, r"gemini-": GEMINI}

_NO_QUOTA_PATTERN = re.compile(r"quota|credit balance|usage limit|billing", re.IGNORECASE)
_PER_MINUTE_LIMIT_PATTERN = re.compile(r"per.?minute|retry in [\d.]+m?s", re.IGNORECASE)
_BAD_KEY_PATTERN = re.compile(r"API key (not valid|expired)", re.IGNORECASE)  # Google sends these with status 400
_STATUS_BY_LITELLM_EXCEPTION = {
    "AuthenticationError": 401,
    "PermissionDeniedError": 403,
    "RateLimitError": 429,
    "NotFoundError": 404,
    **dict.fromkeys(("BadRequestError", "ContextWindowExceededError", "ContentPolicyViolationError"), 400),
    **dict.fromkeys(("APIError", "APIConnectionError", "BadGatewayError", "Timeout"), 500),
    **dict.fromkeys(("InternalServerError", "ServiceUnavailableError", "APIResponseValidationError"), 500),
}


def split_vendor(model: str | None) -> tuple[ModelVendor | None, str]:
    """Split a model's name into its vendor and the vendor's own name for it. With no known vendor, keep it whole."""
    model = model or ""
    prefix, _, rest = model.partition("/")
    if rest:
        return (_VENDOR_BY_PREFIX[prefix], rest) if prefix in _VENDOR_BY_PREFIX else (None, model)
    return next((vendor for pattern, vendor in _VENDOR_BY_PATTERN.items() if re.match(pattern, model)), None), model


def find_provider(model: str | None) -> ProviderDefaults | None:
    """Return the default address and key variables of the model's vendor, or None if the vendor is unknown."""
    vendor, _ = split_vendor(model)
    return vendor.provider if vendor else None


def configure_litellm(call: AgentCall) -> tuple[str, dict[str, str]]:
    """Return LiteLLM's name for the model, and the environment variables that send LiteLLM to the gateway."""
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # else it fetches prices at every start
    if call.base_url is None:
        return call.model or "", env
    vendor, name = split_vendor(call.model)
    vendor = vendor or OPENAI
    # For Anthropic alone, LiteLLM adds the version itself.
    address = call.base_url + ("" if vendor is ANTHROPIC else vendor.api_path)
    stem = vendor.name.upper()
    return f"{vendor.name}/{name}", env | {f"{stem}_API_BASE": address, f"{stem}_API_KEY": call.key}


def read_saved_login(environ: Mapping[str, str], variable: str, folder: str, file: str) -> Any:
    """Read an agent's JSON login file from the folder that `variable` names, or else from `folder` under the home."""
    # It is never renewed, since that would spend the operator's own refresh token.
    with suppress(OSError, ValueError, KeyError):
        return json.loads(Path(environ.get(variable) or Path(environ["HOME"], folder), file).read_bytes())
    return None


def read_jwt_expiry(token: str) -> float | None:
    """Return the Unix time at which a JSON Web Token expires, or None for any other token."""
    with suppress(ValueError, LookupError, TypeError):
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    return None


def classify_provider_error(status: int | None, message: str) -> Fault | None:
    """Return the fault for a provider's error that an agent reported, or None if the request itself was at fault."""
    if status == 401 or _BAD_KEY_PATTERN.search(message):
        kind = FaultKind.REVOKED_KEY
    elif status == 402 or (_NO_QUOTA_PATTERN.search(message) and not _PER_MINUTE_LIMIT_PATTERN.search(message)):
        kind = FaultKind.NO_QUOTA
    elif status == 403:
        kind = FaultKind.REVOKED_KEY
    elif status == 429:
        kind = FaultKind.RATE_LIMIT
    elif status in (400, 413, 422):
        return None
    elif status and status >= 400:
        kind = FaultKind.NO_ANSWER if status == 404 else FaultKind.OVERLOAD
    else:
        kind = FaultKind.BROKEN_STREAM
    return Fault(kind=kind, detail=" ".join(message.split())[:300])


def classify_litellm_error(exception: str, message: str) -> Fault | None:
    """Return the fault that a LiteLLM exception's name stands for, or None if it is not the provider's failure."""
    status = _STATUS_BY_LITELLM_EXCEPTION.get(exception)
    return classify_provider_error(status, message) if status else None
