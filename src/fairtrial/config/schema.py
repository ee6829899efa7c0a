"""The keys of experiment.toml, task.toml and the rubric as users write them, and the rules for names and `env`.

schemas/generate.py knows these classes and their validators by name.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from fairtrial.core.errors import BadInput
from fairtrial.core.text import parse_duration, parse_size

_VARIABLE_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("remove the NUL character")
    return text


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _flatten_phase_tables(phases: Any) -> Any:
    """Flatten [phases.openspec.plan] to [phases."openspec.plan"]. No key of a phase is a table, so this is safe."""
    if not isinstance(phases, dict):
        return phases
    flat: dict[str, Any] = {}
    for name, table in phases.items():
        nested = isinstance(table, dict) and table and all(isinstance(inner, dict) for inner in table.values())
        flat |= {f"{name}.{part}": inner for part, inner in table.items()} if nested else {name: table}
    return flat


def _check_variable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("write the name of an environment variable, in letters, digits and _")
    return name


def _check_host_name(host: str) -> str:
    if not re.fullmatch(r"(\*\.)?[A-Za-z0-9.-]+(:\d+)?", host):
        raise ValueError('write a host with no scheme or path, such as "example.com", "*.example.com" or "db:5432"')
    return host.lower()


def _check_program_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise ValueError('write the name of a program on your PATH, with no folder, such as "uv"')
    return name


def _check_image_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.:/@-]*", name, re.ASCII):
        raise ValueError('write the name of a container image, such as "python:3.12"')
    return name


def _check_min_disk(size: int) -> int:
    if size < 1 << 20:
        raise ValueError('write at least "1MB"')
    return size


def _check_min_memory(size: int) -> int:
    if size < 16 << 20:
        raise ValueError('write at least "16MB"')
    return size


def _to_variable_value(value: Any) -> Any:
    return str(value) if type(value) is int else value


Text = Annotated[str, Field(min_length=1), AfterValidator(_check_no_nul)]
Texts = Annotated[list[Text], BeforeValidator(_one_or_many, json_schema_input_type=str | list[str])]
Arguments = list[Annotated[str, AfterValidator(_check_no_nul)]]
CommandKey = Annotated[Text | Annotated[Arguments, Field(min_length=1)], Field(union_mode="left_to_right")]
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": "string"})]
Timeout = Annotated[Duration, Field(gt=0)]
Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema({"type": "string"})]
ImageName = Annotated[str, AfterValidator(_check_image_name)]
ProgramName = Annotated[str, AfterValidator(_check_program_name)]
VariableName = Annotated[str, AfterValidator(_check_variable_name)]
Env = dict[VariableName, Annotated[str, BeforeValidator(_to_variable_value), AfterValidator(_check_no_nul)]]


class TomlTable(BaseModel):
    """The base of every table that users write. It refuses unknown keys, and converts no types."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    def explicit_values(self) -> dict[str, Any]:
        """Return the keys that the user wrote, with their values."""
        return {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}


class GitFolder(TomlTable):
    """A folder that is taken from a commit of a git repository."""

    git: Text
    commit: Text = "HEAD"
    path: str = ""


FolderKey = Text | GitFolder
Folders = Annotated[list[FolderKey], BeforeValidator(_one_or_many, json_schema_input_type=FolderKey | list[FolderKey])]


class RunnerKeys(TomlTable):
    """The keys that say which agent or command runs, on which model. An arm sets them, and a phase may override."""

    agent: Text | None = None
    command: CommandKey | None = None
    agent_version: Annotated[str, Field(pattern=r"^[0-9][0-9A-Za-z.+-]*$")] | None = None
    model: Text | None = None
    args: Arguments = []
    base_url: Text | None = None
    api_key_env: VariableName | None = None
    seats: Texts = []


class SeatKeys(TomlTable):
    """A [seats.NAME] table: one account at a model provider."""

    base_url: Text | None = None
    api_key_env: VariableName | None = None
    token_env: VariableName | None = None
    key_command: CommandKey | None = None
    headers: dict[Text, Text] = {}
    models: dict[Text, Text] = {}
    jobs: int | None = Field(None, ge=1, le=1024)


