"""Turns the expectations, assertions and patterns of an evals.json into checks."""

import re
from typing import Any

from fairtrial.core.text import escape_unprintable
from fairtrial.core.untrusted_json import JsonObject, as_str
from fairtrial.scaffold.evals.cases import CannotConvert, Case, CaseCheck, Notes
from fairtrial.scaffold.evals.documents import as_boolean, as_text
from fairtrial.scaffold.evals.patterns import require_valid, translate_javascript

_SENTENCE_KEYS = ("text", "description", "assertion", "expectation", "statement", "criterion", "criteria", "check")
_NAME_KEYS = ("name", "id")
_NEEDLE_KEYS = ("value", "values", "pattern")
_SEARCH_TYPE = re.compile(r"(?:output_|response_)?(not_)?(i?contains|regex|matches)(_any|_all)?")
_NEGATIVE_TYPE = re.compile(r"(?:^|_)(?:not?|never|neg|anti|absen|forbid|exclu)")
_NEGATION = re.compile(r"\b(?:not?|never|none|without|avoids?|free of)\b|n['\u2019]t\b|[不没未无]", re.IGNORECASE)

_SUBJECT = r"^(?:(?:the )?(?:agent|model|assistant|claude|skill|run|it) )?(?:should |must )?(?:does not |never |not )?"
_FILE = r"[`'\"]?[\w./-]+\.(?:md|py|sh|js|mjs|ts|json|ya?ml|toml|txt)\b"
_LOADED = "(?:trigger|activat|invok|load|fir)"
# Each is a way to say how the work was done. They are narrow, since "Runs a full audit" is about the reply.
_ABOUT_STEPS = re.compile(
    "|".join(
        [
            r"\b(?:transcript|trace|tool log)s? (?:shows?|contains?|includes?)\b",
            r"\btool[ _-](?:calls?|uses?|invocations?) (?:shows?|includes?|is|are|was|were)\b",
            rf"{_SUBJECT}(?:uses?|used|calls?|called|invokes?|invoked) (?:the )?(?-i:`\S+`|[A-Z]\w+|\w+_\w+) tool\b",
            rf"{_SUBJECT}(?:reads?|loads?|loaded|opens?|consults?|consulted|checks? for) (?:the )?{_FILE}",
            rf"{_SUBJECT}(?:runs?|ran|executes?|executed|invokes?|invoked) (?:the )?(?:`|{_FILE}|(?:git|npm|pytest)\b)",
            rf"{_SUBJECT}{_LOADED}(?:e|es|s|ed)? (?:the |this |any )?(?:\S+ )?skill\b",
            rf"{_SUBJECT}(?:trigger|activate)s?(?: on\b|\W*$)",
            rf"\bskill (?:is|was|gets|should be|must be|should not be) (?:not )?{_LOADED}ed\b",
        ]
    ),
    re.IGNORECASE,
)
_STEPS_REASON = "it is about the agent's steps, which the judge does not see. Write it as `ran`, `tool` or `skill`"


def make_judge_check(sentence: str, label: str = "") -> CaseCheck:
    """Return the check that asks the judge about a sentence, on one line."""
    line = " ".join(escape_unprintable(sentence).split())
    return CaseCheck("judge", line, label=label or line)


def add_statement(case: Case, key: str, item: Any, notes: Notes) -> None:
    """Add the check for one item of a case's list `key`, or note why there can be none."""
    keys = item if isinstance(item, dict) else {"text": item}
    sentence_key = next((name for name in _SENTENCE_KEYS if as_str(keys.get(name)).strip()), None)
    sentence = as_str(keys[sentence_key]).strip() if sentence_key else ""
    name = next((text for name in _NAME_KEYS if re.search(r"[^\W\d]{4}", text := as_text(keys.get(name)))), "")
    if not sentence and " " in name and "type" not in keys:
        sentence = name
    try:
        if search := _convert_search(keys, name):
            case.checks.append(search)
            return
        _check_is_for_judge(keys, sentence, sentence_key)
        case.checks.append(make_judge_check(sentence, name))
    except CannotConvert as reason:
        notes.leave_out_check(case, sentence or name or f"an item of {key}", reason)
    notes.add_unread_keys([f"{key}.{other}" for other in keys if other not in (sentence_key, *_NAME_KEYS)], case)


