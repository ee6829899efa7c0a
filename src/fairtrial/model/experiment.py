"""An experiment with every default filled in and every folder replaced by its hash.

These models are stored in the ledger, less any field at its default: a default here must never change.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from fairtrial.core.metrics import COST_METRICS
from fairtrial.core.values import Command, Digest, Value

if TYPE_CHECKING:
    from fairtrial.stats.decision import PlannedLook
    from fairtrial.trees.blobs import BlobStore

Network = Literal["model", "open"] | tuple[str, ...]  # only the model, everything, or the listed hosts too
CheckKind = Literal["reply", "added", "changed", "commit", "ran", "tool", "skill", "command", "judge"]
CHECK_ID_PREFIX = "check::"
ABLATION_ARMS = ("half-a", "half-b")  # the first has the sections that the coins chose, and is named as the control

# A ratio needs a positive value, so a lower one counts as this. For a count it is a half.
_RATIO_FLOORS = {"seconds": 0.001, "cost_usd": 1e-6, "cache_neutral_cost_usd": 1e-6}


class Seat(Value):
    """One account at a model provider. It names where a key is, and never holds one."""

    base_url: str | None = None
    api_key_env: str | None = None
    token_env: str | None = None
    key_command: Command | None = None
    headers: dict[str, str] = {}
    models: dict[str, str] = {}  # the name that an arm uses -> this provider's name for it
    jobs: int | None = None


class UptakeRule(Value):
    """A skill, tool or file whose use shows that a treatment was used. Exactly one field is set."""

    skill: str | None = None
    tool: str | None = None
    file: str | None = None


class TokenRates(Value):
    """A model's prices, in dollars for a million tokens of each kind."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None


class Phase(Value):
    """One step of an arm: an agent or a command, run once on a prompt."""

    name: str
    prompt: str
    timeout: float
    agent: str | None = None
    command: Command | None = None
    agent_version: str | None = None
    model: str | None = None
    args: tuple[str, ...] = ()
    base_url: str | None = None  # an arm's own address is part of what is tested; a seat's is not
    seats: tuple[str, ...] = ()
    produces: tuple[str, ...] = ()
    continue_on_failure: bool = False

    @property
    def has_model(self) -> bool:
        """Whether it can reach a model. A command inherits `model` from [defaults], but needs a seat too."""
        return bool(self.agent or self.seats)


class MethodPackage(Value):
    """The npm or PyPI package that a method installs."""

    registry: Literal["npm", "pypi"]
    name: str
    program: str
    version: str | None = None
    node: int | None = None
    pins: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """The name under which the registration keeps its copy."""
        return f"{self.name}@{self.version or 'installed'}"


class Method(Value):
    """A method as an arm stores it, less the phases and set-up that have become the arm's own."""

    name: str
    homepage: str
    package: MethodPackage | None = None
    installation: str | None = None  # the operator's variable that names its folder
    tools: Digest | None = None
    own_files: tuple[str, ...] = ()  # which a judge and the code measures must not see
    proof: tuple[UptakeRule, ...] = ()  # any one of them shows that it acted


class Plugin(Value):
    """A Claude Code plugin as it was frozen, with the names of what it offers the model."""

    name: str
    files: Digest
    skills: tuple[str, ...] = ()  # and commands, less the plugin's name and the colon
    servers: tuple[str, ...] = ()  # MCP servers, under the names that their tools' names hold

    @property
    def folder(self) -> str:
        """Where it is installed, under the agent's home."""
        return f".fairtrial-plugins/{self.name}"


