import re
from collections.abc import Iterator

from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.instructions import InstructionChecker

_MIN_INSTRUCTION_WORDS = 5
_FIX_LINES_PER_WORD = 2
_FILLER_WORD = re.compile(
    r"(?i)wip|fix(?:e[sd]|up)?|bugs?|updated?s?|changes?|tests?|more|some|minor|small|misc|stuff|things?|work|progress"
    r"|clean|up|cleanup|lint|typos?|oops|again|review|comments?|feedback|address(?:ed)?|code|add(?:ed)?|issues?|tmp"
    r"|refactor|tweaks?|improve(?:ments?)?|an?|the|and|in|to|for|of|it|this|that|few|try|pr|ci|commit|initial|from"
    r"|two|with|as|well|also|sync|simplify|linting|changelog|authors|readme|docs"
)
INTERFACE_HEADING = "The work is checked by tests that rely on the following."
IMPLEMENTATION_WORDING = re.compile(
    r"(?i)^(?:(?:this (?:commit|change|patch|pr)|the fix|we|i|so|now|instead|just|simply|also|then),? )*"
    r"(?!(?-i:[A-Z]{4})|used to\b)"  # a keyword, or the old behaviour
    r"(?:use|replace|copy|copie|extract|move|guard|wrap|strip|call|switch|swap|refactor|restructure|rewrite|inline"
    r"|cache|store|introduce|initiali[sz]e|materiali[sz]e|cast|hoist|reorder|clone)[sd]?\b(?![(.])"
    r"|^to (?:fix|address|solve|avoid) (?:this|it|that)\b"
    r"|^(?:when|if) [^,]*, (?:we )?(?:materiali[sz]e|copy|cache|cast|clone)\b"
    r"|^internally\b|\bimplemented (?:by|with|using)"
    r"|^(?:fix(?:ed)?|solved?)(?: this| it)? by\b|^the (?:fix|solution) is\b|^(?:fix|solution):"
)


def check_mined_instruction(task: str, instruction: str, checker: InstructionChecker) -> Iterator[StoredFinding]:
    """Warn if an instruction made from a commit message says how to do the task, or is too short."""
    subject = re.sub(r"^(?:Fix|In) [^:]*: ", "", instruction.partition("\n")[0])
    if IMPLEMENTATION_WORDING.search(subject) and not checker.find_leak(instruction):
        message = f"{task}: the instruction opens with how to do it. In instruction.md, say what is wanted."
        yield StoredFinding(code="instruction-leaks", message=message)
    lines = min((sum(len(set(edit.added_bare_code.split("\n"))) for edit in fix) for fix in checker.fixes), default=0)
    if _count_descriptive_words(instruction) < min(max(_MIN_INSTRUCTION_WORDS, lines / _FIX_LINES_PER_WORD), 20):
        message = (
            f"{task}: the instruction may be too short to say what the tests expect. "
            "Add to instruction.md, or have a model do so with: fairtrial mine --redraft MODEL"
        )
        yield StoredFinding(code="terse-instruction", message=message)


def _count_descriptive_words(instruction: str) -> int:
    """Count an instruction's meaningful words, leaving out signatures, which only say what to call a thing."""
    wanted, _, needed = instruction.partition(INTERFACE_HEADING)
    described = [line.partition("`. ")[2] for line in needed.split("\n")]
    return len(find_meaningful_words(" ".join([wanted, *described])))


def find_meaningful_words(text: str) -> list[str]:
    """Return the words of a text, less numbers and the filler of commit messages, such as "fix" and "the"."""
    return [word for word in re.findall(r"\w+", text) if not (_FILLER_WORD.fullmatch(word) or word.isdigit())]
