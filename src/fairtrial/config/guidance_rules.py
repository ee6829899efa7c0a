"""Reads an AGENTS.md, a CLAUDE.md, a rule file or a SKILL.md into its rules, and the commands that they name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from fairtrial.config import guidance_wording as wording
from fairtrial.config.guidance_commands import GuidanceCommand, is_tool_name, read_code_block, read_code_span
from fairtrial.config.markdown import parse_blocks, split_lines
from fairtrial.core.text import shorten_to_line

MAX_CHARACTERS = 256_000  # of a file. The rest is not read
_MAX_SENTENCE_CHARACTERS = 2000
_MAX_TEXT_CHARACTERS = 400
_MAX_CONTEXT_CHARACTERS = 300
_CODE_SPAN = re.compile(r"(?<!`)(`{1,3})(?!`)(.{1,1000}?)(?<!`)\1(?!`)", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)(?<!\bvs)[.!?][*_\")]{0,3}\s+(?=[^a-z\s])|[。！]|\n(?=\*\*|[A-Z•✅❌])")
_MARKUP = re.compile(r"\*\*|<!--.{0,1000}?-->|</?[a-zA-Z_-]{1,40}>|!?\[([^\[\]]{1,200})\]\([^()\s]{0,500}\)", re.DOTALL)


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
    rules = (_to_rule(statement) for statement in _list_statements(text[:MAX_CHARACTERS].removeprefix("\ufeff")))
    return [rule for rule in rules if rule.is_order or rule.commands]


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
    start, lines = 0, 0
    for end in [
        *(found.end() for found in _SENTENCE_END.finditer(masked) if not _is_wrapped(masked, found)),
        len(masked),
    ]:
        written = paragraph[start:end]
        if sentence := " ".join(_strip_markup(written[:_MAX_SENTENCE_CHARACTERS]).split()):
            yield lines, sentence
        start, lines = end, lines + written.count("\n")


def _is_wrapped(paragraph: str, end: re.Match[str]) -> bool:
    """Return whether a line that seems to end a sentence was only wrapped: it is long, and ends in a word or a comma."""
    before = paragraph[max(0, end.start() - 60) : end.start()]
    return end[0] == "\n" and len(before) == 60 and "\n" not in before and re.search(r"[a-z,]$", before) is not None


def _strip_markup(text: str) -> str:
    """Return text less its bold marks, tags and the addresses of its links. Code stays as it is."""
    pieces, done = [], 0
    for span in _CODE_SPAN.finditer(text):
        pieces += [
            text[done : span.start()],
            span[0].replace("*", "\ue000").replace("<", "\ue001").replace("[", "\ue002"),
        ]
        done = span.end()
    stripped = _MARKUP.sub(lambda found: found[1] or "", "".join([*pieces, text[done:]]))
    return stripped.replace("\ue000", "*").replace("\ue001", "<").replace("\ue002", "[")


def _to_prose(text: str) -> str:
    """Return text as it is judged, with its code left out so that no word in it counts."""
    return wording.normalize(_CODE_SPAN.sub("``", text))


def _to_rule(statement: _Statement) -> GuidanceRule:
    text = statement.text[:_MAX_SENTENCE_CHARACTERS]
    prose, introduction, heading = map(_to_prose, (text, statement.introduction, statement.heading))

    def judge(command: GuidanceCommand, before: str, after: str) -> GuidanceCommand:
        use = wording.judge_use(command.text, before, after, introduction, heading)
        return replace(command, use=use, is_routine=wording.is_routine(command.text, heading))

    commands = [judge(*found) for found in _list_inline_commands(text)]
    in_block = [
        judge(command, f"{prose.rstrip('.: ')}: "[-_MAX_CONTEXT_CHARACTERS:], wording.normalize(comment))
        for command, comment in read_code_block(statement.code, statement.language)
    ]
    commands += in_block
    is_listed = statement.is_item and any(
        wording.introduces_bans(above) or wording.introduces_orders(above) for above in (introduction, heading)
    )
    is_order = any(command.use != "offered" for command in commands) or (
        not commands and not prose.endswith("?") and (wording.gives_order(prose) or is_listed)
    )
    if (
        statement.is_item
        and (
            ban := next(
                filter(
                    lambda above: wording.introduces_bans(_to_prose(above)), (statement.introduction, statement.heading)
                ),
                "",
            )
        )
        and not re.match("never|don't|do not|avoid|no ", prose)
    ):
        text = f"{ban.rstrip(':')}: {text}"
    text = " ".join([text, ", ".join(f"`{command.text}`" for command in in_block)])
    return GuidanceRule(
        shorten_to_line(text, _MAX_TEXT_CHARACTERS),
        statement.line,
        statement.heading,
        tuple(dict.fromkeys(commands)),
        is_order,
    )


def _list_inline_commands(text: str) -> Iterator[tuple[GuidanceCommand, str, str]]:
    """Yield each command in a sentence's code spans, with the prose before it and after it."""
    follows_run, done = False, 0
    for span in _CODE_SPAN.finditer(text):
        between, code = text[done : span.start()], span[2].strip()
        # The verb reaches each of "run `a`, `b` and `c`".
        is_next = follows_run and re.fullmatch(r",? (?:(?:and|or|then|and then) )?", between) is not None
        follows_run, done = is_next or wording.RUN_VERB.search(between) is not None, span.end()
        is_entry = is_tool_name(code) and (span.start() == 0 or between.endswith((": ", "| ", "with ", "via ")))
        if commands := read_code_span(code, follows_run=follows_run or is_entry):
            before, after = _to_prose(text[: span.start()]), _CODE_SPAN.sub("``", text[span.end() :]).lower()
            yield from ((command, before, after) for command in commands)
