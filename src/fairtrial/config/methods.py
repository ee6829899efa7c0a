"""Reads a method's method.toml, and expands an arm's methods into its phases, set-up, variables and MCP servers."""

from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from fairtrial.agents.registry import AGENTS
from fairtrial.config import schema
from fairtrial.config.factors import ArmDefinition, inherit_keys
from fairtrial.config.inputs import InputReader, parse_toml
from fairtrial.config.mcp import add_mcp_servers
from fairtrial.config.schema import ExperimentFile, PhaseKeys, Text, Texts, TomlTable, UptakeKeys, check_simple_name
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.values import Command
from fairtrial.model.experiment import Method, UptakeRule

BUNDLED_METHODS = Path(__file__).parent.parent / "bundled/methods"
METHOD_FILE = "method.toml"
PHASE_GROUPS = ("plan", "implement")


class PackageKeys(TomlTable):
    """The [package] table of method.toml: the npm or PyPI package that the method installs."""

    registry: Literal["npm", "pypi"]
    name: Text
    program: Text
    version: Text | None = None  # without one, the operator's own installation is copied
    node: int | None = None
    pins: Texts = []


class ServerKeys(TomlTable):
    """An [mcp.NAME] table of method.toml: an MCP server that the agent starts."""

    command: Text
    args: schema.Arguments = []


class ForAgent(TomlTable):
    """An [agents.NAME] table of method.toml: what the method does differently under that agent."""

    setup: schema.CommandKey | None = None
    env: schema.Env = {}
    args: schema.Arguments = []
    phases: dict[str, PhaseKeys] = {}


class MethodFile(ForAgent):
    """The keys of a method.toml."""

    summary: Text
    homepage: Text  # where its makers say how to install it
    package: PackageKeys | None = None
    installation: schema.VariableName | None = None  # or the variable that names a folder which the operator supplies
    plan: Texts = []
    implement: Texts = []
    reply: Text | None = None
    own_files: Texts = []
    proof: list[UptakeKeys] = []
    mcp: dict[str, ServerKeys] = {}
    agents: dict[str, ForAgent] = {}  # if any is listed, only those can run it


def read_bundled_methods() -> dict[str, MethodFile]:
    """Return the methods that come with fairtrial, by name."""
    paths = sorted(BUNDLED_METHODS.glob(f"*/{METHOD_FILE}"))
    return {path.parent.name: _parse_method_file(path.read_bytes(), METHOD_FILE) for path in paths}


def _parse_method_file(data: bytes, name: str) -> MethodFile:
    file = parse_toml(data, name, MethodFile)
    for phase in (*file.plan, *file.implement, *(p for table in file.agents.values() for p in table.phases)):
        if phase not in file.phases:
            hint = suggest_spelling(phase, file.phases)
            raise BadInput(f"{name} names the phase '{phase}', but has no [phases.{phase}]. {hint}")
    for key in (*file.phases, *file.mcp):
        check_simple_name(key, name)
    return file


@dataclass
class ExpandedMethods:
    """An arm's phases, and the set-up, variables, MCP servers and reply that its methods add."""

    phases: dict[str, dict[str, Any]] = field(default_factory=dict)  # each phase's keys, over the arm's
    methods: list[Method] = field(default_factory=list)
    setup: list[Command | list[str]] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    mcp: dict[str, Any] = field(default_factory=dict)
    reply: str | None = None


def expand_methods(arm: ArmDefinition, file: ExperimentFile, reader: InputReader) -> ExpandedMethods:
    """Work out the keys of each of an arm's phases, and all else that its methods add to it."""
    where, listed = f"experiment.toml: {arm.where}", arm.keys.get("phases", [])
    names = dict.fromkeys([*arm.keys.get("method", ()), *(p.rpartition(".")[0] for p in listed if "." in p)])
    methods = {name: _ArmMethod(name, reader, where) for name in names}
    runner = {key: value for key, value in arm.keys.items() if key in schema.RunnerKeys.model_fields}
    result = ExpandedMethods()
    for wanted in listed or _default_phases({name: method.file for name, method in methods.items()}, where):
        owner, _, part = wanted.rpartition(".")
        for phase in methods[owner].phase_names(part) if owner else [wanted]:
            name = f"{owner}.{phase}" if owner else phase
            if name in result.phases:
                raise BadInput(f"{where} has the phase '{name}' twice. Define a second phase under another name.")
            if owner:
                result.phases[name] = methods[owner].resolve_phase_keys(phase, runner, file)
            elif name in file.phases:
                result.phases[name] = inherit_keys(runner, file.phases[name].explicit_values())
            else:
                hint = suggest_spelling(name, file.phases)
                raise BadInput(f"{where} has the phase '{name}', but no [phases.{name}]. {hint}")
    result.phases = result.phases or {"main": runner}
    for name, method in methods.items():
        if not any(phase.startswith(f"{name}.") for phase in result.phases):
            method.attach_to_phases(result.phases)
        method.add_to(result)
    agents = {keys["agent"] for keys in result.phases.values() if "agent" in keys}
    if not agents or any(name in AGENTS and not AGENTS[name].reply_mode for name in agents):
        result.reply = None
    return result


def _default_phases(files: dict[str, MethodFile], where: str) -> list[str]:
    """Return the phases of an arm that lists none.

    One method does everything. Of several, one that cannot plan, or else the last, implements what the rest plan.
    """
    implementers = [name for name, file in files.items() if file.implement and not file.plan]
    if len(implementers) > 1:
        raise BadInput(f"{where} has {' and '.join(implementers)}, which both implement. Keep one, or list `phases`.")
    *planners, last = [*(name for name, file in files.items() if file.plan), *implementers] or [""]
    wanted = [(name, "plan") for name in planners or [last]] + [(last, "implement")]
    return [f"{name}.{group}" for name, group in wanted if name and getattr(files[name], group)]


