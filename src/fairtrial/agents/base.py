"""The interface of an agent. An agent's file subclasses `Agent`, and ends with `AGENT = TheSubclass()`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fairtrial.agents.installed import AgentPackage
from fairtrial.core.faults import Fault
from fairtrial.core.globs import matching_paths
from fairtrial.core.usage import RecordedRequest


@dataclass(frozen=True)
class ProviderDefaults:
    """An agent's default API address, and the environment variables that usually hold its credentials."""

    base_url: str
    key_env: tuple[str, ...]  # the usual variables for an API key
    token_env: tuple[str, ...] = ()  # and for a subscription's token
    base_url_env: tuple[str, ...] = ()  # and for another address
    bearer_env: tuple[str, ...] = ()  # and for that address's token, which is sent as `Authorization: Bearer`


@dataclass(frozen=True)
class AgentLogin:
    """The token, address and headers with which to use a subscription in place of an API key."""

    token: Callable[[], str] = field(repr=False)  # asked again after a refusal, since tokens expire
    base_url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    expires: Callable[[], float | None] = lambda: None  # the Unix time at which `token` does, if that is known


@dataclass(frozen=True)
class AgentCall:
    """The inputs for one start of an agent. Paths are as the agent sees them. The prompt is also on its stdin."""

    program: str  # the installed command
    model: str | None
    args: tuple[str, ...]
    prompt_file: str
    home: str
    out: str  # a writable folder outside the tree
    base_url: str | None  # the gateway, with no path. None if the agent is to call its provider directly
    key: str  # a placeholder
    subscription: bool = False
    mcp: Mapping[str, Any] = field(default_factory=dict)  # the mcpServers table of an .mcp.json
    plugins: tuple[str, ...] = ()  # the folder of each Claude Code plugin
    reply: str | None = None  # the arm's fixed answer to a question
    continuing: bool = False  # the prompt is that answer, so the last conversation must go on


@dataclass(frozen=True)
class AgentCommand:
    """The command line, environment variables and configuration files that start an agent."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    home_files: Mapping[str, str] = field(default_factory=dict)  # written under its home before it starts
    script: Path | None = None  # one of our *_program.py files: argv is then its arguments
    files_to_merge: tuple[str, ...] = ()  # the JSON home_files that add to one which the arm's set-up wrote


@dataclass(frozen=True)
class PluginReport:
    """What an agent's output says of the plugins that it was given."""

    loaded: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()  # every MCP server that it tried to start
    errors: Mapping[str, str] = field(default_factory=dict)  # a plugin -> why it, or a part of it, did not load
    failed_hooks: Mapping[str, str] = field(default_factory=dict)  # an event -> what a hook that could not run said


@dataclass(frozen=True)
class SelfReport:
    """What an agent's output says of its own run. With a gateway, its `fault` and `requests` are not believed."""

    failed: bool = False  # it gave up, whatever its exit code
    mcp_failed: tuple[str, ...] = ()  # servers that did not start
    fault: Fault | None = None
    requests: tuple[RecordedRequest, ...] | None = None  # with source="agent"; None if it does not report tokens
    final_message: str = ""
    is_running_total: bool = False  # `requests` also covers the earlier starts of this conversation
    plugins: PluginReport | None = None  # None if it does not say


class Agent(ABC):
    """The base class of a coding agent: what it supports, how to start it, and how to parse its output."""

    name: str
    package: AgentPackage | None = None
    provider: ProviderDefaults | None = None
    needs_model: bool = False
    skills_folder: str | None = None  # under its home; None if it cannot use skills
    # Gitignore-style globs of the files in a tree that it loads at its start. The first is its usual name for one.
    instruction_files: tuple[str, ...] = ()
    instruction_overrides: Mapping[str, tuple[str, ...]] = {}  # one of those globs -> the files that replace it
    import_depth: int = 0  # how many `@path` imports deep it follows those files
    calls_tools: bool = True  # False if even its main requests offer the model none
    shows_skill_descriptions: bool = True  # False if its model must choose a skill by the name alone
    scratch_globs: tuple[str, ...] = ()  # globs of its own files in the tree, which are not work
    supports_mcp: bool = False
    supports_plugins: bool = False  # Claude Code's
    # "restart": we start it again with AgentCall.continuing. "itself": it handles AgentCall.reply within one start.
    reply_mode: Literal["restart", "itself"] | None = None

    def get_package(self, args: Sequence[str]) -> AgentPackage | None:
        """Return the package to install for this agent, or None if it needs no installation."""
        return self.package

    def get_default_provider(self, model: str | None, args: Sequence[str]) -> ProviderDefaults | None:
        """Return the provider to use when a seat names none, or None if the arm must give `base_url`."""
        return self.provider

    def find_subscription_login(self, token: str | None, environ: Mapping[str, str]) -> AgentLogin | None:
        """Return a subscription login from a seat's `token`, or else from the operator's saved login, or None."""
        return None

    def get_underlying_agent(self, args: Sequence[str]) -> "Agent":
        """Return the agent whose instruction files apply. A protocol client returns the program that it drives."""
        return self

    def predict_instruction_files(self, paths: Collection[str]) -> dict[str, str | None]:
        """Map each of its instruction files among `paths` to the file that hides it, or to None if it should load.

        This is a forecast from the tested version. Only the requests show what was loaded.
        """
        # Matching globs against every path of a large tree is slow, and most paths fail on their first letters.
        starts = tuple(re.split(r"[*?\[]", glob)[0][1:] if glob[0] == "/" else "" for glob in self.instruction_files)
        known = matching_paths(self.instruction_files, (path for path in paths if path.startswith(starts)))
        found: dict[str, str | None] = dict.fromkeys(known)
        for glob, preferred in self.instruction_overrides.items():
            if hiding := matching_paths(preferred, known):
                found |= dict.fromkeys(matching_paths([glob], known), hiding[0])
        return found

    @abstractmethod
    def build_command(self, call: AgentCall) -> AgentCommand:
        """Return the command that starts the agent, unattended, on one prompt."""

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        """Return what the agent's stdout and output folder (`AgentCall.out`, on the host) say of its run.

        Both hold untrusted data, so this must never raise.
        """
        return SelfReport()
