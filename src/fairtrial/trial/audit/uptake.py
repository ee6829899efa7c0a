"""Was the treatment used?"""

from collections.abc import Sequence

from fairtrial.core.globs import matching_paths, name_matches
from fairtrial.transcripts.messages import ToolCall, collect_strings
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trial.audit.checklist import AuditChecklist
from fairtrial.trial.audit.tool_calls import (
    has_succeeded,
    is_tool_of_server,
    named_paths_and_urls,
    program_name,
    shell_commands,
    tool_names,
)

_FILE_READING_PROGRAMS = {"cat", "sed", "head", "tail", "less", "more", "nl", "bat", "awk"}
_BUILT_IN_TOOLS = {"web_search", "web_fetch", "read_file", "write_file", "list_directory", "search_file_content"}


def was_treatment_used(
    watch: AuditChecklist, transcript: Transcript | None, given: str, changed: Sequence[str]
) -> bool | None:
    files = [rule.file for rule in watch.uptake if rule.file]
    if matching_paths(files, changed):
        return True
    if len(files) == len(watch.uptake) and not watch.uptake_servers:
        return False if files else None
    if transcript is None:
        return None
    skills = {rule.skill for rule in watch.uptake if rule.skill}
    for skill in watch.skills:
        if skills.intersection(skill.names):
            skills.update(skill.names)
            # A slash command loads a skill with no call.
            if skill.body and all(phrase in given for phrase in skill.body):
                return True
    return any(_call_uses_treatment(watch, skills, call) for call in transcript.tool_calls if has_succeeded(call))


def _call_uses_treatment(watch: AuditChecklist, skills: set[str], call: ToolCall) -> bool:
    tools, ran = tool_names(call), shell_commands(call)
    globs = [rule.tool for rule in watch.uptake if rule.tool]
    names = [*tools, *(name for argv in ran for name in (program_name(argv), " ".join(argv)))]
    return (
        any(name_matches(globs, name) for name in names)
        or any(
            is_tool_of_server(server, tool) for server in watch.uptake_servers for tool in set(tools) - _BUILT_IN_TOOLS
        )
        or any(_call_loads_skill(skill, call, ran) for skill in skills)
    )


def _call_loads_skill(skill: str, call: ToolCall, ran: list[list[str]]) -> bool:
    tool = call.name.lower()
    if "skill" in tool:
        named = (text for key in ("skill", "name", "command") for text in collect_strings(call.arguments.get(key)))
        return any(skill in (text.lstrip("/"), text.rpartition(":")[2]) for text in named)
    paths = [word for argv in ran if program_name(argv) in _FILE_READING_PROGRAMS for word in argv[1:]]
    if "read" in tool or "view" in tool:
        paths += named_paths_and_urls(call)
    return any(f"/{path}".endswith(f"/{skill}/SKILL.md") for path in paths)
