"""Says in words what it means to pass a check."""

from collections.abc import Sequence

from fairtrial.core.text import join_names
from fairtrial.model.experiment import Check, CheckKind

# kind -> what passing means if the check is expected to be true, and if it is not
_STATEMENTS: dict[CheckKind, tuple[str, str]] = {
    "reply": ("The reply matches {}", "The reply does not match {}"),
    "added": ("An added line{where} matches {}", "No added line{where} matches {}"),
    "changed": ("A file that matches {} was changed", "No file that matches {} was changed"),
    "commit": ("There is a commit, and every message matches {}", "There is no commit, or a message does not match {}"),
    "ran": ("The agent ran {}", "The agent did not run {}"),
    "tool": ("The agent used the tool {}", "The agent did not use the tool {}"),
    "skill": ("The agent loaded the skill {}", "The agent did not load the skill {}"),
    "command": ("The command {} succeeds", "The command {} fails"),
}
_MAX_VARIANTS_SHOWN = 3
# A mined task's commands begin with this. Its starting tree passes them, so an arm that gives up would otherwise beat
# one that is untidy.
NEEDS_A_CHANGE = 'test -s "$FAIRTRIAL_CHANGED_FILE" || exit 1; '


def describe_check(check: Check) -> str:
    """Return a sentence on what a trial that passes the check did."""
    if check.kind == "judge":
        return str(check.value) if check.expect else f"It is not true that: {check.value}"
    if check.kind == "command" and check.expect and (command := str(check.value)).startswith(NEEDS_A_CHANGE):
        return f"A file was changed, and the command “{command.removeprefix(NEEDS_A_CHANGE)}” succeeds."
    if isinstance(check.value, str):
        value = f"“{check.value}”"
    else:
        value = "“{}”".format(("” or “" if check.kind == "changed" else " ").join(check.value))
    where = f" in {join_names(check.files)}" if check.files else ""
    if_true, if_false = _STATEMENTS[check.kind]
    return (if_true if check.expect else if_false).format(value, where=where) + "."


def describe_shared_check(checks: Sequence[Check]) -> str:
    """Return what passing means for the checks that several tasks have under one name, which may differ."""
    statements = list(dict.fromkeys(map(describe_check, checks)))
    if len(statements) == 1:
        return statements[0]
    left = len(statements) - _MAX_VARIANTS_SHOWN
    return f"By task: {' / '.join(statements[:_MAX_VARIANTS_SHOWN])}" + (f" / And {left} more." if left > 0 else "")
