"""Tells whether an agent's last message asks the user something, or reports finished work.

acp_program.py imports a copy of this file inside the sandbox, so it uses only the standard library.

A request with no question mark is recognised only by a few English phrases. A closing offer such as "Anything else?" is
ignored in English, but counts as a question in other languages.
"""

import re

_CODE_URL_OR_QUOTE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`|https?://\S+|\"[^\"\n]*\"", re.DOTALL)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])[*_)]*\s+|(?<=[。？])|\n")
_LIST_ITEM = re.compile(r"\s*(?:[-*•]\s|\**\(?(?:\d+|[A-Za-z])[.)]|\**option\b)", re.IGNORECASE)
_COURTESY_PHRASES = re.compile(
    r"anything else|something else i|any (?:other|more|further) |any questions|(?:does|did) (?:that|this) help"
    r"|how else|what(?:'s| is) next|anything (?:more|further)"
)
_OFFER_PHRASES = re.compile(r"would you like|want me to|do you want|shall i|should i|need me to")
_WORK_DONE_PHRASES = re.compile(
    r"\bi(?:'ve| have)? (?:also |now )?(?:implemented|added|fixed|updated|created|written|wrote|made|changed|finished"
    r"|completed|refactored|removed|renamed)\b|(?:^|[.!] )\W*(?:all )?(?:done|implemented|fixed|added|updated|created"
    r"|finished)\b|\btests (?:now |all )?pass|\b(?:is|are) (?:now )?(?:complete|done|implemented|fixed|in place)\b",
    re.MULTILINE,
)
_WAITING_PHRASES = re.compile(
    r"\bbefore i (?:can )?(?:proceed|continue|start|begin|implement|go|write|make)|\b(?:shall|should|may|can) i "
    r"(?:proceed|continue|go ahead|start|begin)|\bme to (?:proceed|continue|go ahead|start|begin)|\bready to proceed"
)
_INPUT_REQUEST_PHRASES = re.compile(
    r"\bplease (?:confirm|clarify|specify|choose|pick|tell me|approve|provide)|\blet me know (?:which|whether|how you)"
    r"|\bi need (?:you to|to know|more (?:information|detail)|clarification|your (?:answer|decision|approval))"
    r"|\b(?:waiting for|awaiting) your|\bonce you (?:confirm|answer|approve|decide|tell me)"
)


def is_question(text: str) -> bool:
    """Return whether an agent's final message stops to ask the user for an answer or for approval."""
    prose = _CODE_URL_OR_QUOTE.sub("_", text[-20_000:]).replace("’", "'").lower().strip()
    sentences = [sentence.strip(" *_)") for sentence in _SENTENCE_BREAK.split(_extract_closing_paragraphs(prose))]
    asks = [sentence for sentence in sentences if _asks_for_input(sentence)]
    if not asks:
        return False
    if any(_WAITING_PHRASES.search(sentence) for sentence in sentences):
        return True
    if _WORK_DONE_PHRASES.search(prose):
        # After finished work, an offer of more is a courtesy, and so is a question that it goes on from.
        last = next(sentence for sentence in reversed(sentences) if sentence)
        return last in asks and last.endswith(("?", "？")) and not _OFFER_PHRASES.search(last)
    return True


def _asks_for_input(sentence: str) -> bool:
    asks = sentence.endswith(("?", "？")) or _INPUT_REQUEST_PHRASES.search(sentence) is not None
    return asks and not _COURTESY_PHRASES.search(sentence)


def _extract_closing_paragraphs(prose: str) -> str:
    """Return the last paragraph, with any list of questions or options before it, and that list's introduction."""
    paragraphs = re.split(r"\n[ \t]*\n", prose)
    start = len(paragraphs) - 1
    while start and (_LIST_ITEM.match(paragraphs[start]) or _has_list(paragraphs[start - 1])):
        start -= 1
    return "\n".join(line for line in "\n".join(paragraphs[start:]).splitlines() if not line.startswith("#"))


def _has_list(paragraph: str) -> bool:
    return any(_LIST_ITEM.match(line) for line in paragraph.splitlines())
