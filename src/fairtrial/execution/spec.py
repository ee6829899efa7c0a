"""Describes one run of an agent or a command, and prepares a sandbox session for it."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.agents.installed import InstalledAgent
from fairtrial.host.host import Host
from fairtrial.host.methods import mount_method
from fairtrial.model.experiment import Method, Network, Phase, Plugin, Seat
from fairtrial.sandbox.session import SandboxSession
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trees.checkout import write_changes


@dataclass(frozen=True, repr=False)  # `env` may hold the operator's secrets
class AgentSpec:
    """Which agent or command to run, on which seat, and with what tools and treatment."""

    phase: Phase  # the agent or command, its model and its timeout
    installed: Mapping[str, InstalledAgent]  # the frozen copies of agents and methods, by installation key
    backoff: float
    seed: int = 0
    seat_name: str | None = None
    seat: Seat | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    network: Network = "model"
    tools: str | None = None  # the stored tree of the experiment's tools/
    mounts: tuple[Path, ...] = ()
    methods: tuple[Method, ...] = ()
    skills: Mapping[str, str] = field(default_factory=dict)  # name -> stored tree
    skill_texts: Mapping[str, str] = field(default_factory=dict)  # name -> what to install in place of its SKILL.md
    mcp: Mapping[str, Any] = field(default_factory=dict)
    plugins: tuple[Plugin, ...] = ()
    reply: str | None = None  # the fixed answer to an agent that stops to ask
    stops_at_first_answer: bool = False
    is_done: Callable[[Transcript], bool] | None = None  # asked before each request: end the agent, and do not send it

    @property
    def has_open_network(self) -> bool:
        """Whether the command may reach any host."""
        return self.network == "open"

    @property
    def allowed_hosts(self) -> tuple[str, ...]:
        """The hosts that the command may reach through the gateway, besides its model."""
        return () if isinstance(self.network, str) else self.network

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables of the command, with its seed."""
        return {**self.env, "FAIRTRIAL_SEED": str(self.seed)}


def mount_tools(host: Host, session: SandboxSession, spec: AgentSpec) -> None:
    """Give a session the certificates, methods, plugins, tools and folders that `spec` names. Call it once."""
    if spec.network != "model":
        session.mount_certificates(host.environ)
    for method in spec.methods:
        mount_method(session, method, spec.installed, host)
    for plugin in spec.plugins:  # a copy, since a hook, a server or the arm's set-up may write in its folder
        files = {f"{plugin.folder}/{path}": entry for path, entry in host.tree_cache.tree(plugin.files).items()}
        write_changes(files, session.home, host.tree_cache.blobs)
    if spec.tools:
        tools = host.tree_cache.checkout(spec.tools)
        if not host.sandbox.isolated:  # nothing is read-only then, so each session gets a copy
            tools = Path(shutil.copytree(tools, session.folder / "tools", symlinks=True))
        session.env["FAIRTRIAL_TOOLS"] = session.mount(tools, "/sandbox/tools")
        session.path.insert(0, session.env["FAIRTRIAL_TOOLS"])
    for path in spec.mounts:
        session.mount(path, str(path))