class PriceKeys(TomlTable):
    """A [prices.MODEL] table, in dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)
    cache_write_1h: float | None = Field(None, ge=0)


class UptakeKeys(TomlTable):
    """An `uptake` table: the skill, tool or file whose use shows that a treatment was used."""

    skill: Text | None = None
    tool: Text | None = None
    file: Text | None = None


class PhaseKeys(RunnerKeys):
    """A [phases.NAME] table: one step of an arm, with its prompt."""

    prompt: str = "{instruction}"
    produces: Texts = []
    timeout: Timeout | None = None
    continue_on_failure: bool = False


class ArmKeys(RunnerKeys):
    """The keys of [arms.NAME], of a factor's level and of [defaults]."""

    env: Env = {}
    remove: Texts = []
    files: FolderKey | None = None
    prompt_suffix: str = ""
    setup: CommandKey | None = None
    phases: Texts = []
    network: Literal["model", "open"] | list[Annotated[str, AfterValidator(_check_host_name)]] = "model"
    mounts: Texts = []
    skills: Folders = []
    mcp: Text | None = None
    reply: Text | None = None
    uptake: UptakeKeys | None = None
    method: Texts = []
    plugins: Folders = []


class JudgeKeys(RunnerKeys):
    rubric: Text = "rubric.toml"
    repeats: int = Field(3, ge=1, le=25)
    timeout: Timeout = 600.0
    sees_reply: bool = True


class DimensionKeys(TomlTable):
    description: Text
    scale: Annotated[list[int], Field(min_length=2, max_length=2)] = [1, 5]


class RequirementKeys(TomlTable):
    description: Text
    tests: Texts = []


class RubricFile(TomlTable):
    """The keys of rubric.toml: what the model judge scores."""

    dimensions: dict[str, DimensionKeys] = {}
    requirements: dict[str, RequirementKeys] = {}


class DesignKeys(TomlTable):
    control: Text | dict[str, Text] | None = None
    repeats: int = Field(5, ge=1)
    stopping: Literal["sequential", "fixed"] = "sequential"
    futility: bool = False
    scope: Literal["these-tasks", "similar-tasks"] | None = None
    seed: int | None = Field(None, ge=0)
    a_a: bool = False
    select: Literal["best"] | None = None
    selection_repeats: int = Field(1, ge=1)


class DecisionKeys(TomlTable):
    metric: Text = "primary"
    margin: float = Field(0.10, gt=0)
    alpha: float = Field(0.05, ge=1e-6, le=0.5)
    guards: dict[Text, Annotated[float, Field(gt=0)]] = {}
    asks: Literal["difference", "gain", "no-loss"] = "difference"
    pass_fail: bool = False


class AblationKeys(TomlTable):
    """The [ablation] table: the file whose sections are tested."""

    file: Text


class MetricKeys(TomlTable):
    """A [metrics.NAME] table: which way a metric is better, and its range or floor."""

    better: Literal["higher", "lower"] | None = None
    range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    floor: float | None = Field(None, gt=0)


class LimitKeys(TomlTable):
    """The [limits] table: timeouts, retries, parallel jobs and the budget."""

    timeout: Timeout = 1800.0
    attempts: int = Field(4, ge=1, le=1000)
    backoff: Duration = 45.0
    rehearsal: bool = True
    jobs: int | None = Field(None, ge=1, le=1024)
    budget_usd: float | None = Field(None, gt=0)


class SuiteKeys(TomlTable):
    command: CommandKey | None = None
    overlay: bool = False
    protect: Texts = []
    ignore: Texts = []
    start_fails: Texts | None = None
    timeout: Timeout = 600.0


class ReferenceKeys(TomlTable):
    correct: Texts | None = None
    naive: Texts | None = None


class CheckKeys(TomlTable):
    """A [checks.NAME] table: one pass-or-fail statement about a trial."""

    reply: Text | None = None
    added: Text | None = None
    changed: Texts | None = None
    commit: Text | None = None
    ran: Text | None = None
    tool: Text | None = None
    skill: Text | None = None
    command: CommandKey | None = None
    judge: Text | None = None
    files: Texts = []
    expect: bool = True
    layer: Text | None = None
    rule: str = ""


