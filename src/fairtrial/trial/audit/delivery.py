"""Checks from a phase's requests that the model got its own arm's treatment and no other, and whether it used it.

An instruction file is checked even if the agent is not known to load a file of that name. A skill that the agent failed
to load is undelivered. So is a missing .md or .txt file that the arm's `files` import, and a server that offers only
resources or prompts. A server that is reported as failing to start is always flagged. Claude Code waits 30 seconds for
one, or the milliseconds in MCP_TIMEOUT.

Delivery is unknown, and raises no flag, for:
- a `command`, or a phase that ended before its first main request;
- an instruction file that the agent is not expected to load, if a prompt or a loaded file names it, or if the treatment
  has another version that the agent does load;
- an instruction file in a subfolder, a rule with `paths`, or a cut in the middle of a file;
- an import from outside the tree, on an indented line, or with a suffix other than .md or .txt;
- instruction files, once `setup` or a phase has changed one;
- a skill with `disable-model-invocation: true` or `paths`, or one in the tree of an arm with several agents;
- MCP tools under `acp`, or behind a tool search or Codex's code mode.

Contamination fails the rehearsal, unless the model read the text with a tool or the arm has a method, which may rightly
include that skill. If the tree holds the old version of a skill, the remedy is to take it out with `remove` and give it
to the control with `skills`.

An arm with no `uptake` rule is measured by the other arms' rules, and its uptake is unknown if there are none. With no
rule, a plugin was used if the agent loaded one of its skills or commands, started one of its agents or called one of
its servers. A skill whose text a hook puts in the prompt counts as loaded. A hook itself runs whatever the model does,
so a plugin with only hooks has no uptake.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

from fairtrial.agents.registry import AGENTS
from fairtrial.core.globs import matching_paths, name_matches
from fairtrial.core.shell import program_name
from fairtrial.core.text import shorten_to_line
from fairtrial.model.experiment import Phase
from fairtrial.transcripts.messages import ToolCall, collect_strings
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trial.audit import tool_calls
from fairtrial.trial.audit.checklist import AuditChecklist, ExpectedSkill
from fairtrial.trial.audit.guidance import ExpectedInstructions, normalize_words, searchable_text, skill_path_phrase
from fairtrial.trial.audit.plugins import SKILL_LIST_REMEDY
from fairtrial.trial.audit.sections import find_leaked_sections, find_missing_sections
from fairtrial.trial.audit.tool_calls import is_tool_of_server

INTERCHANGEABLE_FILES = ("AGENTS.md", "CLAUDE.md")
_STILL_CONNECTING, _NOTICE_CHARACTERS = "mcp servers are still connecting", 500
_FILE_READING_PROGRAMS = {"cat", "sed", "head", "tail", "less", "more", "nl", "bat", "awk"}
_BUILT_IN_TOOLS = {"web_search", "web_fetch", "read_file", "write_file", "list_directory", "search_file_content"}


def find_undelivered(
    checklist: AuditChecklist,
    phase: Phase,
    transcript: Transcript | None,
    given: str,
    results: Callable[[], str],
    mcp_failed: Sequence[str],
    altered: Collection[str] | None,
) -> Iterator[tuple[str, str]]:
    """Yield each treatment that provably did not reach the model, with how it failed."""
    failed = [server for server in checklist.servers if server in mcp_failed]
    yield from ((f"the MCP server {server}", "did not start") for server in failed)
    if transcript is None or not phase.agent:
        return
    # With only a title request answered, the agent never got as far as its task.
    if not transcript.tools and AGENTS[phase.agent].calls_tools:
        return
    unprompted = given
    for mention in checklist.mentions:
        unprompted = unprompted.replace(mention, "")
    for skill in checklist.skills:
        if skill.listed and (problem := _skill_problem(skill, given, unprompted)):
            yield f"the skill {skill.names[0]}", problem
    yield from _find_failed_loads(checklist, transcript, given)
    for subagent in checklist.subagents:
        if problem := _skill_problem(subagent, given, unprompted):
            yield f"the agent {subagent.names[0]}", problem
    started = [server for server in checklist.servers if server not in failed]
    yield from _find_servers_without_tools(started, phase.agent, transcript, given, results)
    files = [file for file in checklist.instructions if phase.agent in file.agents]
    for file in (file for file in files if file.imported_by):
        yield file.path, f"never reached the model: {file.imported_by} imports it, and the tree has no such file"
    files = [file for file in files if not file.imported_by]
    paths = {*INTERCHANGEABLE_FILES, *(file.path for file in files), *checklist.sections.paths}
    was_rewritten = checklist.has_setup and (altered is None or not paths.isdisjoint(altered))
    if not was_rewritten and any(_unread_instructions(files, given)):
        yield from _unread_instructions(files, given + results())
    if _must_sections_arrive(checklist, phase.agent, transcript, given, was_rewritten):
        yield from find_missing_sections(checklist.sections.included, given, results)


def _find_servers_without_tools(
    servers: Sequence[str], agent: str, transcript: Transcript, given: str, results: Callable[[], str]
) -> Iterator[tuple[str, str]]:
    # An unknown agent may name tools in any way, and a search tool may hide them until they are wanted.
    has_search = any(normalize_words(tool) in ("tool search", "toolsearch", "exec") for tool in transcript.tools)
    for server in servers:
        if agent != "acp" and not has_search:
            if not any(is_tool_of_server(server, tool) for tool in transcript.tools):
                yield f"the MCP server {server}", "offered the model no tools"
        elif has_search and _has_never_connected(server, given, results):
            yield f"the MCP server {server}", "did not start in time (MCP_TIMEOUT in the arm's env sets the wait)"


def _has_never_connected(server: str, given: str, results: Callable[[], str]) -> bool:
    """Return whether Claude Code told the model to wait for a server, and never went on to name one of its tools."""
    # It reports a server that timed out as pending, and not as failed.
    notice = given.partition(_STILL_CONNECTING)[2][:_NOTICE_CHARACTERS]
    if searchable_text([server]) not in notice:
        return False
    tool_prefix = searchable_text([f"mcp__{server}"])
    return tool_prefix not in given and tool_prefix not in results()


def _must_sections_arrive(
    checklist: AuditChecklist, agent: str, transcript: Transcript, given: str, was_rewritten: bool
) -> bool:
    """Return whether a phase's requests must hold the trial's sections. A skill's arrive only once it is loaded."""
    expected = checklist.sections
    if expected.skill is None:
        return not was_rewritten and agent not in expected.on_request
    if expected.skill not in _find_loaded_skills(checklist, transcript, given):
        return False
    # A model may choose to read only the top of the file. That is worth a flag on a trial, and must not stop a run.
    return not (expected.is_whole and any(map(_skill_files_read_by, transcript.tool_calls)))


