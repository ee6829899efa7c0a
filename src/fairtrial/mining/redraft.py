"""`mine --redraft`: a model rewrites the instructions that are still as they were mined."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fairtrial.agents.installation import install_on_host
from fairtrial.agents.registry import AGENTS, installation_key
from fairtrial.authoring.instructions import NoInstructionError, draft_instruction
from fairtrial.config.arms import SeatResolver
from fairtrial.config.schema import GitFolder, LimitKeys, TaskFile
from fairtrial.config.sources import InputReader
from fairtrial.config.tasks import load_task
from fairtrial.config.toml_file import parse_toml, read_limited_file
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.faults import FaultError
from fairtrial.core.run_control import Progress
from fairtrial.core.text import format_count
from fairtrial.execution.run_agent import Evidence
from fairtrial.execution.run_agent__1_run_agent import ask_agent
from fairtrial.execution.spec import AgentSpec
from fairtrial.host.host import Host
from fairtrial.leakcheck.instructions__1_fairness import InstructionChecker
from fairtrial.mining.history import MinedRepository
from fairtrial.mining.redraft__1_redraft import _MODEL_CREDIT_PREFIX, RedraftError, _ask_for_instruction, _write_redraft
from fairtrial.model.experiment import Environment, Phase, Task
from fairtrial.scaffold.from_repo__1_agent_choice import find_vendor_agent
from fairtrial.trees import tree as trees
from fairtrial.workflows.project import ExperimentPaths, Project, open_project

_PHASE = "redraft"
_TIMEOUT = 600.0


@dataclass(frozen=True)
class RedraftOptions:
    """Making one checks it, so do that before any long work."""

    model: str
    agent: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise BadInput("--redraft is empty. Name a model.")
        if self.api_key_env and not os.environ.get(self.api_key_env, "").strip():
            raise BadInput("--api-key-env names a variable that is not set. Give its name, and export it.")
        self.phase(SeatResolver({}))

    def phase(self, seats: SeatResolver) -> Phase:
        agent = self.agent or ("chat" if self.base_url else find_vendor_agent(self.model))
        if agent is None:
            raise BadInput(f"--redraft: no agent is known to reach '{self.model}'. Add --agent, or --base-url.")
        if agent not in AGENTS:
            raise BadInput(f"--agent '{agent}' is not known. {suggest_spelling(agent, AGENTS)}")
        if not (self.base_url or AGENTS[agent].get_default_provider(self.model, ())):
            raise BadInput(f"--redraft: {agent} has no usual provider for '{self.model}'. Add --base-url.")
        keys = {"agent": agent, "base_url": self.base_url, "api_key_env": self.api_key_env}
        names = seats.resolve_phase_seats(keys, "--redraft")
        return Phase(name=_PHASE, prompt="", timeout=_TIMEOUT, agent=agent, model=self.model, seats=names)


def redraft_instructions(folders: Sequence[Path], redrafter: RedraftOptions, progress: Progress | None = None) -> None:
    """An instruction changes only for an answer that passes every check. Run again, this does what is left."""
    if not folders:
        return
    folders = [folder.resolve() for folder in folders]
    with open_project(ExperimentPaths.from_folder(folders[0].parent), progress) as project:
        host = project.create_host("auto", folders)
        ask, done = None, 0
        for number, folder in enumerate(folders, 1):
            if mined := _as_mined(folder, project):
                task, fairness, message = mined
                ask = ask or _asker(redrafter, task, project, host)
                try:
                    text = _ask_for_instruction(message, fairness, project.blobs, ask)
                    if _instruction(folder) != project.blobs.read(task.instruction):
                        raise RedraftError("it was edited meanwhile")
                    _write_redraft(folder, text, redrafter.model)
                    done += 1
                except RedraftError as error:
                    project.progress.say(f"{folder.name} keeps its instruction: {error}.")
            project.progress.count("instructions", number, len(folders))
        project.progress.say(f"{redrafter.model} redrafted {format_count(done, 'instruction')}.")


def _instruction(folder: Path) -> bytes:
    return read_limited_file(folder / "instruction.md", f"{folder.name}/instruction.md", limits.INSTRUCTION_BYTES)


def _as_mined(folder: Path, project: Project) -> tuple[Task, InstructionChecker, str] | None:
    """The task and its commit's message, if drafting again gives the very instruction that it has."""
    blobs, name = project.blobs, f"{folder.name}/task.toml"
    data = read_limited_file(folder / "task.toml", name, limits.CONFIG_BYTES)
    task = load_task(folder, TaskFile(), InputReader(folder.parent, blobs))
    fairness, message = InstructionChecker(task, blobs), _message(folder, data, parse_toml(data, name, TaskFile))
    with suppress(NoInstructionError):
        if message and fairness.solved_trees:
            draft = draft_instruction(message, fairness.repo, fairness.solved_trees[0], fairness.suite, blobs)
            if draft.encode() == _instruction(folder):
                return task, fairness, message
    if _MODEL_CREDIT_PREFIX.encode() not in data:
        project.progress.say(f"{folder.name} keeps its instruction, which is not as it was mined.")
    return None


def _message(folder: Path, data: bytes, keys: TaskFile) -> str | None:
    if isinstance(keys.repo, GitFolder) and (found := re.search(rb"Mined from commit ([0-9a-f]+)", data)):
        with suppress(BadInput, StopIteration):
            repository = MinedRepository(folder / os.path.expanduser(keys.repo.git), "")
            repository.head = found[1].decode()  # a merge's message is put together from its branch
            return next(repository.walk_commits()).message
    return None


def _asker(redrafter: RedraftOptions, task: Task, project: Project, host: Host) -> Callable[[str], tuple[str, str]]:
    """Return a function that puts a prompt to the model, in an empty sandbox, and gives its answer and any failure."""
    seats = SeatResolver({})
    phase = redrafter.phase(seats)
    ((seat_name, seat),), agent = seats.seats.items(), AGENTS[phase.agent or ""]
    host.seat_access(phase, seat_name, seat, "model")  # so that a missing key is reported before the agent is installed
    installed = install_on_host(agent, (), None, host.environ, project.progress.say)
    copies = {installation_key(agent.name, None, ()) or "": installed} if installed else {}
    spec = AgentSpec(phase, copies, LimitKeys().backoff, seat_name=seat_name, seat=seat)
    task, empty = task.replace(environment=Environment()), trees.store_tree({}, project.blobs)

    def ask(prompt: str) -> tuple[str, str]:
        evidence = Evidence(project.blobs, host.scrub)
        try:
            reply = ask_agent(
                host, task, spec, prompt, start=empty, label=_PHASE, evidence=evidence, emit=lambda _: True
            )
        except FaultError as error:
            detail = host.scrub.scrub_text(error.fault.detail).removeprefix(f"phase {_PHASE}: ")
            raise FaultError(**dict(error.fault.replace(detail=detail))) from None
        return reply.text, reply.failure

    return ask