class Arm(Value):
    """One of the set-ups that are compared: its phases, and all that it changes in a task's environment."""

    name: str
    phases: tuple[Phase, ...]
    levels: dict[str, str] = {}
    remove: tuple[str, ...] = ()
    files: tuple[Digest, ...] = ()
    setup: tuple[Command, ...] = ()
    env: dict[str, str] = {}
    prompt_suffix: str = ""
    network: Network = "model"
    mounts: tuple[str, ...] = ()
    skills: dict[str, Digest] = {}  # name -> its folder, which holds SKILL.md unless the skills share it
    mcp: dict[str, Any] = {}  # the mcpServers table
    reply: str | None = None
    uptake: tuple[UptakeRule, ...] = ()  # any one of them shows use
    methods: tuple[Method, ...] = ()
    plugins: tuple[Plugin, ...] = ()

    @property
    def installed_trees(self) -> tuple[str, ...]:
        """The stored folders of its skills and plugins."""
        return (*self.skills.values(), *(plugin.files for plugin in self.plugins))

    @property
    def server_names(self) -> tuple[str, ...]:
        """The names of its MCP servers, and of its plugins' servers."""
        return (*self.mcp, *(server for plugin in self.plugins for server in plugin.servers))

    def treatment_fingerprint(self) -> str:
        """Return a hash of all in the arm that shapes a trial. Seats may change without changing it."""
        return self.replace(phases=tuple(phase.replace(seats=()) for phase in self.phases), levels={}).fingerprint()

    def render_prompt(self, phase: Phase, instruction: str) -> str:
        """Return a phase's prompt, with the task's instruction filled in and the arm's suffix added."""
        prompt = phase.prompt.replace("{instruction}", instruction)
        return f"{prompt.rstrip()}\n\n{self.prompt_suffix}" if self.prompt_suffix else prompt


class ImageSource(Value):
    """Where a container image comes from: a name to pull, or a stored folder to build. Exactly one is set."""

    name: str | None = None
    context: Digest | None = None  # a folder, whose `Dockerfile` builds it


class HarborVerifier(Value):
    """The settings of a Harbor task's test.sh. A suite that has them is run as Harbor runs it."""

    env: dict[str, str] = {}
    image: ImageSource | None = None  # the task's own, with what test.sh downloads


class HarborSolution(Value):
    """A Harbor task's solve.sh, which makes its reference, and the settings that it runs with."""

    folder: Digest
    timeout: float
    network: bool
    env: dict[str, str] = {}


class HarborSettings(Value):
    """What a Harbor task's files say of its working directory, and of its agent's network and timeout."""

    online: bool
    timeout: float | None = None
    workdir: str | None = None  # None if only the image can tell
    needs_engine: str = ""  # why it cannot run without a container
    env: dict[str, str] = {}  # the Dockerfile's, for a sandbox that has no images
    pending: bool = False  # the starting tree has yet to be taken from the image


class Suite(Value):
    """A task's hidden tests, and how they are run and scored."""

    timeout: float
    tests: Digest | None = None
    command: Command | None = None
    overlay: bool = False
    protect: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()  # patterns on test IDs
    start_fails: tuple[str, ...] | None = None
    layers: dict[str, tuple[str, ...]] = {}
    verifier: HarborVerifier | None = None


class Check(Value):
    """A named pass-or-fail statement about a trial, which counts as one test of its layers."""

    name: str
    kind: CheckKind
    value: Command  # the pattern, glob, name, command or sentence. Only a command or `changed` may be a tuple
    layers: tuple[str, ...]  # none if some arm could not pass it: it is then shown, and is in no score
    expect: bool = True  # if False, it passes when the statement is not true
    files: tuple[str, ...] = ()  # the globs to which `added` keeps
    rule: str = ""
    timeout: float | None = None  # of a command

    @property
    def id(self) -> str:
        """Its ID among the task's tests."""
        return CHECK_ID_PREFIX + self.name


class Reference(Value):
    """A known solution of a task, correct or naive, against which its suite is calibrated."""

    name: str
    kind: Literal["correct", "naive"]
    changes: Digest  # to the task's repo
    solution: HarborSolution | None = None  # what makes them
    pending: bool = False  # it has yet to run
    reply: Digest | None = None  # the file NAME.reply.md, as it was saved


