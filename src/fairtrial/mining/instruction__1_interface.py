"""The part of an instruction that names what the tests need."""

import posixpath
import re
from collections.abc import Iterator

from fairtrial.leakcheck.instructions import FixLeakDetector
from fairtrial.leakcheck.required_names__1_names import RequiredName
from fairtrial.mining.commit_message import filter_paragraphs

INTERFACE_HEADING = "The work is checked by tests that rely on the following."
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
