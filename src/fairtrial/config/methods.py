"""Finds a method's folder, and reads its method.toml.

Expands an arm's methods into phases, set-up and the rest.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fairtrial.agents.registry import AGENTS
from fairtrial.config.factors import ArmDefinition, inherit_keys
from fairtrial.config.names import check_simple_name
from fairtrial.config.schema import (
    Arguments,
    CommandKey,
    Env,
    ExperimentFile,
    PhaseKeys,
    RunnerKeys,
    Text,
    Texts,
    TomlTable,
    UptakeKeys,
    VariableName,
)
from fairtrial.config.sources import InputReader
from fairtrial.config.toml_file import parse_toml, read_limited_file
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.values import Command
from fairtrial.model.experiment import Method, UptakeRule

BUNDLED_METHODS = Path(__file__).parent.parent / "bundled/methods"
METHOD_FILE = "method.toml"
PHASE_GROUPS = ("plan", "implement")


class PackageKeys(TomlTable):
    registry: Literal["npm", "pypi"]
    name: Text
    program: Text
    version: Text | None = None  # without one, the operator's own installation is copied
    node: int | None = None
    pins: Texts = []


class ForAgent(TomlTable):
    """What a method does differently under one agent."""

    setup: CommandKey | None = None
    env: Env = {}
    args: Arguments = []
    phases: dict[str, PhaseKeys] = {}


class MethodFile(ForAgent):
    summary: Text
    homepage: Text  # where its makers say how to install it
    package: PackageKeys | None = None
    installation: VariableName | None = None  # or the variable that names a folder which the operator supplies
    plan: Texts = []
    implement: Texts = []
    reply: Text | None = None
    own_files: Texts = []
    proof: list[UptakeKeys] = []
    agents: dict[str, ForAgent] = {}  # if any is listed, only those can run it


def read_bundled_methods() -> dict[str, MethodFile]:
    paths = sorted(BUNDLED_METHODS.glob(f"*/{METHOD_FILE}"))
    return {
        path.parent.name: _parse_method_file(read_limited_file(path, METHOD_FILE, limits.CONFIG_BYTES), METHOD_FILE)
        for path in paths
    }


def _read_method(name: str, reader: InputReader, where: str) -> tuple[MethodFile, str | None]:
    """Return a method's file and the hash of its tools. The experiment's methods/NAME/ comes before the bundled one.

    Either way it is an input under that name, so a new release of fairtrial cannot change an arm unseen.
    """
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
    return _parse_method_file(reader.blobs.read(reader.inputs[file_name]), file_name), reader.inputs.get(tools_name)


def _parse_method_file(data: bytes, name: str) -> MethodFile:
    file = parse_toml(data, name, MethodFile)
    for phase in (*file.plan, *file.implement, *(p for table in file.agents.values() for p in table.phases)):
        if phase not in file.phases:
            raise BadInput(
                f"{name} names the phase '{phase}', but has no [phases.{phase}]. {suggest_spelling(phase, file.phases)}"
            )
    for phase in file.phases:
        check_simple_name(phase, name)
    return file


@dataclass
class ExpandedMethods:
    phases: dict[str, dict[str, Any]] = field(default_factory=dict)  # each phase's keys, over the arm's
    methods: list[Method] = field(default_factory=list)
    setup: list[Command | list[str]] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    reply: str | None = None


def expand_methods(arm: ArmDefinition, file: ExperimentFile, reader: InputReader) -> ExpandedMethods:
    where, listed = f"experiment.toml: {arm.where}", arm.keys.get("phases", [])
    names = dict.fromkeys([*arm.keys.get("method", ()), *(p.partition(".")[0] for p in listed if "." in p)])
    loaded = {name: _read_method(name, reader, where) for name in names}
    files = {name: spec for name, (spec, _) in loaded.items()}
    runner = {key: value for key, value in arm.keys.items() if key in RunnerKeys.model_fields}
    result, variants = ExpandedMethods(), {name: dict[str, ForAgent]() for name in files}
    for wanted in listed or _default_phases(files, where):
        method, _, part = wanted.rpartition(".")
        for phase_name in _resolve_phase_names(files[method], method, part, where) if method else [wanted]:
            name = f"{method}.{phase_name}" if method else phase_name
            if name in result.phases:
                raise BadInput(f"{where} has the phase '{name}' twice. Define a second phase under another name.")
            if method:
                result.phases[name] = _resolve_method_phase(
                    method, files[method], phase_name, runner, file, variants[method], where
                )
            elif name in file.phases:
                result.phases[name] = inherit_keys(runner, file.phases[name].explicit_values())
            else:
                raise BadInput(
                    f"{where} has the phase '{name}', but no [phases.{name}]. {suggest_spelling(name, file.phases)}"
                )
    result.phases = result.phases or {"main": runner}
    for name, (spec, tools) in loaded.items():
        has_phase = any(phase.startswith(f"{name}.") for phase in result.phases)
        used = variants[name] if has_phase else _attach_to_arm_phases(name, spec, result.phases, where)
        _add_method(result, name, spec, tools, [spec, *used.values()])
    agents = {keys["agent"] for keys in result.phases.values() if "agent" in keys}
    if not agents or any(name in AGENTS and not AGENTS[name].reply_mode for name in agents):
        result.reply = None
    return result


def _attach_to_arm_phases(
    name: str, spec: MethodFile, phases: dict[str, dict[str, Any]], where: str
) -> dict[str, ForAgent]:
    """A method with no phase in an arm works through the arm's own."""
    used = {}
    for keys in phases.values():
        if (agent := keys.get("agent")) and (agent in spec.agents or not spec.agents):
            used[agent] = spec.agents.get(agent, ForAgent())
            keys["args"] = [*spec.args, *used[agent].args, *keys.get("args", ())]
    if spec.agents and not used and not spec.setup:
        raise BadInput(f"{where}: the method {name} needs a phase on one of these agents: {', '.join(spec.agents)}.")
    return used