class Environment(Value):
    """What a task's phases and suite run in: the image, dependencies, services and resource limits."""

    image: ImageSource | None = None
    setup: Command | None = None
    setup_files: tuple[str, ...] | None = None  # globs: all that `setup` sees of the tree
    programs: tuple[str, ...] = ()
    start: Command | None = None
    workdir: str = "/sandbox/work"
    cpus: float | None = None
    memory: int | None = None
    disk: int | None = None
    processes: int | None = None


class TaskOrigin(Value):
    """How `mine` came to choose a task, which a reader of the result needs to know."""

    order: Literal["difficulty", "newest"]  # in which the commits were tried
    rank: int  # its commit's place in that order
    candidates: int  # how many commits had been ranked
    replaces: tuple[str, ...] = ()  # the tasks before it in its place, which a pilot found too easy


class Task(Value):
    """One problem that every arm is given: an instruction, a starting tree, and a suite that grades the work."""

    name: str
    folder: str  # relative to the experiment
    instruction: Digest
    repo: Digest
    env: dict[str, str] = {}
    suite: Suite | None = None
    references: tuple[Reference, ...] = ()
    environment: Environment = Environment()
    harbor: HarborSettings | None = None
    checks: tuple[Check, ...] = ()
    origin: TaskOrigin | None = None

    @property
    def is_graded(self) -> bool:
        """Whether its trials get a grade, from a suite or from checks."""
        return bool(self.suite or self.checks)

    @property
    def runs_code_to_grade(self) -> bool:
        """Whether grading runs a suite or a check's command on the delivered tree."""
        return bool(self.suite or self.checks_of_kind("command"))

    @property
    def tests_only_triggering(self) -> bool:
        """Whether all that it grades is which skills were loaded."""
        return not self.suite and {check.kind for check in self.checks} == {"skill"}

    def checks_of_kind(self, *kinds: CheckKind) -> list[Check]:
        """List its checks of these kinds."""
        return [check for check in self.checks if check.kind in kinds]

    @property
    def needs_harbor_build(self) -> bool:
        """Whether a Harbor reference has yet to be made by running solve.sh. That is never so in a registration."""
        return any(reference.pending for reference in self.references)

    def with_image_only(self) -> "Task":
        """Return the task with its image but no dependencies, services or suite, for what runs beside its work."""
        environment = Environment(image=self.environment.image)
        return self.replace(suite=None, checks=(), references=(), environment=environment)

    def with_grading_image(self) -> "Task":
        """Return the task with the image in which its suite runs, if that is another than its own."""
        image = self.suite.verifier.image if self.suite and self.suite.verifier else None
        return self.replace(environment=self.environment.replace(image=image)) if image else self


class RubricDimension(Value):
    """A quality that the judge scores on a scale of whole numbers."""

    description: str
    scale: tuple[int, int]


class RubricRequirement(Value):
    """A requirement that the judge marks as pass, partial or fail."""

    description: str
    tests: tuple[str, ...] = ()  # globs on the IDs of the tests that check the same thing


class Rubric(Value):
    """The dimensions and requirements by which the judge scores a trial's work."""

    dimensions: dict[str, RubricDimension] = {}
    requirements: dict[str, RubricRequirement] = {}


class Judge(Value):
    """The model judge: the agent or command that scores work, its rubric, and how often it is asked."""

    phase: Phase
    rubric: Rubric
    repeats: int
    start: Digest  # the empty tree, in which it runs
    sees_reply: bool | None = None  # whether scoring by the rubric shows the reply and commits. None: the first release

    @property
    def has_rubric(self) -> bool:
        """Whether it scores work by a rubric. Without one, it only answers the tasks' `judge` checks."""
        return bool(self.rubric.dimensions or self.rubric.requirements)

    @property
    def arm(self) -> Arm:
        """The judge as an arm of one phase, for code that installs agents or assigns seats."""
        return Arm(name=self.phase.name, phases=(self.phase,))

    def scoring_fingerprint(self) -> str:
        """Return a hash of all that shapes a judgement. The judge sees neither its seat nor the tests."""
        no_tests = {name: requirement.replace(tests=()) for name, requirement in self.rubric.requirements.items()}
        rubric = self.rubric.replace(requirements=no_tests)
        return self.replace(phase=self.phase.replace(seats=()), rubric=rubric).fingerprint()


