"""Judges an English sentence of an instruction file: whether it gives an order, and what it asks of a command.

Every text here is in the form that `normalize` gives, with two backticks in place of each span of code.
"""

import re
from typing import NamedTuple

from fairtrial.config.guidance_commands import CommandUse


def _any_of(words: str) -> str:
    """Return a pattern for any of the words, in which `_` stands for a space."""
    return r"\b(?:" + "|".join(words.split()).replace("_", " ") + r")\b"


_VERBS = _any_of("""
    add adhere aim annotate apply ask assert assume avoid be bump call check choose cite clean collapse commit confirm
    consider consult convert cover create declare default_to define delete describe disable do document drop edit ensure
    escape execute explain export extend extract favou?r fix focus follow format give group handle ignore implement
    import include inspect install invoke keep leave let limit link lint list load log look maintain make mark match
    mention minimi[sz]e mirror mock modify move name omit open pair pass pick pin place prefer prefix preserve
    prioriti[sz]e provide push put raise re-?run re-?start read rebuild record refactor refer regenerate register reject
    rely remember remove rename replace reply report reproduce resolve respect respond return reuse review run say
    search send separate set show skip sort split start state stay stick stop store summari[sz]e tell test think throw
    treat try note re-?read update use validate verify wait work wrap write
""")
# After one of the verbs above, these show that it was a noun, as in "Test files are in tests/" and "Test files: ...".
_AFTER_A_NOUN = r"(?: [\w`/.-]+){0,2}? (?:is|are|was|has|have|lives?|uses|runs|contains?|happens?)\b| of\b| \w+s$"
_OPENING = r"(?:(?:please|then|also|first|next|finally|instead|just|only|so|and|but|now|\w{3,20}ly),? ){0,3}"
_IMPERATIVE = re.compile(
    rf"{_OPENING}(?:(?:use|prefer|avoid|keep|always|never|don't) "
    rf"|{_VERBS}(?:(?= (?:the|an?|that|what|it|all|any|every|sure|them|this)\b)|(?!{_AFTER_A_NOUN})(?= \S)))"
)
_BAN_WITHOUT_A_VERB = re.compile(r"no (?!(?:\S+ ){1,4}(?:is|are|exists?|yet|needed|required)\b)")
_OBLIGATION = re.compile(
    _any_of("""
        must mustn't should shouldn't shall (?:is|are)_(?:required|mandatory|forbidden|prohibited|banned|preferred)
        not_allowed needs?_to_be you_(?:need|have)_to make_sure be_sure please remember_to belongs?_in
    """)
)
_CONDITION = re.compile(
    _any_of("if when whenever before after for in on once unless while to at where during otherwise")
)
_CLAUSE_BREAK = re.compile(r"[;:] | [—–-]+ |—|[.!] |→")
_OTHER_COMMANDS = r"(?:``(?:,| or| and|, or|, and| /)? ){0,9}$"
_BAN_BEFORE = re.compile(
    r"\b(?:never|don't|not|avoid|mustn't|shouldn't|instead of|rather than|no) (?:ever |directly |manually )?"
    rf"(?:(?:run|running|use|using|call|invoke|execute)(?: \w+){{0,3}}? )?(?:bare |plain |raw )?{_OTHER_COMMANDS}"
)
_BAN_AFTER = re.compile(
    r"\W*(?:(?:is|are) (?:\w+ly )?(?:forbidden|prohibited|banned|not allowed)|must (?:not|never) be (?:run|used))"
    r"|.{0,80}\b(?:don't|never) run(?: it| this)?(?: during|\W*$)"
)
# "Never run `make test` without a timeout" forbids only one way of running it.
_EXCEPTION = re.compile(r"[^;—]{0,40}?\b(?:without|until|before|alone|after|between|while|on|in parallel|twice)\b")
_LESSER_CHOICE = re.compile(rf"\bover {_OTHER_COMMANDS}")
_EVERY_TIME = re.compile(
    r"\b(?:before|after|prior to|at the end of) [^.;]{0,40}?"
    r"\b(?:commit|push|finish|submit|done|complet|chang|edit|modif|prs?\b|pull request|hand|merg|task|writing|review)"
    r"|\b(?:when|once)(?: you're| you are| you)? (?:done|finish)|\bwhile you work|\bfor (?:each|every) "
    r"|pre-?(?:commit|pr|push) check|definition of done|checklist|quality gate"
)
_INSISTENCE = re.compile(
    _any_of("always must mandatory make_sure be_sure ensure should_(?:pass|be_run|run|succeed) never_\\w+_without")
)
_OPTIONAL = re.compile(
    _any_of("""
        (?:you|we)_(?:can|may|could|might) can_be optional(?:ly)? e\\.g for_example such_as alternatively asks?
        (?:if|as|when)_(?:needed|necessary|asked|requested) only_(?:if|when) user_will
        (?:single|specific|one|individual)_(?:test|file|package)s?
    """)
)
# "If you change the schema" is no part of ordinary work, but "when you change any code" is.
_RARE_CONDITION = re.compile(
    r"\b(?:if|when|whenever|that touch(?:es)?|after (?:changing|editing|modifying|adding|updating))\b"
    r"(?! code|[^,;]{0,30}\b(?:done|finish|any|complete|ready"
    r"|(?:chang|edit|modif|writ|touch|mak|mad|the)\w* (?:code|changes)))"
    r"|\bafter (?!code|any|all|the|your|making|each|every)\w+ changes"
)
_RARE_PURPOSE = re.compile(
    r" to (?!check|verify|ensure|confirm|validate|lint|format|test|run|make sure|catch|fix|auto)"
)
_ASIDE = re.compile(
    _any_of("""
        set_?up setting_up install(?:ing|ation)? prerequisites? getting_started bootstrap releas(?:e|es|ing)
        publish(?:ing)? deploy(?:s|ing|ment)? docs documentation watch server serve benchmark(?:s|ing)? bench profiling
        troubleshooting debugging migrations? docker
    """)
)
_ASIDE_COMMAND = re.compile(
    r"(?<![\w/.-])(?:install|(?<=npm )ci|sync|add|release|publish|deploy|docs?|serve|start|preview|bench|login|clone|up"
    r"|venv|setup|push|pull|docker|sudo|brew|apt|dev)(?![\w/.])|watch|--(?:help|version|ui|list)\b|\bclean$"
)
_ROUTINE = re.compile(
    r"test|lint|format|fmt|check|type|build|verify|validate|clippy|\b(?:vet|tsc|mypy|pyright|ruff|black|isort|flake8"
    r"|gofumpt|goimports|jest|mocha|rspec|rubocop|prettier|biome|tox|nox|pre-commit|fix)\b"
)
_ASKS_TO_RUN = re.compile(rf"{_OPENING}(?:run|re-?run|execute)(?: the command| the following\b.*)? {_OTHER_COMMANDS}")
_ASKS_FOR_WORK = re.compile(
    rf"{_OPENING}(?:(?:run|re-?run)\b|(?:format|lint|check|verify|validate|test|type-?check)\b.*\b(?:with|using|via) )"
)


