"""Reads an AGENTS.md, a CLAUDE.md, a rule file or a SKILL.md into its rules, and the commands that they name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from fairtrial.config import guidance_wording as wording
from fairtrial.config.guidance_commands import (
    PACKAGE_MANAGERS,
    GuidanceCommand,
    is_tool_name,
    read_code_block,
    read_code_span,
)
from fairtrial.config.markdown import parse_blocks, split_lines
from fairtrial.core.text import shorten_to_line

MAX_CHARACTERS = 256_000  # of a file. The rest is not read
_MAX_SENTENCE_CHARACTERS = 2000
_MAX_TEXT_CHARACTERS = 400
_MAX_CONTEXT_CHARACTERS = 300
_MAX_SPANS = 30  # of code, that are read in one sentence
_WRAPPED_LENGTH = 60
_CODE_SPAN = re.compile(r"(?<!`)(?P<ticks>`{1,2})(?P<inside>[^`]{1,1000})(?P=ticks)(?!`)")
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)(?<!\bvs)[.!?][*_\")]{0,3}\s+(?=[^a-z\s])|[。！]|\n(?=\*\*|[A-Z•✅❌])")
_MARKUP = re.compile(
    rf"(?P<code>{_CODE_SPAN.pattern})|\*\*|<!--[^>]{{0,1000}}>|</?[a-zA-Z_-]{{1,40}}>"
    r"|!?\[(?P<link>[^\[\]]{1,200})\]\([^()\s]{0,500}\)"
)
_RUN_VERB = re.compile(r"\b(?:run|re-?run|running|execute)(?: the command)?:? $")
_NOT_A_COMMAND = re.compile(r" (?:skill|script|task|target|tool|job|workflow|agent|subagent|test|step|hook)s?\b")


@dataclass(frozen=True)
class GuidanceRule:
    """One statement that tells the agent to do something or not to, or that offers it a command."""

    text: str  # one line of the file's own words, with any block of commands that it introduces
    line: int  # from 1
    heading: str  # the nearest one above it, or ""
    commands: tuple[GuidanceCommand, ...] = ()
    is_order: bool = True  # False if it only offers commands, as an entry in a list of them does


@dataclass(frozen=True)
class _Statement:
    """A sentence, a row of a table or a block of code, with what stands above it."""

    text: str
    line: int
    heading: str
    introduction: str = ""  # the sentence or the item that leads into its list
    is_item: bool = False  # it opens a list's item
    code: str = ""  # the block that follows it
    language: str = ""


def read_rules(text: str) -> list[GuidanceRule]:
    """Return a file's rules in order. They are told from description by their wording, which must be English."""
    rules: list[GuidanceRule] = []
    statements = _list_statements(text[:MAX_CHARACTERS].removeprefix("\ufeff"))
    for statement in statements:
        rule, above = _to_rule(statement), statement.introduction
        is_fragment = statement.is_item and not rule.commands and (not rule.is_order or statement.text[0].islower())
        if is_fragment and above.endswith(":") and rules and rules[-1].is_order and rules[-1].text.startswith(above):
            # "Each value must have:" says nothing without its items.
            joint = " " if rules[-1].text == above else "; "
            rules[-1] = replace(rules[-1], text=_shorten(rules[-1].text + joint + statement.text))
        elif rule.is_order or rule.commands:
            rules.append(rule)
    # A few words that only lead into a list of rules are no rule themselves.
    lead_ins = {each.introduction for each in statements if re.fullmatch(r"(?:\S+ ){0,7}\S+:", each.introduction)}
    return [rule for rule in rules if rule.commands or rule.text not in lead_ins]


def _list_statements(text: str) -> list[_Statement]:
    tokens = parse_blocks(split_lines(text))
    statements: list[_Statement] = []
    heading, introductions = "", [""]
    leading: _Statement | None = None  # the sentence right before this block
    row: list[str] = []
    for index, token in enumerate(tokens):
        line = token.map[0] + 1 if token.map else 0
        if token.type.endswith("_list_open"):
            is_introduced = leading and (token.level or leading.text.endswith(":") or len(leading.text) < 40)
            introductions.append(leading.text[-_MAX_CONTEXT_CHARACTERS:] if leading and is_introduced else "")
        elif token.type.endswith("_list_close"):
            introductions.pop()
            leading = None
        elif token.type in ("hr", "list_item_open"):
            leading = None
        elif token.type in ("fence", "code_block"):
            language = (token.info.lower().split() or [""])[0]
            lead = statements.pop() if leading else _Statement("", line, heading, introductions[-1])
            statements.append(replace(lead, code=token.content, language=language))
            leading = None
        elif token.type == "tr_open":
            row, leading = [], None
        elif token.type == "inline":
            parent = tokens[index - 1].type
            if parent == "heading_open":
                heading, leading = shorten_to_line(_strip_markup(token.content), _MAX_CONTEXT_CHARACTERS), None
            elif parent == "td_open":
                row.append(_strip_markup(token.content))
                if tokens[index + 2].type == "tr_close":
                    statements.append(_Statement(" | ".join(filter(None, row)), line, heading))
            elif parent == "paragraph_open":
                is_item = tokens[index - 2].type == "list_item_open"
                for offset, sentence in _split_sentences(token.content):
                    leading = _Statement(sentence, line + offset, heading, introductions[-1], is_item)
                    statements.append(leading)
                    is_item = False
    return statements


