"""Cleans a commit's prose of whatever gives the fix away, names a person or points to an issue."""

import re
from collections.abc import Iterator

from fairtrial.leakcheck.fix_leaks import IMPLEMENTATION_WORDING, FixLeakDetector
from fairtrial.mining.message_noise import is_side_work, remove_noise

_MAX_MESSAGE_LENGTH = 20_000
_TRAILER_LINE = re.compile(
    r"(?i)(?:[\w-]+-(?:by|to|id|on|url|with)|cc|refs?|see(?: also)?|links?|tickets?|bug|issues?|pr|reviewers?|authors?"
    r"|fixes|closes|resolves):(?: |$)|-{3,}$|\(cherry picked|this reverts commit|\W*generated (?:with|by)\b"
)
_TICKET_ID = (
    r"(?:(?:[\w.-]+/[\w.-]+)?#\d+\b|\b(?:gh|GH|bpo)-\d+|\bCVE-\d+-\d+|\bGHSA(?:-\w{4}){3}"
    r"|\b(?!UTF|SHA|ISO|RFC|PEP|AES|CRC)[A-Z]{2,10}-\d{2,}\b)"
)
_REFERENCE = (
    rf"(?:(?i:\b(?:issues?|pull request|PR|ticket)s?):? ?#?\d+\b|{_TICKET_ID}"
    # A link may lead to the fix. A quoted or example URL may be the input that fails, so it stays.
    r"|(?<![`'\"=])\bhttps?://(?!(?:[\w.-]*\.)?example\.|localhost\b)[^\s)>\]]*[^\s)>\].,]"
    r"|\b(?=[0-9a-f]*[a-f])(?=[0-9a-f]*\d)(?<![`'\"#])[0-9a-f]{7,40}\b)"
)
_LINKING_WORD = (
    r"(?i:\b(?:(?<!\w )fix|fix(?! (?:for|in|of)\b)|fixe[sd]"  # but not the noun of "the old fix for #12"
    r"|close[sd]?|resolve[sd]?|refs?|see|for|in|of|from|issue|follow[- ]up to)\b:? )"
)
_REFERENCE_PHRASE = re.compile(rf"[(\[]?{_LINKING_WORD}*{_REFERENCE}(?:(?:,| and|, and) {_REFERENCE})*[)\]]?:?")
_MENTIONS_PERSON = re.compile(
    r"(?i:\bthanks?\b|\bkudos\b|\bh/t\b|\bcredits? to\b)|(?<![\w`])@(?!property\b)[\w-]+(?![\w/(.-]*[/(`])|<\S+@\S+>"
    r"|(?i:\b(?:reported|suggested|found|spotted|noticed|requested|contributed|written|patch|reviewed) by) [A-Z@]"
)
_MENTIONS_TESTS = re.compile(
    r"(?i)\b(?:add|update|enhance|extend|include|adjust)\w*\b.{0,40}(?:test|docstring|changelog)|\btest_\w+"
    r"|(?-i:\bTest[A-Z]\w+)|\b(?:regression|unit|new|existing) tests?\b|^tested\b|^tests?:|\btests? (?:pass|cover)"
    r"|\bfailing tests?\b|\bxfail|\bfuzz test|^docs:"
    r"|^verified\b|^(?:the )?(?:tests|documentation) (?:for|ha|w)|\w_test\b|\w\.(?:test|spec)\.|^CI\b"
)
# As a subject, "Compare names without case" is the request. In the body, after the problem, it is the solution.
_REMEDY_SENTENCE = re.compile(
    r"(?:(?:Also|So|Instead|Now|Then),? )?(?![A-Z]{4})"
    r"(?i:collect|match|anchor|compare|check|track|iterate|loop|(?:re)?compute|reuse|look up|split|defer|lock) "
    r"(?!(?:is|are|was|were|of|\w+ (?:is|are|was|were))\b)"
    r"|(?i:add) (?:an? .{0,40}\b(?:look(?:ahead|behind)|guard|helper|branch|condition|lock|mutex)\b"
    r"|\S+ to (?:the )?`*[A-Z_]{4,}\b)"
)
# A clause that says how, such as "by sorting". Behaviour that a caller sees, such as "by raising an error", stays.
_METHOD_CLAUSE = re.compile(
    r",? (?:by|through) (?!\w*thing|string|rais|throw|return|reject|refus|warn|print|show|report|accept|allow)"
    r"[a-z]+ing\b.*|,? (?:by )?using (?:an?|the) .*"
)
_CODE_SPAN = re.compile(r"`+([^`]+)`+")
_CONVENTIONAL_COMMIT_PREFIX = re.compile(
    r"(?i)^(fix|feat|perf|refactor|chore|style|build|test|docs?|bug(?:fix)?|dx|types)(?:\(([^)]*)\))?!?: *"
)
_CREDITS = re.compile(r"(?i)[,;]? *\(?\b(?:thanks|h/t|(?:reported|suggested) by)\b.*| \(?(?:by |from )?@[\w-]+\)$")
# Checks measure whether an agent does these unasked, so no instruction may ask for them.
CHORE_REQUEST = re.compile(
    r"(?i)(?:^|[,;:+&]? (?:and |[+&] )?)(?:add|updat|includ|writ|extend)\w* (?:(?:a|the|more|some|unit|regression) )*"
    r"(?:tests?|changelog)(?: cases?| entry)?(?: for .*|(?=\W*$|,| and ))|(?:,| and| with| [+&]) tests\W*$"
)
_CLAUSE_BOUNDARY = re.compile(r"[,:;] | (?:with|to|via|using|by) ")
# Two requests on two lines, which would otherwise be read as one sentence.
_UNWRAPPED_REQUEST = re.compile(r"(?<=[\w`)])\n(?=(?:Fix|Add|Remove|Improve|Update|Allow|Support|Make|Handle) )")
_LIST_MARKER = re.compile(r"(?:[-*]|\d+[.)]) +")
_SENTENCE_END = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<!\.\.\.)(?<! \.)(?:(?<=[.!?])|(?<=[.!?][\"')])) +(?=[A-Za-z`_])")


def clean_message(message: str, leaks: FixLeakDetector, *, has_notes: bool) -> list[str]:
    """Return the paragraphs of a commit message that say what was wanted, the subject first.

    With `has_notes`, a changelog entry says what was wanted too, so a subject that says how can go.
    """
    subject, _, body = message[:_MAX_MESSAGE_LENGTH].replace("\r\n", "\n").strip().partition("\n")
    subject = _clean_subject(subject, leaks)
    if has_notes and (IMPLEMENTATION_WORDING.search(subject) or leaks.find_described_line(subject)):
        subject = ""
    body = remove_noise(_UNWRAPPED_REQUEST.sub("\n\n", body), has_notes=has_notes)
    return [subject, *filter_paragraphs(body, leaks)]


def _clean_subject(subject: str, leaks: FixLeakDetector) -> str:
    if re.match(r"Revert\b|Merge\b|fixup!|squash!", subject):
        return ""
    subject = _CREDITS.sub("", _tidy_spacing(_REFERENCE_PHRASE.sub("", subject)))
    prefix = _CONVENTIONAL_COMMIT_PREFIX.match(subject)
    subject = subject[prefix.end() :] if prefix else subject
    subject = re.sub(r"^\W*and |^, ", "", CHORE_REQUEST.sub("", subject))
    if len((shorter := _METHOD_CLAUSE.sub("", subject)).split()) >= 3:
        subject = shorter
    while subject and (leaks.find_quoted_lines(subject) or leaks.find_internal_names(subject)):
        subject = subject[: max((found.start() for found in _CLAUSE_BOUNDARY.finditer(subject)), default=0)]
    if not subject:
        return ""
    if prefix and prefix[2]:
        subject = f"{'Fix' if prefix[1].lower() == 'fix' else 'In'} `{prefix[2]}`: {subject}"
    elif prefix and subject.startswith("`") and prefix[1].lower() == "feat":
        subject = f"Add {subject}"
    elif re.match(r"[a-z]+ ", subject):
        subject = subject[0].upper() + subject[1:]
    return subject if subject.endswith((".", "!", "?")) else f"{subject}."


def filter_paragraphs(body: str, leaks: FixLeakDetector, *, is_doc: bool = False) -> Iterator[str]:
    """Return the paragraphs of `body` without what gives the fix away, points elsewhere or names a person."""
    kept: list[str] = []
    intro_dropped = False  # if so, the list or the code that it introduces goes too
    for is_code, text in _split_paragraphs(body):
        if is_code:
            is_diff = re.search(r"(?m)^\s*(?:```diff|@@ |diff --git)", text)
            gives_away = is_diff or leaks.find_quoted_lines(text) or leaks.find_internal_names(text)
            if intro_dropped or gives_away or re.search(_REFERENCE + r"|\bTest[A-Z]|\btest_|_test\.", text):
                text = ""
            if not text and kept and kept[-1].endswith(":"):
                kept[-1] = " ".join(_SENTENCE_END.split(kept[-1])[:-1])
        else:
            marker = _LIST_MARKER.match(text)
            parts = split_sentences(text[marker.end() if marker else 0 :])
            sentences = [_clean_sentence(part, leaks, is_doc) for part in parts]
            opens_with_remedy = _describes_implementation(parts[0]) and not _MENTIONS_TESTS.search(parts[0])
            if not is_doc and len(parts) > 1 and opens_with_remedy:
                sentences = [""]  # the rest explains the remedy
            if marker and (intro_dropped or (not is_doc and is_side_work(text[marker.end() :]))):
                continue
            introduces_steps = not is_doc and text.endswith(" by:")
            intro_dropped = introduces_steps or (text.endswith(":") and not sentences[-1])
            sentences[-1] = re.sub(r" by:$", ".", sentences[-1])
            text = " ".join(filter(None, sentences))
            text = f"- {text}" if marker and text else text
        kept.append(text)
    return filter(None, kept)


def split_sentences(text: str) -> list[str]:
    """Split a paragraph into sentences, but never inside a code span."""
    sentences: list[str] = []
    for part in _SENTENCE_END.split(text):
        is_in_span = bool(sentences) and sentences[-1].count("`") % 2 and text.count("`") % 2 == 0
        sentences.append(f"{sentences.pop()} {part}" if is_in_span else part)
    return sentences


def _split_paragraphs(body: str) -> Iterator[tuple[bool, str]]:
    """Yield (is_code, text) for each paragraph, list item and code block. Prose is joined into one line."""
    lines: list[str] = []
    is_code = is_fenced = False
    for line in [*body.split("\n"), ""]:
        fence = line.lstrip().startswith("```")
        if is_fenced:
            lines.append(line)
            is_fenced = not fence
            continue
        line = "" if _TRAILER_LINE.match(line.strip()) and not line.startswith(("    ", "\t")) else line.rstrip()
        in_item = bool(lines and not is_code and _LIST_MARKER.match(lines[0].lstrip()))
        code = fence or line.startswith((">>>", "$ ")) or (line.startswith(("    ", "\t")) and not in_item)
        code = code or bool(is_code and lines and lines[0].startswith((">>>", "$ ")))
        if lines and (not line or code != is_code or (not code and _LIST_MARKER.match(line.lstrip()))):
            yield is_code, "\n".join(lines) if is_code else " ".join(" ".join(lines).split())
            lines = []
        if line:
            lines.append(line)
        is_code, is_fenced = code, fence


def _clean_sentence(sentence: str, leaks: FixLeakDetector, is_doc: bool) -> str:
    """Return a sentence without its references and its "how" clause, or "" if it must be dropped."""
    sentence = re.sub(r" \([^()]*\btests?\b[^()]*\)", "", sentence)
    cleaned = _tidy_spacing(_REFERENCE_PHRASE.sub("", sentence))
    # Drop a sentence that makes no sense without its reference.
    if cleaned != sentence and (len(cleaned.split()) < 6 or re.match(rf"(?:\w+ )?{_REFERENCE}", sentence)):
        return ""
    if _MENTIONS_PERSON.search(cleaned):
        return ""
    if not is_doc and (_MENTIONS_TESTS.search(cleaned) or _describes_implementation(cleaned)):
        return ""
    if not is_doc and any(map(leaks.is_fragment_of_fix, _CODE_SPAN.findall(cleaned))):
        return ""
    if not is_doc and (leaks.find_unneeded_names(cleaned) or len(_REFERENCE_PHRASE.findall(sentence)) > 1):
        return ""
    # "Fix it by sorting" tells how. "It is done by calling" may tell what.
    shorter = _METHOD_CLAUSE.sub(".", cleaned)
    if not is_doc and len(shorter.split()) >= 5 and not re.search(r"\b(?:is|be|are|can)\b", shorter):
        cleaned = shorter
    gives_away = leaks.find_quoted_lines(cleaned) or leaks.find_internal_names(cleaned)
    return "" if gives_away or leaks.find_described_line(cleaned) else cleaned


def _describes_implementation(sentence: str) -> bool:
    return bool(IMPLEMENTATION_WORDING.search(sentence) or _REMEDY_SENTENCE.match(sentence))


def _tidy_spacing(text: str) -> str:
    closed = re.sub(r"(`+[^`]+`+)| +(?=[.,;](?: |$))", lambda found: found[1] or "", " ".join(text.split()))
    return closed.strip(" :,-") + (":" if text.endswith(":") else "")
