"""Rewrites a JavaScript regular expression as one of Python's that matches the same text.

The tests compare the two with Node.js on over 3,000 random patterns. They differ only on emoji, rare control characters
and references to unmatched groups.
"""

import re
import warnings

from fairtrial.scaffold.evals.cases import CannotConvert

_ESCAPE = r"\\(?:u\{[0-9A-Fa-f]+\}|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2}|k<\w+>|.)"
_TOKEN = re.compile(rf"\[(?:\\.|[^\\\]])*\]|{_ESCAPE}|\(\?<(?![=!])|\{{,|.", re.DOTALL)
_CLASS_MEMBER = re.compile(f"{_ESCAPE}|.", re.DOTALL)
# In JavaScript, digits and word characters are only those of ASCII.
_OUTSIDE_CLASS = {
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[A-Za-z0-9_]",
    r"\W": "[^A-Za-z0-9_]",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:(?!\b))",
    "(?<": "(?P<",
    "{,": r"\{,",
    "[]": "(?!)",
    "[^]": r"[\s\S]",
}
_INSIDE_CLASS = {
    r"\d": "0-9",
    r"\D": r"\D\x80-\U0010ffff",
    r"\w": "A-Za-z0-9_",
    # The gaps are the four letters that Python takes for i, k or s when it ignores case.
    r"\W": r"\W\x80-\u012f\u0132-\u017e\u0180-\u2129\u212b-\U0010ffff",
    r"\b": r"\x08",
}
_SETS = (r"\d", r"\D", r"\w", r"\W", r"\s", r"\S")


def translate_javascript(pattern: str, flags: str = "") -> str:
    """Return Python's form of a JavaScript pattern with its flags. Raise CannotConvert if there is none."""
    if other := sorted(set(flags) - set("imsgud")):
        raise CannotConvert(f"Python's patterns have no flag `{other[0]}`")
    parts = []
    for token in _TOKEN.findall(pattern):
        if token in _OUTSIDE_CLASS:
            parts.append(_OUTSIDE_CLASS[token])
        elif token == "$" and "m" not in flags and not re.match(r"\(\?[is]*m", pattern):
            parts.append(r"\Z")  # Python's $ also matches before a last newline
        elif token.startswith("[") and len(token) > 1:
            parts.append(_translate_class(token, flags))
        elif token.startswith(r"\k<"):
            parts.append(f"(?P={token[3:-1]})")
        else:
            parts.append(_translate_escape(token, flags))
    inline = "".join(flag for flag in "ims" if flag in flags)
    return require_valid((f"(?{inline})" if inline else "") + "".join(parts))


def require_valid(pattern: str) -> str:
    """Return `pattern`, or raise CannotConvert if a check would refuse it."""
    if "\b" in pattern or "\0" in pattern:
        raise CannotConvert(r"its pattern holds a control character, as \b is in double quotes. Write \\b")
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(pattern)
    except (re.error, Warning, RecursionError, OverflowError) as error:
        raise CannotConvert(f"Python cannot read its pattern ({getattr(error, 'msg', error)})") from None
    return pattern


def _translate_class(token: str, flags: str) -> str:
    is_negated = token.startswith("[^")
    members, parts = _CLASS_MEMBER.findall(token[2 if is_negated else 1 : -1]), []
    while members:
        first = members.pop(0)
        parts.append(_translate_member(first, flags))
        if len(members) > 1 and members[0] == "-":
            last = members[1]
            del members[:2]
            # Beside a set such as \w, a hyphen stands for itself.
            parts += [r"\-" if first in _SETS or last in _SETS else "-", _translate_member(last, flags)]
    return f"[{'^' if is_negated else ''}{''.join(parts)}]"


def _translate_member(member: str, flags: str) -> str:
    if member in ("[", "&", "|", "~", "-", "^"):  # Python keeps these for operations on sets
        return "\\" + member
    return _INSIDE_CLASS.get(member) or _translate_escape(member, flags)


def _translate_escape(token: str, flags: str) -> str:
    if token.startswith(r"\u{") and "u" in flags:
        return rf"\U{int(token[3:-1], 16):08x}"
    if re.fullmatch(r"\\u[dD][89a-fA-F]..", token):
        raise CannotConvert("its pattern names half of a character, which Python's patterns cannot")
    if re.fullmatch(r"\\(?:u\{.*|[^\W\d_sSWfnrtv])", token, re.ASCII):
        raise CannotConvert(f"its pattern has {token[:2]}, which does not mean the same in Python as in JavaScript")
    return token
