"""Did the model get this arm's treatment, and no other's?"""

from collections.abc import Callable, Collection, Iterator, Sequence

from fairtrial.agents.registry import AGENTS
from fairtrial.model.experiment import Phase
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trial.audit.checklist import AuditChecklist, ExpectedSkill
from fairtrial.trial.audit.guidance import ExpectedInstructions
from fairtrial.trial.audit.phrases import normalize_words, searchable_text, skill_path_phrase
from fairtrial.trial.audit.tool_calls import is_tool_of_server

INTERCHANGEABLE_FILES = ("AGENTS.md", "CLAUDE.md")


def find_undelivered(
    watch: AuditChecklist,
    phase: Phase,
    transcript: Transcript | None,
    given: str,
    results: Callable[[], str],
    mcp_failed: Sequence[str],
    altered: Collection[str] | None,
) -> Iterator[tuple[str, str]]:
    """Each treatment that provably did not arrive, and how it failed."""
    failed = [server for server in watch.servers if server in mcp_failed]
    yield from ((f"the MCP server {server}", "did not start") for server in failed)
    if transcript is None or not phase.agent:
        return
    # With only a title request answered, the agent never got as far as its task.
    if not transcript.tools and AGENTS[phase.agent].calls_tools:
        return
    unprompted = given
    for mention in watch.mentions:
        unprompted = unprompted.replace(mention, "")
    for skill in watch.skills:
        if skill.listed and (problem := _skill_problem(skill, given, unprompted)):
            yield f"the skill {skill.names[0]}", problem
    # An unknown agent may name tools in any way, and a search tool may hide them until they are wanted.
    if phase.agent != "acp" and not any(
        normalize_words(tool) in ("tool search", "toolsearch", "exec") for tool in transcript.tools
    ):
        for server in watch.servers:
            if server not in failed and not any(is_tool_of_server(server, tool) for tool in transcript.tools):
                yield f"the MCP server {server}", "offered the model no tools"
    files = [file for file in watch.instructions if phase.agent in file.agents]
    paths = {*INTERCHANGEABLE_FILES, *(file.path for file in files)}
    was_rewritten = watch.has_setup and (altered is None or not paths.isdisjoint(altered))
    if not was_rewritten and any(_unread_instructions(files, given)):
        yield from _unread_instructions(files, given + results())


def _unread_instructions(files: list[ExpectedInstructions], given: str) -> Iterator[tuple[str, str]]:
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


def find_foreign_loaded(watch: AuditChecklist, transcript: Transcript, given: str) -> Iterator[str]:
    """Yield the treatments of other arms that the agent put in its requests."""
    for other in watch.foreign:
        if any(all(phrase in given for phrase in sign) for sign in other.signs):
            yield other.name
    # Without the prefix, a server named "web" would own the built-in web_search.
    tools = [tool for tool in transcript.tools if tool.startswith("mcp_")]
    tools = [tool for tool in tools if not any(is_tool_of_server(own, tool) for own in watch.servers)]
    for server in watch.foreign_servers:
        if any(is_tool_of_server(server, tool) for tool in tools):
            yield f"the MCP server {server}"


def find_foreign_read(watch: AuditChecklist, results: Callable[[], str]) -> Iterator[str]:
    """Yield the treatments of other arms whose text came back from a tool."""
    for other in watch.foreign:
        if other.content and all(phrase in results() for phrase in other.content):
            yield other.name


def _skill_problem(skill: ExpectedSkill, given: str, unprompted: str) -> str | None:
    """A model chooses a skill by its description, so its name alone is not delivery."""
    if skill.is_empty:
        return "has an empty SKILL.md"
    if any(phrase and phrase in given for phrase in (skill.description, *skill.body)):
        return None
    if any(skill_path_phrase(name) in unprompted for name in skill.names):  # Codex gives the path, and no description
        return None
    if not any(searchable_text([name]) in unprompted for name in skill.names):
        return "was never offered to the model"
    return "was not offered with its description" if skill.description else None
