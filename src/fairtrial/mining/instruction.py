"""Drafts a mined task's instruction from its commit's message, changelog and docs, and the names its tests need.

Whatever gives the fix away, names a person or points to an issue is left out.

Signatures are found in Python, Go, JavaScript, TypeScript, Rust and Java. Other languages give only names and strings.
"""

import posixpath
import re
from collections.abc import Iterator

from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck.edits import holds_inline_tests, list_fix_edits, list_test_edits
from fairtrial.leakcheck.fix_leaks import FixLeakDetector
from fairtrial.leakcheck.gaps import INTERFACE_HEADING, LONE_NOTES_HEADING, NOTES_HEADING
from fairtrial.leakcheck.instructions import InstructionChecker, check_mined_instruction
from fairtrial.leakcheck.required_names import RequiredName, find_required_names
from fairtrial.leakcheck.words import find_meaningful_words
from fairtrial.mining.message import CHORE_REQUEST, clean_message, filter_paragraphs
from fairtrial.mining.message_noise import count_explained_steps, remove_repeats
from fairtrial.mining.user_notes import list_changelog_entries, list_doc_paragraphs
from fairtrial.model.experiment import Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree

_MAX_DOC_SUMMARY_LENGTH = 700
_MAX_EXPLAINED_STEPS = 3  # in a longer squash, later commits undo what earlier ones describe


class NoInstructionError(Exception):
    """Raised when a commit's message says too little to make a task's instruction from."""


def draft_instruction(message: str, repo: Tree, solved: Tree, tests: Tree, blobs: BlobStore) -> str:
    """Return a task's instruction: what the commit message asks for, and then the names that the tests rely on.

    `tests` holds the changed test files, at their paths in the tree. Raise NoInstructionError if too little is said.
    """
    if re.match(r"(?i)\W*wip\b\W+\w", message):
        raise NoInstructionError("its message says that the work is unfinished")
    source = {path: entry for path, entry in solved.items() if path not in tests or holds_inline_tests(path)}
    fix, suite = list_fix_edits(repo, source, blobs), list_test_edits(repo, tests, blobs)
    leaks, required = FixLeakDetector(fix, suite), find_required_names(fix, suite, solved)
    entries = _clean_notes(list_changelog_entries(repo, source, blobs), leaks)
    if not entries and count_explained_steps(message) > _MAX_EXPLAINED_STEPS:
        raise NoInstructionError("its message tells the history of the work, and not what was wanted in the end")
    request = clean_message(message, leaks, has_notes=bool(entries))
    topic = " ".join([*request[:1], *entries, *(item.name for item in required)])
    docs = _clean_notes(list_doc_paragraphs(repo, source, topic, blobs), leaks)
    kept = remove_repeats([*request, *entries, *docs])
    words = find_meaningful_words(" ".join(kept))
    # One word is enough only if it is the thing to add, as in "Add subfactorial()".
    if len(words) < 2 and not any(item.name in words for item in required):
        raise NoInstructionError("its message does not say what was wanted, or only by giving the fix away")
    notes = "\n".join(f"- {text}" for text in kept if text not in request)
    parts = [text for text in kept if text in request]
    if notes:
        parts.append(f"{NOTES_HEADING if parts else LONE_NOTES_HEADING}\n\n{notes}")
    return "\n\n".join(filter(None, [*parts, describe_required_interface(required, leaks)])) + "\n"


def _clean_notes(paragraphs: list[str], leaks: FixLeakDetector) -> list[str]:
    """Return paragraphs of a changelog or of documentation, less their sentences that an instruction must not hold."""
    cleaned = (text for paragraph in paragraphs for text in filter_paragraphs(paragraph, leaks, is_doc=True))
    return [text.rstrip(":") for text in cleaned if not CHORE_REQUEST.match(text)]


