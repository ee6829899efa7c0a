"""Judges an English sentence of an instruction file: whether it gives an order, and what it asks of a command."""

import re

from fairtrial.config.guidance_commands import CommandUse


def _any_of(words: str) -> str:
    """Return a pattern for any of the words, in which `_` stands for a space."""
    return r"\b(?:" + "|".join(words.split()).replace("_", " ") + r")\b"


_VERBS = _any_of(
    "add adhere aim annotate apply ask assert assume avoid be bump call check choose cite clean commit confirm consider "
    "consult cover create declare default_to define delete describe do document drop edit ensure escape execute explain "
    "export extend extract favou?r fix focus follow format give group handle implement import include inspect install "
    "invoke keep leave let limit link lint list load log look maintain make mark match mention minimi[sz]e mirror mock "
    "modify move name omit open pass pick pin place prefer prefix preserve prioriti[sz]e provide push put raise re-?run "
    "read rebuild record refactor refer regenerate register rely remember remove rename replace reply report reproduce "
    "resist respect respond return reuse review run say search send separate set show skip sort split start state stay "
    "stick stop store summari[sz]e tell test think throw treat try update use validate verify wait work wrap write"
)
# After one of the verbs above, these show that it was a noun: "Test files are in tests/".
_AFTER_A_NOUN = r"(?:s?\b(?: [\w`/.-]+){0,2}? (?:is|are|was|has|have|lives?|uses|runs|contains?|happens?)\b|:| of\b|-)"
_OPENING = r"(?:(?:please|then|also|first|next|finally|instead|just|only|so|and|but|now|\w{3,20}ly),? ){0,3}"
_IMPERATIVE = re.compile(
    rf"{_OPENING}(?:{_VERBS}(?:(?= (?:the|an?|that|what|it|all|any|every|sure|them|this)\b)|(?!{_AFTER_A_NOUN})(?= \S))"
    r"|(?:always|never|don't|no(?! (?:\S+ ){1,4}(?:is|are|exists?|yet)\b)) )"
)
_OBLIGATION = re.compile(
    _any_of(
        "must mustn't should shouldn't shall (?:is|are)_(?:required|mandatory|forbidden|prohibited|banned|preferred) "
        "not_allowed needs?_to_be you_(?:need|have)_to make_sure be_sure (?<!that_)(?<!we_)do_not(?!_(?:have|exist))"
    )
)
_CONDITION = re.compile(r"(?:if|when|whenever|before|after|for|in|on|once|unless|while|to|at|where|during|otherwise)\b")
_CLAUSE_BREAK = re.compile(r"[;:] | [—–-]+ |—|[.!] |→")
_NEGATION = re.compile(
    _any_of(
        "never don't not(?!_only) avoid mustn't shouldn't cannot can't instead_of rather_than no forbidden prohibited"
    )
)
_NOT_A_BAN = re.compile(_any_of("without until unless before forget skip fail(?:s|ed)? if when does is are has"))
_BANNED_AFTER = re.compile(r"\W*(?:is|are) (?:\w+ly )?(?:forbidden|prohibited|banned|not allowed|deprecated|broken)")
_EVERY_TIME = re.compile(
    r"\b(?:before|after|prior to|once|when|whenever|at the end of)\b[^.;]{0,40}?"
    r"\b(?:commit|push|finish|submit|done|complet|chang|edit|modif|prs?\b|pull request|hand|merg|task|writing|review)"
    r"|\b(?:always|must|mandatory|required|make sure|be sure|ensure|should (?:pass|be run|run|succeed))\b"
    r"|pre-?(?:commit|pr|push) check|definition of done|checklist|quality gate"
)
_OPTIONAL = re.compile(
    _any_of(
        "you_(?:can|may|could|might) can_be if_you_(?:want|need|like|wish|prefer) optional(?:ly)? e\\.g for_example "
        "such_as (?:if|as|when)_(?:needed|necessary|asked|requested) alternatively only_(?:if|when) asks? "
        "(?:single|specific|one|individual)_(?:test|file|package)s?"
    )
)
_SIDE_WORK = re.compile(
    _any_of(
        "set_?up setting_up install(?:ing|ation)? prerequisites? getting_started bootstrap releas(?:e|es|ing) "
        "publish(?:ing)? deploy(?:s|ing|ment)? docs documentation watch server serve benchmarks? bench profiling "
        "troubleshooting debugging migrations? docker examples?"
    )
)
_SIDE_COMMAND = re.compile(
    _any_of(
        "install ci sync add release publish deploy docs? serve start preview bench clean login clone up venv setup"
    )
    + r"|watch|(?<![-\w])dev\b(?! \w)|--(?:help|version|ui)\b"
)
_ROUTINE = re.compile(
    r"test|lint|format|fmt|check|type|build|verify|validate|clippy|\b(?:vet|tsc|mypy|pyright|ruff|black|isort|flake8"
    r"|jest|mocha|rspec|rubocop|prettier|biome|tox|nox|pre-commit|fix)\b"
)
RUN_VERB = re.compile(r"\b(?:run|re-?run|running|execute|invoke)(?: the command)?:? $", re.IGNORECASE)
_ASKS_TO_RUN = re.compile(rf"{_OPENING}(?:run|re-?run|execute|format|lint|check|verify|validate|test|type-?check)\b")


