"""Starts a phase's command or agent, and answers an agent that stops to ask."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairtrial.agents.base import Account, Agent, Call
from fairtrial.agents.registry import AGENTS, installation_key
from fairtrial.core import limits
from fairtrial.core.files import read_untrusted, write_inside
from fairtrial.design.skills import without_evals
from fairtrial.environments.bench import Host
from fairtrial.sandbox.base import Ending
from fairtrial.sandbox.room import Room
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trees.build import lay_over
from fairtrial.trees.tree import parents
from fairtrial.trial.agent_spec import AgentSpec
from fairtrial.trial.audit import is_question
from fairtrial.trial.link import Link
from fairtrial.trial.supplied import expand_supplied

MOST_REPLIES = 8


@dataclass(frozen=True)
class Turn:
    prompt: str
    ending: Ending
    account: Account


@dataclass(frozen=True)
class Launcher:
    host: Host
    room: Room
    spec: AgentSpec
    folder: Path  # new for each phase: we never write where an agent could have left a link
    link: Link
    subscription: bool
    transcript: Transcript

    def converse(self, prompt: str) -> list[Turn]:
        agent, reply = AGENTS.get(self.spec.phase.agent or ""), self.spec.reply
        (self.folder / "out").mkdir(parents=True)
        turns = [self._turn(agent, prompt, [])]
        while agent and reply and agent.replies == "restart" and len(turns) <= MOST_REPLIES:
            last = turns[-1]
            said = self.transcript.last_words or last.account.final_message
            if last.ending.exit_code != 0 or self._should_end() or not is_question(said):
                break
            turns.append(self._turn(agent, reply, turns))
        return turns

    def _should_end(self) -> bool:
        return self.link.failed() or (self.spec.stops_at_first_answer and self._has_main_answer())

    def _has_main_answer(self) -> bool:
        """Return whether the model that does the work has answered, and not only one that routes or gives titles."""
        agent = AGENTS.get(self.spec.phase.agent or "")
        return bool(self.transcript.tools if agent and agent.calls_tools else self.transcript.turns)

    def _turn(self, agent: Agent | None, prompt: str, earlier: list[Turn]) -> Turn:
        room, link = self.room, self.link
        prompt_file = self.folder / f"prompt-{len(earlier)}.txt"
        prompt_file.write_bytes(prompt.encode())
        out = room.mount(self.folder / "out", "/sandbox/out", writable=True)
        env = link.env | {
            "FAIRTRIAL_PROMPT_FILE": room.mount(prompt_file, "/sandbox/prompt.txt"),
            "FAIRTRIAL_METRICS_FILE": f"{out}/metrics.json",
            "FAIRTRIAL_MODEL": self.spec.phase.model or "",
        }
        command = self.spec.phase.command or ()
        if agent:
            command, agent_env = self._prepare(agent, env["FAIRTRIAL_PROMPT_FILE"], out, bool(earlier))
            env |= agent_env
        ending = room.run(
            command,
            timeout=self.spec.phase.timeout - sum(turn.ending.seconds for turn in earlier),
            env=env | self.spec.variables,
            stdin=prompt_file,
            network=self.spec.has_open_network,
            gateway=link.socket,
            abort=self._should_end,
            uncharged=_since_now(link.waited),
        )
        return Turn(prompt, ending, agent.account(ending.stdout, self.folder / "out") if agent else Account())

    def _prepare(
        self, agent: Agent, prompt_file: str, out: str, continuing: bool
    ) -> tuple[tuple[str, ...], dict[str, str]]:
        host, room, spec = self.host, self.room, self.spec
        call = Call(
            program="",
            python=room.sandbox.python.executable,
            model=self.spec.phase.model,
            args=expand_supplied(self.spec.phase.args, spec.methods, room),
            prompt_file=prompt_file,
            home=room.env["HOME"],
            out=out,
            base_url=self.link.base_url,
            key=self.link.placeholder,
            subscription=self.subscription,
            mcp=spec.mcp,
            reply=spec.reply,
            continuing=continuing,
        )
        if key := installation_key(agent.name, self.spec.phase.agent_version, self.spec.phase.args):
            # Its Node.js and Python stay off PATH, or the task's own commands would run on them.
            located = host.mount_installed(room, spec.installed[key])
            call = replace(call, program=str(located.program))
        invocation = agent.invocation(call)
        for path, text in invocation.home_files.items():
            content = _added_to_existing(room.home, path, text) if path in invocation.merged else text
            write_inside(room.home, path, content.encode())
        for name, skill in spec.skills.items():
            files = without_evals(host.stock.tree(skill)).items()
            lay_over(
                {f"{agent.skills_folder}/{name}/{path}": entry for path, entry in files}, room.home, host.stock.blobs
            )
        script = room.program(invocation.script) if invocation.script else ()
        return (*script, *invocation.argv), dict(invocation.env)


def _added_to_existing(home: Path, path: str, text: str) -> str:
    """Merge the JSON in `text` into the file at `path`, if that holds JSON."""
    if any((home / folder).is_symlink() for folder in parents(path)):  # it could lead out of the sandbox
        return text
    try:
        existing = json.loads(read_untrusted(home / path, limits.CONFIG_BYTES) or b"{}")
        return json.dumps(_merged(existing, json.loads(text)))
    except (ValueError, RecursionError):
        return text


def _merged(theirs: Any, ours: Any) -> Any:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return theirs | {key: _merged(theirs.get(key), value) for key, value in ours.items()}
    if isinstance(theirs, list) and isinstance(ours, list):
        return [*(item for item in theirs if item not in ours), *ours]
    return ours


def _since_now(clock: Callable[[], float]) -> Callable[[], float]:
    start = clock()
    return lambda: clock() - start