class Design(Value):
    """The statistical design: the control, the number of repeats, the stopping rule and the scope."""

    control: str
    repeats: int
    stopping: Literal["fixed", "sequential"]
    scope: Literal["these-tasks", "similar-tasks"]
    seed: int | None = None
    a_a: bool = False
    futility: bool = False
    select: Literal["best"] | None = None  # halve the other arms, and compare only the survivor with the control
    selection_repeats: int = 1  # of each task, for each arm in each halving


class Section(Value):
    """One part of an ablated file, which a trial has or lacks."""

    name: str  # unique in its file
    characters: int


class Ablation(Value):
    """A file whose sections are tested. The two trials of a block have complementary random halves of them."""

    file: str  # as experiment.toml names it
    sections: tuple[Section, ...]  # one after another, to the end of the text
    text: Digest  # the whole file, as UTF-8
    paths: tuple[str, ...] = ()  # where it is laid in the tree
    skill: str | None = None  # the skill whose SKILL.md it is, which both arms have
    copies: dict[str, tuple[str, ...]] = {}  # task -> the paths that are taken out of its tree, as they repeat the file

    def read_text(self, blobs: "BlobStore") -> str:
        """Return the whole file."""
        return blobs.read(self.text).decode(errors="replace")

    def read_parts(self, blobs: "BlobStore") -> tuple[str, list[str]]:
        """Return the text before the first section, which every trial has, and the text of each section."""
        text, parts = self.read_text(blobs), []
        first = start = len(text) - sum(section.characters for section in self.sections)
        for section in self.sections:
            parts.append(text[start : start + section.characters])
            start += section.characters
        return text[:first], parts

    def assemble(self, positions: Collection[int] | None, blobs: "BlobStore") -> str:
        """Return the file with only the sections at these positions, or with all of them for None."""
        opening, parts = self.read_parts(blobs)
        return opening + "".join(part for at, part in enumerate(parts) if positions is None or at in positions)

    def treatment_fingerprint(self) -> str:
        """Return a hash of all in it that shapes every trial. The copies follow from the file and each task."""
        return self.replace(file="", copies={}).fingerprint()


class Decision(Value):
    """The rule for the verdict: the deciding metric, its margin, alpha and any guards."""

    metric: str
    margin: float
    alpha: float
    guards: dict[str, float] = {}  # metric -> the largest loss allowed
    asks: Literal["difference", "gain", "no-loss"] = "difference"
    pass_fail: bool = False  # a deciding or guarded score that is short of the best counts as the worst

    def has_metric_ending_in(self, *endings: str) -> bool:
        """Return whether the name of the metric, or of a guard, has one of these endings."""
        return any(name.endswith(endings) for name in (self.metric, *self.guards))


class MetricScale(Value):
    """How a metric is compared: which way is better, and whether as a difference or as a ratio."""

    better: Literal["higher", "lower"]
    range: tuple[float, float] | None = None  # without one, the metric is positive and compared as a ratio
    floor: float | None = None  # in a ratio, a lower value counts as this


class RunLimits(Value):
    """The limits on a run: attempts at each trial, the wait between them, parallel jobs and the budget."""

    attempts: int
    backoff: float
    rehearsal: bool
    jobs: int
    budget_usd: float | None = None