def normalize(text: str) -> str:
    """Return a sentence in lower case, with straight apostrophes and no signs before its first word."""
    return re.sub(r"^(?:\[[ x]\]|[^\w`])+", "", text.lower().replace("’", "'").replace("❌", "never "))


def gives_order(sentence: str) -> bool:
    """Return whether a normalized sentence tells its reader to do something, or not to."""
    return bool(_OBLIGATION.search(sentence)) or any(map(_IMPERATIVE.match, _list_clauses(sentence)))


def introduces_bans(sentence: str) -> bool:
    """Return whether a normalized heading or introduction makes each item below it a thing not to do."""
    ban = r"never|don'ts?|do not|avoid|forbidden|prohibited|not to do|must not|anti-?patterns?|bad|wrong"
    return bool(re.fullmatch(rf"(?:(?!dos?\b|do's|always)\w+ ){{0,3}}(?:{ban})(?: \w+){{0,3}}\W*", sentence))


def introduces_orders(sentence: str) -> bool:
    """Return whether a normalized heading or introduction makes each item below it a thing to do."""
    return bool(re.search(r"\b(?:rules|conventions|style|guidelines|standards|checklist|always|must)\b", sentence))


def is_routine(command: str, context: str) -> bool:
    """Return whether a command tests, lints, formats or builds. `context` is its heading and what is said of it."""
    return bool(_ROUTINE.search(command)) and not _SIDE_COMMAND.search(command) and not _is_side_work(context)


def judge_use(command: str, before: str, after: str, introduction: str, heading: str) -> CommandUse:
    """Return what is asked of a command, from the normalized text around it in its sentence and above it."""
    clause = _CLAUSE_BREAK.split(before.rstrip(": ") + " ")[-1]
    if _is_banned(clause, after) or introduces_bans(introduction):
        return "forbidden"
    sentence = f"{before}`` {after}"
    if introduces_bans(heading) and not (before and gives_order(sentence)):
        return "forbidden"
    if _OPTIONAL.search(f"{introduction} {sentence}") or _SIDE_COMMAND.search(command) or _is_side_work(heading):
        return "offered"
    if any(map(_EVERY_TIME.search, (sentence, introduction, heading))):
        return "required"
    is_told = _ASKS_TO_RUN.match(clause) and not re.search(r"\b(?:commands?|scripts|reference)\b", heading)
    return "required" if is_told and not before.rstrip().endswith(":") and _ROUTINE.search(command) else "offered"


def _is_side_work(text: str) -> bool:
    return bool(_SIDE_WORK.search(text)) and not re.search(r"\b(?:test|lint|check|commands)", text)


def _is_banned(clause: str, after: str) -> bool:
    negations = list(_NEGATION.finditer(clause))
    if not negations:
        return bool(_BANNED_AFTER.match(after))
    between = clause[negations[-1].end() :]
    # "Never commit without `make lint`" and "Don't use npm, use `pnpm test`" both ask for the command.
    is_condition = negations[-1][0] in ("not", "no") and _CONDITION.match(clause) and "," in between
    return not (
        is_condition or _NOT_A_BAN.search(between) or re.search(r", (?:but |just |always )?(?:use|run|prefer)", between)
    )


def _list_clauses(sentence: str) -> list[str]:
    """Return each place at which an order may begin: after a label, a semicolon or a condition."""
    clauses = _CLAUSE_BREAK.split(sentence)
    return clauses + [part for clause in clauses if _CONDITION.match(clause) for part in clause.split(", ")[1:]]
