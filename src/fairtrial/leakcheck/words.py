"""Compares prose with prose and with names in code, by the stems of their words."""

import re

_FILLER_WORD = re.compile(
    r"(?i)wip|fix(?:e[sd]|up)?|bugs?|updated?s?|changes?|tests?|more|some|minor|small|misc|stuff|things?|work|progress"
    r"|clean|up|cleanup|lint|typos?|oops|again|review|comments?|feedback|address(?:ed)?|code|add(?:ed)?|issues?|tmp"
    r"|refactor|tweaks?|improve(?:ments?)?|an?|the|and|in|to|for|of|it|this|that|few|try|pr|ci|commit|initial|from"
    r"|two|with|as|well|also|sync|simplify|linting|changelog|authors|readme|docs"
)
# These are in most sentences and in most tests' titles, so sharing one shows nothing.
_COMMON_WORD = re.compile(
    r"the|and|for|with|without|when|then|than|that|this|these|those|from|into|are|was|were|been|has|have|had|not|but"
    r"|should|must|can|will|would|does|doesn|don|its|all|any|each|now|also|only|still|same|which|what|where|while|via"
    r"|tests?|fix|fixe[sd]|adds?|added|uses?|used|using|gets?|sets?|new|works?|cases?|correct|correctly|proper|properly"
    r"|handles?|handled|returns?|supports?|basic|simple|regression|issue|expected|given|one|two|after|before|you|your"
)
_WORD_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|ed|es|(?<!s)s|e|y)$")
_STEM_LENGTH = 5


def find_meaningful_words(text: str) -> list[str]:
    """Return the words of a text, less numbers and the filler of commit messages, such as "fix" and "the"."""
    return [word for word in re.findall(r"\w+", text) if not (_FILLER_WORD.fullmatch(word) or word.isdigit())]


def find_stems(text: str) -> set[str]:
    """Return the stems of a text's telling words. Both `closeFiles` and "closing a file" give "clos" and "fil"."""
    words = {word.lower() for word in _WORD_PART.findall(text)}
    stems = (_ENDING.sub("", word) for word in words if len(word) > 2 and not _COMMON_WORD.fullmatch(word))
    return {re.sub(r"(\w)\1$", r"\1", stem)[:_STEM_LENGTH] for stem in stems}  # "wrapping" is "wrap"