def describe_required_interface(required: list[RequiredName], leaks: FixLeakDetector) -> str:
    """Return the Markdown list of new names and texts that the hidden tests rely on, or "" if there are none."""
    lines: list[str] = []
    named = [item for item in required if item.kind in ("name", "signature", "module")]
    for path in dict.fromkeys(item.path for item in named):
        here = [item for item in named if item.path == path]
        is_new = any(item.kind == "module" for item in here)
        if definitions := list(_describe_definitions(here, leaks)):
            lines += [f"- In the new file `{path}`:" if is_new else f"- In `{path}`:", *definitions]
        else:
            lines.append(f"- A new file, `{path}`.")
    stated = "\n".join(lines)
    options = {item.name for item in required if item.kind == "option"}
    for item in required:
        if item.kind == "error":
            lines.append(f"- `{item.name}`, as the kind of error that is raised.")
        elif item.kind == "option" and item.name not in stated:
            lines.append(f"- An option named `{item.name}`, in `{item.path}`.")
        elif item.kind == "text" and item.name not in {*options, *re.findall(r"\w+", stated)}:
            lines.append(f"- The exact text {_format_inline_code(_format_expected_text(item, leaks))}.")
    return "\n".join([INTERFACE_HEADING, "", *dict.fromkeys(lines)]) if lines else ""


def _describe_definitions(required: list[RequiredName], leaks: FixLeakDetector) -> Iterator[str]:
    seen = set()
    for item in required:
        if (definition := item.definition) is None or (definition.owner, definition.signature) in seen:
            continue
        seen.add((definition.owner, definition.signature))
        line = f"  - {_format_inline_code(definition.signature)}"
        if definition.owner and not definition.signature.startswith(("func (", "impl")):
            line += f", a member of `{definition.owner}`"
        module = posixpath.splitext(item.path)[0].removesuffix("/__init__").removesuffix("/index")
        if item.source and not module.endswith(item.source.replace(".", "/").removesuffix("/index")):
            line += f", which they import from `{item.source}`"
        yield f"{line}. {_summarise_docstring(definition.doc, leaks)}".rstrip()


def _summarise_docstring(doc: str, leaks: FixLeakDetector) -> str:
    """Return the opening prose of a docstring, without its examples, which would give the tests away."""
    doc = re.sub(r"(?ms)^@(?:example|group|see|since|category)\b.*?(?=^@|\Z)", "", doc)
    doc = re.sub(r"(?m)^@(\w+) (?:\{.*?\} )?", r"\n\1 ", re.sub(r":\w+:(?=`)", "", doc))
    doc = re.sub(r"(?m)^\[[^]]*\]: .*|^\.\. .*", "", doc)  # the targets of links, and directives
    summary = ""
    for paragraph in filter_paragraphs(doc, leaks, is_doc=True):
        if paragraph.startswith((" ", "\t", ">>>", "```")) or len(paragraph.split()) < 3:
            continue
        if summary and len(summary + paragraph) > _MAX_DOC_SUMMARY_LENGTH:
            break
        summary += f" {paragraph.removeprefix('- ').rstrip('.:')}."
    return summary.strip()


def _format_expected_text(item: RequiredName, leaks: FixLeakDetector) -> str:
    """Return a message that the tests expect, with `{...}` in place of any code that fills its blanks."""
    text = item.definition.signature if item.definition else item.name
    text = re.sub(r"\$?\{[^{}]*[^\w{}][^{}]*\}", lambda m: "{...!r}" if m[0].endswith("!r}") else "{...}", text)
    text = re.sub(r"\$?\{\w+\}", lambda m: "{...}" if leaks.find_internal_names(m[0].strip("$")) else m[0], text)
    return item.name if "\n" in text or len(text) > 300 else re.sub(r"\\(?=[\"'`])", "", text)


def _format_inline_code(text: str) -> str:
    return f"`` {text} ``" if "`" in text else f"`{text}`"


def review_instruction(task: Task, blobs: BlobStore) -> tuple[StoredFinding, ...]:
    """Return the warnings on a mined task's instruction, such as that it leaks the fix or is too short."""
    instruction, checker = blobs.read(task.instruction).decode(), InstructionChecker(task, blobs)
    return (*checker.find_warnings(instruction), *check_mined_instruction(task.name, instruction, checker))
