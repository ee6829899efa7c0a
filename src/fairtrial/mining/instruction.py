"""A first instruction for a commit: what its message wants, and what its tests need.

The part of an instruction that names what the tests need.
"""

import posixpath
import re
from collections.abc import Iterator

from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.edits import list_source_edits
from fairtrial.leakcheck.instructions import FixLeakDetector, InstructionChecker
from fairtrial.leakcheck.required_names import RequiredName, find_required_names
from fairtrial.leakcheck.wording import INTERFACE_HEADING, check_mined_instruction, find_meaningful_words
from fairtrial.mining.commit_message import extract_request, filter_paragraphs
from fairtrial.model.experiment import Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree


class NoInstructionError(Exception):
    """The commit does not say what was wanted."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def draft_instruction(message: str, repo: Tree, solved: Tree, tests: Tree, blobs: BlobStore) -> str:
    """`tests` holds the changed test files, at their paths in the tree."""
    fix = [edit for edit in list_source_edits(repo, solved, blobs) if edit.path not in tests]
    suite = list_source_edits(repo, tests, blobs)
    secrets, needed = FixLeakDetector(fix, suite), find_required_names(fix, suite, solved)
    paragraphs = extract_request(message, secrets)
    said = find_meaningful_words(" ".join(paragraphs))
    # One word is enough only if it is the thing to add, as in "Add subfactorial()".
    if len(said) < 2 and not any(need.name in said for need in needed):
        raise NoInstructionError("its message does not say what was wanted, or only by giving the fix away")
    text = "\n\n".join(filter(None, [*paragraphs, describe_required_interface(needed, secrets)]))
    return f"{text}\n"


_MAX_DOC_SUMMARY_LENGTH = 700


def describe_required_interface(needs: list[RequiredName], secrets: FixLeakDetector) -> str:
    """Empty if the tests need nothing new."""
    lines: list[str] = []
    named = [need for need in needs if need.kind in ("name", "signature", "module")]
    for path in dict.fromkeys(need.path for need in named):
        here = [need for need in named if need.path == path]
        is_new = any(need.kind == "module" for need in here)
        items = list(_describe_definitions(here, secrets))
        lines += [f"- In the new file `{path}`:" if is_new else f"- In `{path}`:", *items] if items else []
        lines += [] if items else [f"- A new file, `{path}`."]
    stated = "\n".join(lines)
    options = {need.name for need in needs if need.kind == "option"}
    for need in needs:
        if need.kind == "error":
            lines.append(f"- `{need.name}`, as the kind of error that is raised.")
        elif need.kind == "option" and need.name not in stated:
            lines.append(f"- An option named `{need.name}`, in `{need.path}`.")
        elif need.kind == "text" and need.name not in {*options, *re.findall(r"\w+", stated)}:
            lines.append(f"- The exact text {_format_inline_code(_format_expected_text(need, secrets))}.")
    return "\n".join([INTERFACE_HEADING, "", *dict.fromkeys(lines)]) if lines else ""


def _describe_definitions(needs: list[RequiredName], secrets: FixLeakDetector) -> Iterator[str]:
    seen = set()
    for need in needs:
        if (each := need.definition) is None or (each.owner, each.name) in seen:
            continue
        seen.add((each.owner, each.name))
        line = f"  - {_format_inline_code(each.signature)}"
        if each.owner and not each.signature.startswith("func ("):
            line += f", a member of `{each.owner}`"
        module = posixpath.splitext(need.path)[0].removesuffix("/__init__").removesuffix("/index")
        if need.source and not module.endswith(need.source.replace(".", "/").removesuffix("/index")):
            line += f", which they import from `{need.source}`"
        yield f"{line}. {_summarise_docstring(each.doc, secrets)}".rstrip()


def _summarise_docstring(doc: str, secrets: FixLeakDetector) -> str:
    """What its author says that it does, with no examples: they would be the tests."""
    doc = re.sub(r"(?ms)^@(?:example|group|see|since|category)\b.*?(?=^@|\Z)", "", doc)
    doc = re.sub(r"(?m)^@(\w+) (?:\{.*?\} )?", r"\n\1 ", re.sub(r":\w+:(?=`)", "", doc))
    summary = ""
    for paragraph in filter_paragraphs(doc, secrets, is_doc=True):
        if paragraph.startswith((" ", "\t", ">>>", "```")) or len(paragraph.split()) < 3:
            continue
        if summary and len(summary + paragraph) > _MAX_DOC_SUMMARY_LENGTH:
            break
        summary += f" {paragraph.removeprefix('- ').rstrip('.:')}."
    return summary.strip()


def _format_expected_text(need: RequiredName, secrets: FixLeakDetector) -> str:
    """A message with its blanks, but not with the code that fills them."""
    text = need.definition.signature if need.definition else need.name
    text = re.sub(r"\$?\{[^{}]*[^\w{}][^{}]*\}", "{...}", text)
    text = re.sub(
        r"\$?\{\w+\}", lambda blank: "{...}" if secrets.find_internal_names(blank[0].strip("$")) else blank[0], text
    )
    return need.name if "\n" in text or len(text) > 300 else re.sub(r"\\(?=[\"'`])", "", text)


def _format_inline_code(text: str) -> str:
    return f"`` {text} ``" if "`" in text else f"`{text}`"


def review_instruction(task: Task, blobs: BlobStore) -> tuple[StoredFinding, ...]:
    """Calibration's doubts about an instruction, and those that only suit a commit message."""
    instruction, fairness = blobs.read(task.instruction).decode(), InstructionChecker(task, blobs)
    return (*fairness.find_warnings(instruction), *check_mined_instruction(task.name, instruction, fairness))
