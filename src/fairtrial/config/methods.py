"""Finds a method's folder, and reads its method.toml."""

from pathlib import Path
from typing import Literal

from fairtrial.config.names import check_simple_name
from fairtrial.config.schema import (
    Arguments,
    CommandKey,
    Env,
    PhaseKeys,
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


def read_method(name: str, sources: InputReader, where: str) -> tuple[MethodFile, str | None]:
    """The file and the hash of its tools. The experiment's own methods/NAME/ comes before the bundled one.

    Either way it is an input under that name, so a new release of fairtrial cannot change an arm unseen.
    """
    if already := sources.inputs.get(label := f"methods/{name}/{METHOD_FILE}"):
        return _parse_method_file(sources.blobs.read(already), label), sources.inputs.get(f"methods/{name}/tools/")
    known = {
        path.parent.name: path.parent
        for root in (BUNDLED_METHODS, sources.root / "methods")
        for path in root.glob(f"*/{METHOD_FILE}")
    }
    if name not in known:
        raise BadInput(f"{where} has the method '{name}', which is not known. {suggest_spelling(name, known)}")
    label = f"methods/{check_simple_name(name, where)}"
    data = sources.read_file(known[name] / METHOD_FILE, limits.CONFIG_BYTES, name=f"{label}/{METHOD_FILE}")
    tools = known[name] / "tools"
    return _parse_method_file(data, f"{label}/{METHOD_FILE}"), sources.store_tools(
        tools, f"{label}/tools/"
    ) if tools.is_dir() else None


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
