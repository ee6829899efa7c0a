"""Cuts a Python or Go file into its top-level definitions, to see which of them a commit changed."""

import re

_DEFINITION_START = re.compile(r"^(?:@.*\n(?:[\s)\]].*\n)*)*(?:class|def|async def|func)\s+(\w+)", re.MULTILINE)


def split_top_level_definitions(text: str) -> dict[str, str]:
    starts = list(_DEFINITION_START.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    return {
        start[1]: _strip_trailing_comments(text[start.start() : end]) for start, end in zip(starts, ends, strict=False)
    }


def _strip_trailing_comments(block: str) -> str:
    """Less the comment that introduces the next one."""
    lines = block.splitlines()
    while lines and (not lines[-1].strip() or lines[-1].startswith(("#", "//"))):
        lines.pop()
    return "\n".join(lines)