def _default_phases(files: dict[str, MethodFile], where: str) -> list[str]:
    """One method does everything. Of several, one that cannot plan, or else the last, implements what the rest plan."""
    orchestrators = [name for name, spec in files.items() if spec.implement and not spec.plan]
    if len(orchestrators) > 1:
        raise BadInput(f"{where} has {' and '.join(orchestrators)}, which both implement. Keep one, or list `phases`.")
    *planners, last = [*(name for name, spec in files.items() if spec.plan), *orchestrators] or [""]
    wanted = [(name, "plan") for name in planners or [last]] + [(last, "implement")]
    return [f"{name}.{group}" for name, group in wanted if name and getattr(files[name], group)]


def _resolve_phase_names(spec: MethodFile, method: str, part: str, where: str) -> list[str]:
    steps: list[str] = getattr(spec, part) if part in PHASE_GROUPS else []
    if not steps and part not in spec.phases:
        known = [*(group for group in PHASE_GROUPS if getattr(spec, group)), *spec.phases]
        raise BadInput(f"{where}: the method {method} has no phase '{part}'. {suggest_spelling(part, known)}")
    return steps or [part]


def _resolve_method_phase(
    method: str,
    spec: MethodFile,
    phase_name: str,
    runner: dict[str, Any],
    file: ExperimentFile,
    variants: dict[str, ForAgent],
    where: str,
) -> dict[str, Any]:
    groups = [group for group in PHASE_GROUPS if phase_name in getattr(spec, group)]
    overrides = [
        file.phases[name].explicit_values()
        for part in (*groups, phase_name)
        if (name := f"{method}.{part}") in file.phases
    ]

    def layered(for_agent: dict[str, Any]) -> dict[str, Any]:
        keys = runner
        for table in (spec.phases[phase_name].explicit_values(), for_agent, *overrides):
            keys = inherit_keys(keys, table)
        return keys

    agent = layered({}).get("agent")
    if agent is None:
        is_meant = any("command" in table for table in (spec.phases[phase_name].explicit_values(), *overrides))
        if spec.agents and not is_meant:  # the arm's command would get none of the method's prompts or set-up
            raise BadInput(f"{where}: the method {method} needs one of these agents: {', '.join(spec.agents)}.")
        return layered({})
    if spec.agents and agent not in spec.agents:
        raise BadInput(f"{where}: the method {method} does not run on {agent}. It runs on: {', '.join(spec.agents)}.")
    variant = variants.setdefault(agent, spec.agents.get(agent, ForAgent()))
    keys = layered(variant.phases.get(phase_name, PhaseKeys()).explicit_values())
    return keys | {"args": [*spec.args, *variant.args, *keys.get("args", ())]}


def _add_method(
    result: ExpandedMethods, name: str, spec: MethodFile, tools: str | None, tables: list[ForAgent]
) -> None:
    for table in tables:
        result.setup += [table.setup] if table.setup else []
        result.env |= table.env
    result.reply = result.reply or spec.reply
    result.methods.append(
        Method(
            name=name,
            homepage=spec.homepage,
            package=spec.package and spec.package.model_dump(),
            installation=spec.installation,
            tools=tools,
            own_files=tuple(spec.own_files),
            proof=resolve_uptake_rules(spec.proof),
        )
    )


def resolve_uptake_rules(tables: list[UptakeKeys]) -> tuple[UptakeRule, ...]:
    return tuple(UptakeRule(**{kind: value}) for table in tables for kind, value in table.explicit_values().items())


def check_phase_overrides(file: ExperimentFile, reader: InputReader) -> None:
    """A misspelt [phases."method.phase"] would otherwise leave the planner on the wrong model, unseen."""
    for name in (name for name in file.phases if "." in name):
        method, _, part = name.rpartition(".")
        where = f'experiment.toml: phases."{name}"'
        _resolve_phase_names(_read_method(method, reader, where)[0], method, part, where)
