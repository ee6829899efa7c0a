"""`mine --redraft`: a model rewrites the instructions that are still as they were mined."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fairtrial.agents.installation import install
from fairtrial.agents.registry import AGENTS, installation_key
from fairtrial.api.session import Place, Session, open_session
from fairtrial.authoring.agent_choice import agent_for
from fairtrial.authoring.instructions import NoInstruction, draft_instruction
from fairtrial.authoring.instructions.redraft import CREDIT, NotRedrafted, redrafted, write_redraft
from fairtrial.authoring.mining.history import Repository
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest
from fairtrial.core.faults import Faulted
from fairtrial.core.text import count
from fairtrial.design.model import Environment, Phase, Task
from fairtrial.design.schema import GitFolder, LimitKeys, TaskFile
from fairtrial.design.seats import SeatBook
from fairtrial.design.sources import Sources
from fairtrial.design.tasks import load_task
from fairtrial.design.toml_file import parse_keys, read_file
from fairtrial.environments.bench import Host
from fairtrial.grading.fairness import Fairness
from fairtrial.running.control import Progress
from fairtrial.trees import tree as trees
from fairtrial.trial.agent_spec import AgentSpec
from fairtrial.trial.evidence import Evidence
from fairtrial.trial.run_agent import ask_agent

_PHASE = "redraft"
_TIMEOUT = 600.0


@dataclass(frozen=True)
class Redrafter:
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
        self.phase(SeatBook({}))

    def phase(self, seats: SeatBook) -> Phase:
        agent = self.agent or ("chat" if self.base_url else agent_for(self.model))
        if agent is None:
            raise BadInput(f"--redraft: no agent is known to reach '{self.model}'. Add --agent, or --base-url.")
        if agent not in AGENTS:
            raise BadInput(f"--agent '{agent}' is not known. {suggest(agent, AGENTS)}")
        if not (self.base_url or AGENTS[agent].provider(self.model, ())):
            raise BadInput(f"--redraft: {agent} has no usual provider for '{self.model}'. Add --base-url.")
        keys = {"agent": agent, "base_url": self.base_url, "api_key_env": self.api_key_env}
        names = seats.for_phase(keys, "--redraft")
        return Phase(name=_PHASE, prompt="", timeout=_TIMEOUT, agent=agent, model=self.model, seats=names)


def redraft(folders: Sequence[Path], redrafter: Redrafter, progress: Progress | None = None) -> None:
    """An instruction changes only for an answer that passes every check. Run again, this does what is left."""
    if not folders:
        return
    folders = [folder.resolve() for folder in folders]
    with open_session(Place.of(folders[0].parent), progress) as session:
        host = session.bench_for("auto", folders)
        ask, done = None, 0
        for number, folder in enumerate(folders, 1):
            if mined := _as_mined(folder, session):
                task, fairness, message = mined
                ask = ask or _asker(redrafter, task, session, host)
                try:
                    text = redrafted(message, fairness, session.blobs, ask)
                    if _instruction(folder) != session.blobs.read(task.instruction):
                        raise NotRedrafted("it was edited meanwhile")
                    write_redraft(folder, text, redrafter.model)
                    done += 1
                except NotRedrafted as error:
                    session.progress.say(f"{folder.name} keeps its instruction: {error}.")
            session.progress.count("instructions", number, len(folders))
        session.progress.say(f"{redrafter.model} redrafted {count(done, 'instruction')}.")


def _instruction(folder: Path) -> bytes:
    return read_file(folder / "instruction.md", f"{folder.name}/instruction.md", limits.INSTRUCTION_BYTES)


def _as_mined(folder: Path, session: Session) -> tuple[Task, Fairness, str] | None:
    """The task and its commit's message, if drafting again gives the very instruction that it has."""
    blobs, name = session.blobs, f"{folder.name}/task.toml"
    data = read_file(folder / "task.toml", name, limits.CONFIG_BYTES)
    task = load_task(folder, TaskFile(), Sources(folder.parent, blobs))
    fairness, message = Fairness(task, blobs), _message(folder, data, parse_keys(data, name, TaskFile))
    with suppress(NoInstruction):
        if message and fairness.solved:
            draft = draft_instruction(message, fairness.repo, fairness.solved[0], fairness.suite, blobs)
            if draft.encode() == _instruction(folder):
                return task, fairness, message
    if CREDIT.encode() not in data:
        session.progress.say(f"{folder.name} keeps its instruction, which is not as it was mined.")
    return None


def _message(folder: Path, data: bytes, keys: TaskFile) -> str | None:
    if isinstance(keys.repo, GitFolder) and (found := re.search(rb"Mined from commit ([0-9a-f]+)", data)):
        with suppress(BadInput, StopIteration):
            repository = Repository(folder / os.path.expanduser(keys.repo.git), "")
            repository.head = found[1].decode()  # a merge's message is put together from its branch
            return next(repository.changes()).message
    return None


def _asker(redrafter: Redrafter, task: Task, session: Session, host: Host) -> Callable[[str], tuple[str, str]]:
    """Return a function that puts a prompt to the model, in an empty sandbox, and gives its answer and any failure."""
    seats = SeatBook({})
    phase = redrafter.phase(seats)
    ((seat_name, seat),), agent = seats.seats.items(), AGENTS[phase.agent or ""]
    host.access(phase, seat_name, seat, "model")  # so that a missing key is reported before the agent is installed
    installed = install(agent, (), None, host.environ, session.progress.say)
    copies = {installation_key(agent.name, None, ()) or "": installed} if installed else {}
    spec = AgentSpec(phase, copies, LimitKeys().backoff, seat_name=seat_name, seat=seat)
    task, empty = task.but(environment=Environment()), trees.store({}, session.blobs)

    def ask(prompt: str) -> tuple[str, str]:
        evidence = Evidence(session.blobs, host.scrub)
        try:
            reply = ask_agent(
                host, task, spec, prompt, start=empty, label=_PHASE, evidence=evidence, emit=lambda _: True
            )
        except Faulted as error:
            detail = host.scrub.text(error.fault.detail).removeprefix(f"phase {_PHASE}: ")
            raise Faulted(**dict(error.fault.but(detail=detail))) from None
        return reply.text, reply.failure

    return ask