def _find_failed_loads(checklist: AuditChecklist, transcript: Transcript, given: str) -> Iterator[tuple[str, str]]:
    """Yield each skill that the model asked for and never got, which would otherwise look like its own choice."""
    for call in transcript.tool_calls:
        if call.result is None or tool_calls.has_succeeded(call) or not tool_calls.was_run(call):
            continue
        for skill in checklist.skills:
            is_asked_for = skill.listed and not set(skill.names).isdisjoint(_skills_called_by(call))
            if is_asked_for and skill.names[0] not in _find_loaded_skills(checklist, transcript, given):
                said = shorten_to_line(call.result.text, 200)
                yield f"the skill {skill.names[0]}", f"was asked for, and the agent could not load it ({said})"


def _unread_instructions(files: list[ExpectedInstructions], given: str) -> Iterator[tuple[str, str]]:
    """Yield each instruction file that the requests lack or hold only in part, with which it was."""
    # A treatment may come under both names, of which some agents load only one.
    either = any(file.path in INTERCHANGEABLE_FILES and file.start in given for file in files)
    some = any(file.start in given for file in files)
    for file in files:
        if file.end in given:
            continue
        if file.start in given:
            if not any(other.start == file.start and other.end in given for other in files):
                yield file.path, "was cut off before its end"
        elif not ((either and file.path in INTERCHANGEABLE_FILES) or (some and file.unexpected)):
            reason = f", since the agent loads {file.hidden_by} in its place" if file.hidden_by else ""
            yield file.path, f"never reached the model{reason}"


def find_foreign_loaded(checklist: AuditChecklist, transcript: Transcript, given: str) -> Iterator[str]:
    """Yield the treatments of other arms that the agent put in its requests."""
    for other in checklist.foreign:
        if any(all(phrase in given for phrase in sign) for sign in other.signs):
            yield other.name
    yield from find_leaked_sections(checklist.sections, lambda: given)
    # Without the prefix, a server named "web" would own the built-in web_search.
    tools = [tool for tool in transcript.tools if tool.startswith("mcp_")]
    tools = [tool for tool in tools if not any(is_tool_of_server(own, tool) for own in checklist.servers)]
    for server in checklist.foreign_servers:
        if any(is_tool_of_server(server, tool) for tool in tools):
            yield f"the MCP server {server}"


def find_foreign_read(checklist: AuditChecklist, results: Callable[[], str]) -> Iterator[str]:
    """Yield the treatments of other arms whose text came back from a tool."""
    for other in checklist.foreign:
        if other.content and all(phrase in results() for phrase in other.content):
            yield other.name
    yield from find_leaked_sections(checklist.sections, results)


