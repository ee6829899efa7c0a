"""Forecasts which parts of a plugin the model will not see, and checks from Claude Code's output that it loaded.

A part of a plugin has failed in these cases:
- Claude Code did not load the plugin, or a `--plugin-dir` in `args`, or reports an error in it.
- No request names a skill or a command, unless only a person can invoke it.
- No request holds an agent's description.
- An MCP server failed to start, needs a login, or was never started.
- A hook exited 126 or 127, or is a SessionStart hook that failed with a message.

A hook that fails in any other way may be objecting to an action, so it raises nothing. Claude Code does not say whose
hook ran, so an event is not checked if the task's own .claude/settings.json also has hooks on it. Language servers,
output styles and workflows are checked only by Claude Code's own errors.
"""

import posixpath
from collections.abc import Iterator, Sequence

from fairtrial.agents.base import PluginReport
from fairtrial.config.plugins import PluginContents, load_plugin_contents
from fairtrial.config.skills import find_skill_folders
from fairtrial.core.front_matter import front_matter_value, split_front_matter
from fairtrial.core.text import join_names
from fairtrial.core.values import StoredFinding, Value
from fairtrial.model.experiment import Arm
from fairtrial.trees.blobs import BlobStore

_SKILL_LIST_VARIABLE = "SLASH_COMMAND_TOOL_CHAR_BUDGET"
SKILL_LIST_REMEDY = f'set env.{_SKILL_LIST_VARIABLE} = "100000" under [defaults]'
# What Claude Code's own skills leave of its list, at the tested version and with a context of 200,000 tokens.
_SKILL_LIST_CHARACTERS = 1800


class ExpectedPlugin(Value):
    """A plugin that the agent must load."""

    name: str
    servers: tuple[str, ...] = ()
    hook_events: tuple[str, ...] = ()  # less those on which the task's tree has hooks too


def find_plugin_problems(plugins: Sequence[ExpectedPlugin], report: PluginReport) -> Iterator[tuple[str, str]]:
    """Yield each plugin, or part of one, that the agent says it could not load or run, with how it failed."""
    for plugin in plugins:
        reason = f": {report.errors[plugin.name]}" if plugin.name in report.errors else ""
        if plugin.name not in report.loaded:
            yield f"the plugin {plugin.name}", f"did not load{reason}"
            continue
        if reason:
            yield f"the plugin {plugin.name}", f"loaded only in part{reason}"
        for server in plugin.servers:
            if server not in report.servers:
                yield f"the MCP server {server}", "was never started, as when it needs a `userConfig` value"
    for name in sorted(report.errors.keys() - {*report.loaded, *(plugin.name for plugin in plugins)}):
        remedy = "If `args` names it with --plugin-dir, give it with `plugins` instead"
        yield f"the plugin {name}", f"did not load: {report.errors[name]}. {remedy}"
    # The agent does not say whose hook it was.
    for event, said in report.failed_hooks.items():
        if owners := [plugin.name for plugin in plugins if event in plugin.hook_events]:
            yield f"a {event} hook of the plugin {' or '.join(owners)}", f"could not run: {said}"


def plugin_warnings(arm: Arm, blobs: BlobStore) -> Iterator[StoredFinding]:
    """Warn of the skills in an arm's plugins that the model will not be offered, or only by name."""
    plugins = [load_plugin_contents(plugin, blobs) for plugin in arm.plugins]
    for plugin in plugins:
        if unseen := _find_skills_too_deep(plugin):
            yield StoredFinding(
                code="broken-skill",
                message=f"Claude Code does not look for skills as deep as {join_names(unseen, 3)} in the plugin "
                f'{plugin.name}. List those folders under "skills" in its plugin.json.',
            )
    length = sum(map(_count_listed_characters, plugins))
    if length > _SKILL_LIST_CHARACTERS and _SKILL_LIST_VARIABLE not in arm.env:
        yield StoredFinding(
            code="long-skill-list",
            message=f"The plugins of {arm.name} describe their skills in {length:,} characters. Claude Code may show "
            f"the model some of them by name only, as it would for their users. To show all, {SKILL_LIST_REMEDY}.",
        )


def _find_skills_too_deep(plugin: PluginContents) -> list[str]:
    if "skills" in plugin.manifest:  # its author has chosen among them
        return []
    offered = {posixpath.dirname(skill.path) for skill in plugin.skills}
    held = find_skill_folders({path: entry for path, entry in plugin.files.items() if path.startswith("skills/")})
    return [folder for folder in held if folder not in offered]


def _count_listed_characters(plugin: PluginContents) -> int:
    count = 0
    for skill in plugin.skills:
        front = split_front_matter(skill.text)[0]
        if front_matter_value(front, "disable-model-invocation").lower() != "true":
            count += len(f"- {plugin.name}:{skill.names[0]}: {front_matter_value(front, 'description')}")
    return count