class Experiment(Value):
    """A whole loaded experiment: its arms, tasks, design and decision, and the hash of every input."""

    name: str
    question: str
    sandbox: str
    arms: tuple[Arm, ...]
    tasks: tuple[Task, ...]
    design: Design
    decision: Decision
    limits: RunLimits
    inputs: dict[str, Digest]  # each file by its path; each folder, as a tree, by its path and a slash
    simulated: bool = False
    tools: Digest | None = None
    seats: dict[str, Seat] = {}
    prices: dict[str, TokenRates] = {}
    metrics: dict[str, MetricScale] = {}
    judge: Judge | None = None
    ablation: Ablation | None = None

    @property
    def stage_count(self) -> int:
        """The planned size in the unit in which looks are counted: repeats, or for "similar-tasks", tasks."""
        return self.design.repeats if self.design.scope == "these-tasks" else len(self.tasks)

    @property
    def contrast_count(self) -> int:
        """The number of statistical tests that share alpha, which is at least 1."""
        if self.ablation:
            return len(self.ablation.sections)
        compared = 1 if self.design.select else len(self.arms) - 1
        return max(compared * (1 + len(self.decision.guards)), 1)

    def plan_looks(self) -> "tuple[PlannedLook, ...]":
        """Return the looks that the design calls for. With fixed stopping there is one."""
        from fairtrial.stats.decision import plan_looks, share_alpha

        alpha = share_alpha(self.decision.alpha, self.contrast_count, self.decision.asks)
        return plan_looks(self.stage_count, alpha, sequential=self.design.stopping == "sequential")

    @property
    def arms_and_judge(self) -> tuple[Arm, ...]:
        """The arms, and the judge as one more: all that may need an agent, a key or a price."""
        return (*self.arms, self.judge.arm) if self.judge else self.arms

    @property
    def rubric_judge(self) -> Judge | None:
        """The judge, if it scores work by a rubric."""
        return self.judge if self.judge and self.judge.has_rubric else None

    def may_end_early(self, task: Task) -> bool:
        """Return whether a task's scores are all known once its skills are loaded, and nothing else of it decides."""
        known = {"uptake", *(layer for check in task.checks for layer in check.layers)}
        deciding = {self.decision.metric, *self.decision.guards}
        return task.tests_only_triggering and not self.rubric_judge and deciding <= known

    def judge_fingerprint(self) -> str | None:
        """Return a hash of all that shapes a judgement, or None if there is no judge."""
        return self.judge.scoring_fingerprint() if self.judge else None

    def arm(self, name: str) -> Arm:
        """Return the arm of this name."""
        return next(arm for arm in self.arms if arm.name == name)

    def task(self, name: str) -> Task:
        """Return the task of this name."""
        return next(task for task in self.tasks if task.name == name)

    def tree_hashes(self) -> Iterator[str]:
        """Yield the hash of every stored tree and change set that the experiment names."""
        yield from (tree for name, tree in self.inputs.items() if name.endswith("/"))
        yield from (tree for arm in self.arms for tree in arm.installed_trees)
        if self.judge:
            yield self.judge.start
        for task in self.tasks:
            yield from (task.repo, *(reference.changes for reference in task.references))
            for image in (task.environment.image, task.with_grading_image().environment.image):
                if image and image.context:
                    yield image.context

    def file_hashes(self) -> Iterator[str]:
        """Yield the hash of every single input file, and of every task's instruction."""
        yield from (blob for name, blob in self.inputs.items() if not name.endswith("/"))
        yield from (task.instruction for task in self.tasks)
        if self.ablation:
            yield self.ablation.text


SCORE_SCALE = MetricScale(better="higher", range=(0.0, 1.0))


def built_in_scale(name: str) -> MetricScale | None:
    """Return the scale of a cost metric or of uptake, or None for any other metric."""
    kind = name.rpartition(".")[2]
    if kind in COST_METRICS:
        return MetricScale(better="lower", floor=_RATIO_FLOORS.get(kind, 0.5))
    return SCORE_SCALE if kind == "uptake" else None


def is_ratio(name: str, declared: Mapping[str, MetricScale]) -> bool:
    """Return whether a metric is compared as a ratio, as one with no range is, and not as a difference."""
    return (declared.get(name) or built_in_scale(name) or SCORE_SCALE).range is None