def _split_sentences(paragraph: str) -> Iterator[tuple[int, str]]:
    """Yield each sentence of a paragraph on one line, with the number of lines before it."""
    masked = _CODE_SPAN.sub(lambda span: "`" * len(span[0]), paragraph)
    ends = [found.end() for found in _SENTENCE_END.finditer(masked) if not _is_wrapped(masked, found)]
    start, lines = 0, 0
    for end in [*ends, len(masked)]:
        written = paragraph[start:end]
        if sentence := " ".join(_strip_markup(written).split()):
            yield lines, sentence
        start, lines = end, lines + written.count("\n")


def _is_wrapped(paragraph: str, end: re.Match[str]) -> bool:
    """Return whether a line that seems to end a sentence was only wrapped, since it is long."""
    before = paragraph[max(0, end.start() - _WRAPPED_LENGTH) : end.start()]
    return end[0] == "\n" and len(before) == _WRAPPED_LENGTH and "\n" not in before


def _strip_markup(text: str) -> str:
    """Return the start of a text less its bold marks, tags and the addresses of its links. Code stays as it is."""
    return _MARKUP.sub(lambda found: found["code"] or found["link"] or "", text[:_MAX_SENTENCE_CHARACTERS])


def _to_prose(text: str) -> str:
    """Return text as it is judged, with its code left out so that no word in it counts."""
    return wording.normalize(_CODE_SPAN.sub("``", text))


def _to_rule(statement: _Statement) -> GuidanceRule:
    text = statement.text[:_MAX_SENTENCE_CHARACTERS]
    prose, introduction, heading = map(_to_prose, (text, statement.introduction, statement.heading))

    def judge(command: GuidanceCommand, before: str, after: str) -> GuidanceCommand:
        return replace(
            command,
            use=wording.judge_use(command.text, wording.Context(before, after, introduction, heading)),
            is_routine=wording.is_routine(command.text, heading),
            is_aside=wording.is_aside(command.text, heading),
        )

    lists_commands = statement.is_item and "command" in f"{introduction} {heading}"
    inline = [judge(*found) for found in _list_inline_commands(text, lists_commands)]
    lead = f"{prose.rstrip('.: ')}: "[-_MAX_CONTEXT_CHARACTERS:]
    in_block = [
        judge(command, lead, f" {wording.normalize(comment)}")
        for command, comment in read_code_block(statement.code, statement.language)
    ]
    commands = tuple(dict.fromkeys([*inline, *in_block]))
    ban = next((above for above in (statement.introduction, statement.heading) if _introduces_bans(above)), "")
    if commands:
        # "Run the tests:" above a block, and "To build, run `make`", only say how a thing is done.
        says_how = in_block or prose.startswith("to ") or all(command.is_aside for command in commands)
        is_order = any(each.use != "offered" for each in commands) or (wording.gives_order(prose) and not says_how)
    else:
        is_listed = statement.is_item and (ban or wording.introduces_orders(introduction or heading))
        is_order = wording.gives_order(prose) or bool(is_listed and " " in prose and not wording.is_description(prose))
    if ban and statement.is_item and not re.search(r"\b(?:never|don't|avoid|no|not)\b", prose):
        text = f"{ban.rstrip(':')}: {text}"
    elif is_order and statement.is_item and inline and text.startswith("`") and introduction.endswith(":"):
        text = f"{statement.introduction} {text}"
    text = " ".join([text, ", ".join(f"`{command.text}`" for command in in_block)])
    is_order = is_order and not prose.endswith("?")
    return GuidanceRule(_shorten(text), statement.line, statement.heading, commands, is_order)


def _introduces_bans(text: str) -> bool:
    return wording.introduces_bans(_to_prose(text))


def _shorten(text: str) -> str:
    return shorten_to_line(text, _MAX_TEXT_CHARACTERS)


def _list_inline_commands(text: str, lists_commands: bool) -> Iterator[tuple[GuidanceCommand, str, str]]:
    """Yield each command in a sentence's code spans, with the prose before it and after it."""
    follows_run, done = False, 0
    for span in islice(_CODE_SPAN.finditer(text), _MAX_SPANS):
        between, code = wording.normalize(f"x{text[done : span.start()]}")[1:], span["inside"].strip()
        # The verb reaches each of "run `a`, `b` and `c`".
        is_next = follows_run and re.fullmatch(r",? (?:(?:and|or|then|and then) )?", between) is not None
        follows_run, done = is_next or _RUN_VERB.search(between) is not None, span.end()
        is_first = span.start() == 0 and (lists_commands or not re.match(r" ?[-–—:]", text[done:]))
        is_entry = is_first or between.endswith((": ", "| ", "with ", "via "))
        is_command = (
            (follows_run and not _NOT_A_COMMAND.match(text, done))
            or (is_entry and is_tool_name(code))
            or (lists_commands and span.start() == 0 and " " in code)
            or (code in PACKAGE_MANAGERS and re.search(r"\b(?:use|not|never|or|of) $", between) is not None)
        )
        if commands := read_code_span(code, is_introduced=is_command):
            before, after = _to_prose(text[: span.start()]), _to_prose(f"x{text[done:]}")[1:]
            yield from ((command, before, after) for command in commands)