def resolve_uptake_rules(tables: list[UptakeKeys]) -> tuple[UptakeRule, ...]:
    """Return an `UptakeRule` for each key that is set in `tables`."""
    return tuple(UptakeRule(**{kind: value}) for table in tables for kind, value in table.explicit_values().items())


def check_phase_overrides(file: ExperimentFile, reader: InputReader) -> None:
    """Raise BadInput for a misspelt [phases."method.phase"] table, which would otherwise be ignored."""
    for name in file.phases:
        if "." in name:
            method, _, part = name.rpartition(".")
            _ArmMethod(method, reader, f'experiment.toml: phases."{name}"').phase_names(part)


class _ArmMethod:
    """One method as one arm uses it. The experiment's own methods/NAME/ comes before the bundled one.

    Either way it is an input under that name, so a new release of fairtrial cannot change an arm unseen.
    """

    def __init__(self, name: str, reader: InputReader, where: str) -> None:
        file_name, tools_name = f"methods/{name}/{METHOD_FILE}", f"methods/{name}/tools/"
        if file_name not in reader.inputs:
            paths = [*BUNDLED_METHODS.glob(f"*/{METHOD_FILE}"), *reader.glob(f"methods/*/{METHOD_FILE}")]
            known = {path.parent.name: path.parent for path in paths}
            if name not in known:
                raise BadInput(f"{where} has the method '{name}', which is not known. {suggest_spelling(name, known)}")
            folder = known[check_simple_name(name, where)]
            reader.read_file(folder / METHOD_FILE, limits.CONFIG_BYTES, name=file_name)
            if (folder / "tools").is_dir():
                reader.store_tools(folder / "tools", tools_name)
        self.file = _parse_method_file(reader.blobs.read(reader.inputs[file_name]), file_name)
        self._name, self._tools = name, reader.inputs.get(tools_name)
        self._subject, self._agents = f"{where}: the method {name}", ", ".join(self.file.agents)  # for messages
        self._variants: dict[str, ForAgent] = {}  # for each agent that runs it in this arm

    def phase_names(self, part: str) -> list[str]:
        """Return the phases that `part` stands for: those of the group "plan" or "implement", or one by its name."""
        names: list[str] = getattr(self.file, part) if part in PHASE_GROUPS else []
        if not names and part not in self.file.phases:
            known = [*(group for group in PHASE_GROUPS if getattr(self.file, group)), *self.file.phases]
            raise BadInput(f"{self._subject} has no phase '{part}'. {suggest_spelling(part, known)}")
        return names or [part]

    def resolve_phase_keys(self, phase: str, runner: dict[str, Any], experiment: ExperimentFile) -> dict[str, Any]:
        """Merge a phase's keys: the arm's, then the method's, its variant's for the agent, and the user's overrides."""
        groups = [group for group in PHASE_GROUPS if phase in getattr(self.file, group)]
        names = [f"{self._name}.{part}" for part in (*groups, phase)]
        overrides = [experiment.phases[name].explicit_values() for name in names if name in experiment.phases]
        own = self.file.phases[phase].explicit_values()
        keys = reduce(inherit_keys, [own, *overrides], runner)
        if (agent := keys.get("agent")) is None:
            # The arm's command would get none of the method's prompts or set-up.
            if self.file.agents and not any("command" in table for table in (own, *overrides)):
                raise BadInput(f"{self._subject} needs one of these agents: {self._agents}.")
            return keys
        if self.file.agents and agent not in self.file.agents:
            raise BadInput(f"{self._subject} does not run on {agent}. It runs on: {self._agents}.")
        variant = self._variants[agent] = self.file.agents.get(agent, ForAgent())
        keys = reduce(inherit_keys, [own, variant.phases.get(phase, PhaseKeys()).explicit_values(), *overrides], runner)
        return keys | {"args": [*self.file.args, *variant.args, *keys.get("args", ())]}

    def attach_to_phases(self, phases: dict[str, dict[str, Any]]) -> None:
        """Add the method's arguments to the arm's own phases. It is for a method that gives the arm no phase."""
        for keys in phases.values():
            if (agent := keys.get("agent")) and (agent in self.file.agents or not self.file.agents):
                variant = self._variants[agent] = self.file.agents.get(agent, ForAgent())
                keys["args"] = [*self.file.args, *variant.args, *keys.get("args", ())]
        if self.file.agents and not self._variants and not self.file.setup:
            raise BadInput(f"{self._subject} needs a phase on one of these agents: {self._agents}.")

    def add_to(self, result: ExpandedMethods) -> None:
        """Add the method's set-up, variables, MCP servers, reply and stored form to `result`."""
        for table in (self.file, *self._variants.values()):
            if table.setup:
                result.setup.append(table.setup)
            result.env |= table.env
        servers = {name: server.model_dump(mode="json") for name, server in self.file.mcp.items()}
        add_mcp_servers(result.mcp, servers, self._subject)
        result.reply = result.reply or self.file.reply
        kept = self.file.model_dump(include={"homepage", "package", "installation", "own_files"})
        proof = resolve_uptake_rules(self.file.proof)
        result.methods.append(Method(name=self._name, tools=self._tools, proof=proof, **kept))