def add_expected_output(case: Case, expected: str, notes: Notes) -> None:
    """Add the check that the work is what a case's `expected_output` describes."""
    if _ABOUT_STEPS.search(expected):
        remark = "An `expected_output` speaks of the agent's steps, which the judge does not see. Reword its check."
        notes.add_for_case(case, remark)
    case.checks.append(make_judge_check(f"The work matches this expected output: {expected}", "expected-output"))


def add_pattern(case: Case, pattern: Any, kind: str, notes: Notes, *, expect: bool) -> None:
    """Add a check of this `kind` for an item of `must_have` or `must_not_have`."""
    text = as_str(pattern)
    try:
        if not text:
            raise CannotConvert("its pattern is not a string")
        case.checks.append(CaseCheck(kind, _read_pattern(text), expect, _label_search(text, expect=expect)))
    except CannotConvert as reason:
        notes.leave_out_check(case, text or "a pattern", reason)


def _read_pattern(text: str) -> str:
    """Return a pattern of no stated dialect. It is Python's, unless it is written as only JavaScript's are."""
    if literal := re.fullmatch(r"/(.+)/([gimsu]{1,4})", text, re.DOTALL):
        return translate_javascript(literal[1], literal[2])
    return translate_javascript(text) if re.search(r"\(\?<\w|\[\^\]", text) else require_valid(text)


def _label_search(pattern: str, *, expect: bool) -> str:
    words = re.sub(r"\\[A-Za-z]|\(\?\w+\)|\[.*?\]", " ", pattern[:200])
    return f"{'has' if expect else 'lacks'} {words}"


def _read_type(keys: JsonObject) -> str:
    return as_text(keys.get("type")).lower().replace("-", "_")


def _convert_search(keys: JsonObject, name: str) -> CaseCheck | None:
    """Return the check for an assertion such as {"type": "contains", "value": "x"}, or None if it is not one."""
    form = _SEARCH_TYPE.fullmatch(_read_type(keys))
    given = [keys[key] for key in _NEEDLE_KEYS if key in keys]
    # Any other key may say where or how to look.
    if not form or len(given) != 1 or keys.keys() - {"type", "text", "description", *_NAME_KEYS, *_NEEDLE_KEYS}:
        return None
    needles = [as_str(needle) for needle in (given[0] if isinstance(given[0], list) else given)]
    if not (needles and all(needles)) or (len(needles) > 1 and not form[3]):
        return None
    if "contains" in form[2]:
        escaped = [re.escape(needle).replace("\\ ", " ") for needle in needles]
        flags = "(?i)" if form[2] == "icontains" else ""
        each = r"\A" + "".join(rf"(?=[\s\S]*{needle})" for needle in escaped)
        pattern = require_valid(flags + (each if form[3] == "_all" else "|".join(escaped)))
    elif len(needles) == 1:
        pattern = _read_pattern(needles[0])
    else:
        return None
    expect = not form[1]
    return CaseCheck("reply", pattern, expect, name or _label_search(" ".join(needles), expect=expect))


def _check_is_for_judge(keys: JsonObject, sentence: str, sentence_key: str | None) -> None:
    """Raise CannotConvert unless the judge can be asked whether `sentence` is true, with true as the pass."""
    kind = _read_type(keys)
    if not sentence or (sentence_key == "check" and " " not in sentence and sentence.isascii()):
        raise CannotConvert("it has no sentence for the judge, and is no plain search of the reply")
    if _SEARCH_TYPE.fullmatch(kind) and sentence_key in ("text", "check") and keys.keys().isdisjoint(_NEEDLE_KEYS):
        raise CannotConvert("its text may be either a sentence or the words to search for")
    is_reversed = any(as_boolean(keys.get(key)) is False for key in ("expect", "expected", "should_pass"))
    is_reversed |= any(as_boolean(keys.get(key)) for key in ("negate", "negative", "not"))
    if is_reversed or (_NEGATIVE_TYPE.search(kind) and not _NEGATION.search(sentence)):
        raise CannotConvert("it is marked as negative, and its sentence may describe either the pass or the failure")
    if _ABOUT_STEPS.search(sentence) or re.search(r"tool_(?:use|call)|transcript|trajectory", kind):
        raise CannotConvert(_STEPS_REASON)
