"""Summarises a model's answer for people who watch a trial: the start of its text, and its tool calls."""

import re

from fairtrial.core.secrets import Scrubber
from fairtrial.core.text import escape_unprintable, shorten_to_line
from fairtrial.core.usage import Exchange
from fairtrial.model.events import AnswerSummary, ToolCallSummary
from fairtrial.transcripts.messages import ToolCall, collect_strings, parse_answer

MAX_TEXT_CHARACTERS = 2000
MAX_ARGUMENT_CHARACTERS = 200
MAX_NAME_CHARACTERS = 60
MAX_CALLS = 20

# The names of the arguments that say most about a call, best first.
_MAIN_ARGUMENTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in ("^(command|cmd)$", "^(pattern|query|url|skill)$", "path|^file(_?name)?$", "^(description|name)$")
]
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)


def summarise_answer(exchange: Exchange, scrub: Scrubber) -> AnswerSummary:
    """Return a short, printable account of a request's answer, with secrets scrubbed. It never raises."""
    if not exchange.request.ok:
        return AnswerSummary()
    try:
        answer = parse_answer(exchange)
        text = escape_unprintable(_scrub_and_cut(answer.text, scrub, MAX_TEXT_CHARACTERS).replace("\r\n", "\n"))
        if len(text) > MAX_TEXT_CHARACTERS:
            text = text[: MAX_TEXT_CHARACTERS - 1] + "…"
        calls = tuple(summarise_call(call, scrub) for call in answer.calls[:MAX_CALLS])
        return AnswerSummary(text, calls, len(answer.calls) - len(calls))
    except Exception:  # it is only for show, and the request has been paid for
        return AnswerSummary()


def summarise_call(call: ToolCall, scrub: Scrubber) -> ToolCallSummary:
    """Return a tool call's name and main argument, each as one short line."""
    name = shorten_to_line(_scrub_and_cut(call.name, scrub, MAX_NAME_CHARACTERS), MAX_NAME_CHARACTERS)
    # White space is collapsed after the cut, so leave room for a script's indentation.
    argument = _scrub_and_cut(_find_main_argument(call), scrub, 10 * MAX_ARGUMENT_CHARACTERS)
    return ToolCallSummary(name, shorten_to_line(argument, MAX_ARGUMENT_CHARACTERS))


def _scrub_and_cut(text: str, scrub: Scrubber, most: int) -> str:
    """Scrub a text, and keep one character more than `most`. A cut made first could leave half of a secret."""
    return scrub(text.encode(errors="replace")).decode(errors="replace").strip()[: most + 1]


def _find_main_argument(call: ToolCall) -> str:
    """Return the command, pattern or path that a call names, or else its first text."""
    given = {key: strings for key, value in call.arguments.items() if (strings := collect_strings(value))}
    ranked = [key for pattern in _MAIN_ARGUMENTS for key in given if pattern.search(key)]
    if not ranked:
        first = next(iter(given.values()), [""])[0]
        return " ".join(_PATCHED_FILE.findall(first)) or first
    words = given[ranked[0]]
    if len(words) == 3 and words[1] in ("-c", "-lc"):  # a shell and its script
        return words[2]
    if "edit" in call.name.lower() and ranked[0] == "command" and "path" in given:  # an editor's "view" or "create"
        words = [*words, *given["path"]]
    return " ".join(words)