class Context(NamedTuple):
    """What is said around a command."""

    before: str  # in its sentence
    after: str  # in its sentence, or the comments on it in a block
    introduction: str  # of the list that it is in
    heading: str


def normalize(text: str) -> str:
    """Return text in lower case, with straight apostrophes, no emphasis and no signs before its first word."""
    text = re.sub(r"\*|\b_|_\b", "", text.lower().replace("’", "'").replace("❌", "never")).replace("do not", "don't")
    return re.sub(r"^(?:\[[ x]\]|\d+\.|[^\w`])+", "", text)


def gives_order(sentence: str) -> bool:
    """Return whether a sentence tells its reader to do something, or not to."""
    clauses = _CLAUSE_BREAK.split(sentence)
    if sentence.startswith("``") and len(clauses) > 1 and len(clauses[0]) < 12:  # "`x` - Run all tests" describes x
        return bool(_OBLIGATION.search(sentence) or re.search(r"\b(?:never|don't|always) ", sentence))
    clauses += [part for clause in clauses if _CONDITION.match(clause) for part in clause.split(", ")[1:]]
    is_ban = _BAN_WITHOUT_A_VERB.match(sentence) or re.search(r", (?:and |but |so )?(?:never|don't) ", sentence)
    return bool(is_ban or _OBLIGATION.search(sentence)) or any(map(_IMPERATIVE.match, clauses))