class OriginKeys(TomlTable):
    """The [origin] table, in which `mine` says how it chose a task."""

    order: Literal["difficulty", "newest"]
    rank: int = Field(ge=1)
    candidates: int = Field(ge=1)
    replaces: list[Text] = []


class TaskFile(TomlTable):
    """The keys of task.toml, and of [task_defaults]."""

    repo: FolderKey | None = None
    env: Env = {}
    setup: CommandKey | None = None
    setup_files: Texts | None = None
    programs: Annotated[list[ProgramName], BeforeValidator(_one_or_many, json_schema_input_type=str | list[str])] = []
    start: CommandKey | None = None
    image: ImageName | None = None
    dockerfile: Text | None = None
    cpus: float | None = Field(None, ge=0.01, le=1024)
    memory: Annotated[Size, AfterValidator(_check_min_memory)] | None = None
    disk: Annotated[Size, AfterValidator(_check_min_disk)] | None = None
    processes: int | None = Field(None, ge=16, le=1_000_000)
    suite: SuiteKeys = SuiteKeys()
    layers: dict[str, Texts] = {}
    references: ReferenceKeys = ReferenceKeys()
    checks: dict[str, CheckKeys] = {}
    origin: OriginKeys | None = None


class ExperimentFile(TomlTable):
    """The keys of experiment.toml."""

    name: Text
    question: Text
    tasks: Texts = ["tasks/*"]
    sandbox: Text = "auto"
    simulated: bool = False
    design: DesignKeys = DesignKeys()
    decision: DecisionKeys = DecisionKeys()
    limits: LimitKeys = LimitKeys()
    defaults: ArmKeys = ArmKeys()
    task_defaults: TaskFile = TaskFile()
    metrics: dict[str, MetricKeys] = {}
    seats: dict[str, SeatKeys] = {}
    prices: dict[str, PriceKeys] = {}
    judge: JudgeKeys | None = None
    phases: Annotated[dict[str, PhaseKeys], BeforeValidator(_flatten_phase_tables)] = {}
    arms: dict[str, ArmKeys] = {}
    factors: dict[str, dict[str, ArmKeys]] = {}
    ablation: AblationKeys | None = None


def check_name(name: str, where: str) -> str:
    """Return `name`, or raise BadInput unless it is 1 to 150 printable characters."""
    if not (name.strip() and name.isprintable() and len(name) <= 150):
        raise BadInput(f"{where}: {name[:60]!a} cannot be a name. Use 1 to 150 printable characters.")
    return name


def check_simple_name(name: str, where: str) -> str:
    """Return `name`, or raise BadInput unless it is letters, digits, - and _, as part of a metric's name must be."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,60}", name):
        raise BadInput(f"{where}: {name[:60]!a} cannot be a name. Use letters, digits, - and _.")
    return name


def check_env(env: Mapping[str, str], where: str, *, allow_operator: bool = True) -> dict[str, str]:
    """Return a copy of `env`. Raise BadInput for a reserved variable, or for `${NAME}` without `allow_operator`."""
    for name, value in env.items():
        if name in ("HOME", "TMPDIR") or name.startswith("FAIRTRIAL_"):
            raise BadInput(f"{where}.{name}: fairtrial sets this variable for each trial. Remove it.")
        if not allow_operator and _VARIABLE_REFERENCE.search(value):
            raise BadInput(
                f"{where}.{name}: a task cannot read the operator's variables, since nobody else could then "
                "replay its suite. Write the value itself, or move it to env under [defaults]."
            )
    return dict(env)


def referenced_variables(env: Mapping[str, str]) -> list[str]:
    """List the variables that the values of `env` refer to as `${NAME}`."""
    return [name for value in env.values() for name in _VARIABLE_REFERENCE.findall(value)]


def expand_variables(env: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with each `${NAME}` replaced by its value in `environ`."""
    return {name: _VARIABLE_REFERENCE.sub(lambda match: environ[match[1]], value) for name, value in env.items()}
