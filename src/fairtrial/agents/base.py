"""What every agent offers. An agent's file subclasses Agent, and ends with `AGENT = TheSubclass()`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fairtrial.core.faults import Fault
from fairtrial.core.globs import matching_paths
from fairtrial.core.usage import RecordedRequest


@dataclass(frozen=True)
class AgentPackage:
    """Where the agent's makers publish it."""

    registry: Literal["npm", "pypi"]
    name: str
    program: str  # the command that it installs
    pins: tuple[str, ...] = ()  # further requirements, without which a fresh install does not work
    node: int | None = None  # the oldest major version of Node.js that it runs on, if it needs one


@dataclass(frozen=True)
class ProviderDefaults:
    """Where an agent's model is when a seat does not say, and how its users usually sign in."""

    base_url: str
    key_env: tuple[str, ...]  # the usual variables for an API key
    token_env: tuple[str, ...] = ()  # and for a subscription's token
    base_url_env: tuple[str, ...] = ()  # and for another address
    bearer_env: tuple[str, ...] = ()  # and for that address's token, which is sent as `Authorization: Bearer`


@dataclass(frozen=True)
class SubscriptionLogin:
    """How to reach the provider with a subscription."""

    token: Callable[[], str] = field(repr=False)  # asked again after a refusal, since tokens expire
    base_url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    expires: Callable[[], float | None] = lambda: None  # the Unix time at which `token` does, if that is known


@dataclass(frozen=True)
class AgentCall:
    """One start of the agent. Paths are as the agent sees them. The prompt is also on its standard input."""

    program: str  # the installed command
    python: str
    model: str | None
    args: tuple[str, ...]
    prompt_file: str
    home: str
    out: str  # a writable folder outside the tree
    base_url: str | None  # the gateway, with no path. None if the agent is to call its provider directly
    key: str  # a placeholder
    subscription: bool = False
    mcp: Mapping[str, Any] = field(default_factory=dict)  # the mcpServers table of an .mcp.json
    reply: str | None = None  # the arm's fixed answer to a question
    continuing: bool = False  # the prompt is that answer, so the last conversation must go on


@dataclass(frozen=True)
class AgentCommand:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    home_files: Mapping[str, str] = field(default_factory=dict)  # written under its home before it starts
    script: Path | None = None  # one of our *_program.py files: argv is then its arguments
    files_to_merge: tuple[str, ...] = ()  # the JSON home_files that add to one which the arm's set-up wrote


@dataclass(frozen=True)
class SelfReport:
    """The agent's own account of a run. Where there is a gateway, only `failed` and `mcp_failed` are believed."""

    failed: bool = False  # it gave up, whatever its exit code
    mcp_failed: tuple[str, ...] = ()  # servers that did not start
    fault: Fault | None = None
    requests: tuple[RecordedRequest, ...] | None = None  # with source="agent"; None if it does not report tokens
    final_message: str = ""
    is_running_total: bool = False  # `requests` also covers the earlier starts of this conversation


class Agent(ABC):
    name: str
    needs_model: bool = False
    skills_folder: str | None = None  # under its home; None if it cannot use skills
    # Gitignore-style globs of the files in a tree that it loads at its start. The first is its usual name for one.
    instruction_files: tuple[str, ...] = ()
    instruction_overrides: Mapping[str, tuple[str, ...]] = {}  # one of those globs -> the files that replace it
    calls_tools: bool = True  # False if even its main requests offer the model none
    scratch_globs: tuple[str, ...] = ()  # globs of its own files in the tree, which are not work
    supports_mcp: bool = False
    # "restart": we start it again with AgentCall.continuing. "itself": it handles AgentCall.reply within one start.
    reply_mode: Literal["restart", "itself"] | None = None

    def get_package(self, args: Sequence[str]) -> AgentPackage | None:
        """None for an agent that needs no installation."""
        return None

    def get_default_provider(self, model: str | None, args: Sequence[str]) -> ProviderDefaults | None:
        """None if it has no usual provider, so that the arm must give base_url."""
        return None

    def find_subscription_login(self, token: str | None, environ: Mapping[str, str]) -> SubscriptionLogin | None:
        """A subscription: by a seat's `token`, or else the operator's saved login. None if there is no way."""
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
    def build_command(self, call: AgentCall) -> AgentCommand: ...

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        """`out` is Call.out on the host. Both hold untrusted data, so this must never raise."""
        return SelfReport()
