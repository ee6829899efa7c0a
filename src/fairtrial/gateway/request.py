"""Which paths the real key may be used on, and where they lead."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from fairtrial.core.usage import Api

_API_VERSION_PATTERN = r"/v\d+(?:alpha|beta)?\d*"
_MODEL_NAME_PATTERN = r"\w[\w.@:-]*"
_COMPLETION_PATHS: dict[Api, str] = {
    "anthropic": "/messages",
    "responses": "/responses(?:/compact)?",
    "chat": "(?:/chat)?/completions",
    "gemini": rf"/models/(?P<model>{_MODEL_NAME_PATTERN}):(?:generateContent|streamGenerateContent)",
}
_UNMETERED_PATHS = {
    "POST": rf"/messages/count_tokens|/responses/input_tokens|/models/(?P<model>{_MODEL_NAME_PATTERN}):countTokens",
    "GET": rf"/models(?:/{_MODEL_NAME_PATTERN})*",
}
# Bases that usually take no further version: those that hold one, Azure's deployments, ChatGPT's and Copilot's.
_BASE_URL_NEEDING_NO_VERSION = re.compile(
    rf"{_API_VERSION_PATTERN}/|/openai/deployments/|/backend-api/codex/|\.githubcopilot\.com/"
)


@dataclass(frozen=True)
class ApiEndpoint:
    path: str
    api: Api | None  # None: no completion, so nothing to meter
    model: str = ""  # Gemini names it in the path


def match_allowed_endpoint(method: str, path: str) -> ApiEndpoint | None:
    patterns: list[tuple[Api | None, str]] = [(None, _UNMETERED_PATHS[method])] if method in _UNMETERED_PATHS else []
    if method == "POST":
        patterns += _COMPLETION_PATHS.items()
    for api, pattern in patterns:
        if match := re.fullmatch(f"(?:{_API_VERSION_PATTERN})?(?:{pattern})", path, re.ASCII):
            return ApiEndpoint(path, api, match.groupdict().get("model") or "")
    return None


def list_candidate_urls(base_url: str, path: str, query: str = "") -> list[str]:
    """Return the URLs that a request may mean at `base_url`, the likelier first.

    Agents put a version such as /v1 in the path. Some providers need it after their base and others refuse it, and
    the base alone does not always show which.
    """
    base = urlsplit(base_url)
    stem, bare = base.path.rstrip("/"), re.sub(f"^{_API_VERSION_PATTERN}(?=/)", "", path)
    if bare == path or re.search(f"{_API_VERSION_PATTERN}$", stem):
        paths = [bare]
    elif _BASE_URL_NEEDING_NO_VERSION.search(f"{base.hostname}{stem}/") and not bare.startswith("/messages"):
        paths = [bare, path]
    else:
        paths = [path, bare]
    query = "&".join(filter(None, (base.query, query)))
    return [base._replace(path=stem + each, query=query).geturl() for each in paths]
