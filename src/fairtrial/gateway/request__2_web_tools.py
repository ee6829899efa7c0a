"""Takes out of a request the tools that reach the web from the provider's side, where no sandbox can stop them."""

import re

from fairtrial.core.untrusted_json__1_untrusted_json import JsonObject, as_dict, as_str

# By `type`, at Anthropic, OpenAI, xAI, Groq and OpenRouter. An agent's own tools have the type "function" or none.
_WEB_TOOL_TYPES = re.compile(r"(openrouter:)?(web_search|web_fetch|x_search|browser_search|mcp$|mcp_toolset)")
_GEMINI_WEB_TOOL_KEYS = re.compile(r"google_?search(_?retrieval)?|url_?context|enterprise_?web_?search", re.IGNORECASE)
_WEB_ACCESS_REQUEST_KEYS = ("web_search_options", "search_parameters", "enable_search", "mcp_servers")


def _strip_web_tools(body: JsonObject) -> tuple[JsonObject, list[str]]:
    """Return the request without such tools, and the names of those that it had."""
    kept, removed = dict(body), []
    for key in _WEB_ACCESS_REQUEST_KEYS:
        if key in kept and kept.pop(key) not in (None, False, []):
            removed.append(key)
    for key in ("tools", "plugins"):
        items = body.get(key)
        if not isinstance(items, list):
            continue
        names = [_get_web_tool_name(as_dict(item)) for item in items]
        if any(names):
            removed += filter(None, names)
            kept[key] = [item for item, name in zip(items, names, strict=True) if not name]
            if not kept[key]:  # providers refuse an empty list, and a choice from it
                del kept[key]
                kept.pop("tool_choice", None)
    return (kept, removed) if removed else (body, [])


def _get_web_tool_name(tool: JsonObject) -> str:
    if _WEB_TOOL_TYPES.match(kind := as_str(tool.get("type"))):
        return kind[:60]
    if tool.get("id") == "web":  # OpenRouter's plugin
        return "web"
    return next((key for key in tool if _GEMINI_WEB_TOOL_KEYS.fullmatch(key)), "")
