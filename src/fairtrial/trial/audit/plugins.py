"""Checks from Claude Code's own account of its start that an arm's plugins loaded, with their hooks and servers."""

from collections.abc import Iterator, Sequence

from fairtrial.agents.base import PluginReport
from fairtrial.core.values import Value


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
    # The agent does not say whose hook it was.
    for event, said in report.failed_hooks.items():
        if owners := [plugin.name for plugin in plugins if event in plugin.hook_events]:
            yield f"a {event} hook of the plugin {' or '.join(owners)}", f"could not run: {said}"