def _skill_problem(skill: ExpectedSkill, given: str, unprompted: str) -> str | None:
    """Return how a skill failed to be offered, or None. A model chooses by description, so a name is not enough."""
    if skill.is_empty:
        return "has an empty SKILL.md"
    if any(phrase and phrase in given for phrase in (skill.description, *skill.body)):
        return None
    if any(skill_path_phrase(name) in unprompted for name in skill.names):  # Codex gives the path, and no description
        return None
    if not any(searchable_text([name]) in unprompted for name in skill.names):
        return "was never offered to the model"
    if not (skill.description and skill.needs_description):
        return None
    remedy = f". If the list of skills is too long, {SKILL_LIST_REMEDY}" if skill.short_names else ""
    return f"was not offered with its description{remedy}"


def was_treatment_used(
    checklist: AuditChecklist, transcript: Transcript | None, given: str, changed: Sequence[str]
) -> bool | None:
    """Return whether the agent used the arm's skill, tool or file, or None if that cannot be known."""
    files = [rule.file for rule in checklist.uptake if rule.file]
    if matching_paths(files, changed):
        return True
    if len(files) == len(checklist.uptake) and not (checklist.uptake_servers or checklist.uptake_plugins):
        return False if files else None
    if transcript is None:
        return None
    skills = {rule.skill for rule in checklist.uptake if rule.skill}
    if skills and skills & _find_loaded_skills(checklist, transcript, given):
        return True
    succeeded = filter(tool_calls.has_succeeded, transcript.tool_calls)
    return any(_call_uses_treatment(checklist, call) for call in succeeded)


def _call_uses_treatment(checklist: AuditChecklist, call: ToolCall) -> bool:
    tools, ran = tool_calls.tool_names(call), tool_calls.shell_commands(call)
    added_tools = set(tools) - _BUILT_IN_TOOLS
    started = collect_strings([call.arguments.get(key) for key in ("subagent_type", "skill", "name")])
    globs = [rule.tool for rule in checklist.uptake if rule.tool]
    names = [*tools, *(name for argv in ran for name in (program_name(argv), " ".join(argv)))]
    return (
        any(name_matches(globs, name) for name in names)
        or any(is_tool_of_server(server, tool) for server in checklist.uptake_servers for tool in added_tools)
        or any(name.startswith(f"{plugin}:") for name in started for plugin in checklist.uptake_plugins)
    )


def list_loaded_skills(checklist: AuditChecklist, transcript: Transcript) -> list[str]:
    """List every name of each skill that the agent loaded, by the same rules as uptake."""
    given = searchable_text(transcript.prompt_lines) if checklist.skills else ""
    return sorted(_find_loaded_skills(checklist, transcript, given))


def _find_loaded_skills(checklist: AuditChecklist, transcript: Transcript, given: str) -> set[str]:
    succeeded = list(filter(tool_calls.has_succeeded, transcript.tool_calls))
    called = {name for call in succeeded for name in _skills_called_by(call)}
    read = {path for call in succeeded for path in _skill_files_read_by(call)}
    folders = {path.split("/")[-2] for path in read}
    loaded = called | {name.rpartition(":")[2] for name in called} | folders
    # What is a plugin's skill by its full name is not also another skill of the same short name.
    in_plugins = {name for skill in checklist.skills if skill.short_names for name in skill.names}
    asked_for = called | folders | {name.rpartition(":")[2] for name in called - in_plugins}
    for skill in checklist.skills:
        was_read = bool(skill.path) and any(path.endswith(skill.path) for path in read)
        if was_read or asked_for.intersection(skill.names) or _is_in_prompt(skill, given):
            loaded.update(skill.names, skill.short_names)
    return loaded


def _is_in_prompt(skill: ExpectedSkill, given: str) -> bool:
    """Return whether a skill was loaded with no call, as a slash command or a hook can load it."""
    typed = (searchable_text([f"<command-name>/{name}</command-name>"]) for name in skill.names)
    return any(tag in given for tag in typed) or bool(skill.body and all(phrase in given for phrase in skill.body))


def _skills_called_by(call: ToolCall) -> list[str]:
    if "skill" not in call.name.lower():
        return []
    named = collect_strings([call.arguments.get(key) for key in ("skill", "name", "command")])
    return [text.lstrip("/") for text in named]


def _skill_files_read_by(call: ToolCall) -> list[str]:
    tool, ran = call.name.lower(), tool_calls.shell_commands(call)
    if "skill" in tool:
        return []
    paths = [word for argv in ran if program_name(argv) in _FILE_READING_PROGRAMS for word in argv[1:]]
    if "read" in tool or "view" in tool:
        paths += tool_calls.named_paths_and_urls(call)
    return [path for path in paths if path.endswith("/SKILL.md")]