def is_description(sentence: str) -> bool:
    """Return whether a sentence says how things are, as "The project uses tabs" does."""
    return (
        re.search(r"(?:^|: )(?:the|this|it|there) (?:\S+ ){0,4}(?:is|are|has|uses|runs|contains)\b", sentence)
        is not None
    )


def introduces_bans(sentence: str) -> bool:
    """Return whether a heading or an introduction makes each item below it a thing not to do."""
    ban = r"never|don'ts?|avoid|forbidden|prohibited|not to do|must not|anti-?patterns?"
    ending = r"(?: (?:do|run|use|these|this|the|following|commands?|actions?|patterns?)){0,4}\W*"
    return bool(re.fullmatch(rf"(?:(?!dos?\b|always)\w+ ){{0,3}}(?:{ban}){ending}", sentence))


def introduces_orders(sentence: str) -> bool:
    """Return whether a heading or an introduction makes each item below it a thing to do."""
    return bool(re.search(r"\b(?:rules|conventions|style|naming|standards|checklist|always|must)\b", sentence))


def is_aside(command: str, heading: str) -> bool:
    """Return whether a command is for other work than a change to the code, such as set-up, a release or a server."""
    is_aside_section = _ASIDE.search(heading) and not re.search(r"\b(?:test|lint|check|commands)", heading)
    return bool(is_aside_section or _ASIDE_COMMAND.search(command))


def is_routine(command: str, heading: str) -> bool:
    """Return whether a command tests, lints, formats or builds, as an agent does in the course of its work."""
    is_generic = command.startswith(("git ", "gh ", "grep ", "rg ", "cat ", "ls ", "curl ", "rm "))
    return bool(_ROUTINE.search(command)) and not is_generic and not is_aside(command, heading)


def judge_use(command: str, context: Context) -> CommandUse:
    """Return whether the agent is told to run a command as part of ordinary work, is offered it, or is told not to."""
    before, after, introduction, heading = context
    clause, rest = _CLAUSE_BREAK.split(before.rstrip(": ") + " ")[-1], after.partition(";")[0]
    if _BAN_BEFORE.search(clause) or _BAN_AFTER.match(after):
        return "offered" if _EXCEPTION.match(after) else "forbidden"
    if not clause.strip() and (introduces_bans(introduction) or introduces_bans(heading)):
        return "forbidden"
    sentence = f"{before}``{rest}"
    if _OPTIONAL.search(f"{introduction} {sentence}") or _LESSER_CHOICE.search(clause) or is_aside(command, heading):
        return "offered"
    condition = _RARE_CONDITION.match if _EVERY_TIME.match(rest.strip()) else _RARE_CONDITION.search
    if condition(before) or _RARE_CONDITION.search(introduction) or _RARE_CONDITION.match(rest.strip()):
        return "offered"
    if before.count("(") > before.count(")"):
        return "offered"
    order = clause.rpartition(", ")[2] if _CONDITION.match(clause) else clause
    is_told = bool(_ASKS_TO_RUN.match(order) or (_ASKS_FOR_WORK.match(order) and _ROUTINE.search(command)))
    if command.startswith(("git ", "gh ")) and not (is_told or re.search(r"\b(?:run|use) $", clause)):
        return "offered"  # such a command is mostly named in passing
    # What stands above a command speaks for it only if its own sentence is an order, or says nothing else.
    above = f"{introduction}. {heading}" if is_told or not clause.strip() or before.endswith(": ") else ""
    nearby = re.sub(r"\([^()]*\)", "", f"{clause}``{rest}")
    if _EVERY_TIME.search(f"{before}``{rest}. {above}") or _INSISTENCE.search(f"{nearby}. {above}"):
        return "required"
    is_reference = before.rstrip().endswith((":", "|")) or before.startswith("to ")
    is_reference = is_reference or any(word in heading for word in ("commands", "scripts", "reference"))
    return "required" if is_told and not is_reference and not _RARE_PURPOSE.match(rest) else "offered"
