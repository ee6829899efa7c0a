"""Looks in each task's sandbox for the programs that its set-up, services and suite, and the arms' commands, start.

A false alarm is worse than a miss, so a command line is read only as far as it is sure to run as written.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairtrial.agents.installed import InstalledAgent
from fairtrial.config.differences import build_starting_trees
from fairtrial.config.guidance_commands import GuidanceCommand
from fairtrial.core.shell import KEYWORDS, is_assignment, split_commands
from fairtrial.core.untrusted_json import as_dict
from fairtrial.core.values import Command
from fairtrial.host.dependencies import find_programs
from fairtrial.host.host import Host
from fairtrial.model.experiment import Arm, Experiment, Task
from fairtrial.sandbox.base import NotBuiltError
from fairtrial.trial.audit.command_needs import Need, list_needs, need_program
from fairtrial.trial.audit.named_commands import NamedCommands
from fairtrial.trial.missing_commands import CommandFinder

# After a condition, a definition or a change of PATH, a program may be optional, or come from elsewhere.
_UNSURE = re.compile(
    r"[\w-]+\s*\(\s*\)|<<|\bPATH=|\$?\(\("
    r"|(?:^|[;&|({\n])\s*(?:if|case|for|source|\.|eval|alias|function|command|which|type|hash|test|\[+)\s"
)
_PROGRAM = re.compile(r"[A-Za-z][\w.+-]*|/(?!sandbox/|tmp/)[\w./+-]+")
_TRANSPARENT_WORDS = {*KEYWORDS, "exec", "nohup", "time", "done", "fi"}


class ProgramUse(NamedTuple):
    """Something that needs a program, such as "the suite", and what it needs."""

    user: str
    need: str
    is_certain: bool = True  # False if an earlier phase may install it


@dataclass
class ProgramSurvey:
    """The programs that were looked for, those that some tasks lack, and the tasks that are not built yet."""

    sought: dict[str, None] = field(default_factory=dict)
    missing: dict[ProgramUse, list[str]] = field(default_factory=lambda: defaultdict(list))
    unbuilt: list[str] = field(default_factory=list)


class ProgramSurveyor:
    """Fills a survey task by task. It builds no image and no dependencies unless the host may."""

    def __init__(self, experiment: Experiment, host: Host, installed: Mapping[str, InstalledAgent]) -> None:
        self._experiment, self._host = experiment, host
        self._finder = CommandFinder(experiment, host, installed)
        self._starts = build_starting_trees(experiment, host.tree_cache.blobs)
        self._no_arm = Arm(name="", phases=experiment.arms[0].phases)
        self.survey = ProgramSurvey()

    def look_in_task(self, task: Task, arms: Sequence[Arm]) -> None:
        """Add what a task, and each of `arms` on it, needs and lacks. Raise BadInput if it lacks one of `programs`."""
        self.survey.sought |= dict.fromkeys(need_program(name).name for name in task.environment.programs)
        try:
            if task.needs_harbor_build:
                raise NotBuiltError(task.name)
            self._host.prepare_environment(task)
        except NotBuiltError:
            self.survey.unbuilt.append(task.name)
            if not (self._host.sandbox.has_images or task.harbor):
                self._look_for_setup_program(task)
            return
        commands = {"`start`": task.environment.start, "the suite": task.suite.command if task.suite else None}
        if judge := self._experiment.judge:
            commands["the judge"] = judge.phase.command
        own = [(user, need, True) for user, command in commands.items() for need in list_programs(command)]
        self._look(task, self._no_arm, task.repo, own)
        for arm in arms:
            start = self._starts[task.name][arm.name]
            self._look(task, arm, start, list(_list_arm_needs(arm, frozenset(self._host.tree_cache.tree(start)))))

    def _look_for_setup_program(self, task: Task) -> None:
        """Look for the program with which `setup` begins. It may install those that it goes on to."""
        programs = tuple(find_programs(task, self._host.environ))
        before_setup = task.replace(environment=task.environment.replace(setup=None, programs=programs))
        needs = [("`setup`", need, True) for need in list_programs(task.environment.setup)[:1]]
        self._look(before_setup, self._no_arm, task.repo, needs)

    def _look(self, task: Task, arm: Arm, start: str, uses: Sequence[tuple[str, Need, bool]]) -> None:
        if not uses:
            return
        needs = list(dict.fromkeys(need for _, need, _ in uses))
        missing = self._finder.list_missing(NamedCommands(task, arm, start, frozenset(), ()), needs)
        self.survey.sought |= dict.fromkeys(need.name for need in needs)
        for use in dict.fromkeys(ProgramUse(user, need.name, sure) for user, need, sure in uses if need in missing):
            self.survey.missing[use].append(task.name)


def _list_arm_needs(arm: Arm, paths: frozenset[str]) -> Iterator[tuple[str, Need, bool]]:
    """Yield who needs what in an arm's commands and MCP servers, and whether the arm must fail without it."""
    for number, phase in enumerate(arm.phases):
        is_certain = number == 0 and not phase.continue_on_failure
        yield from ((f"the arm {arm.name}", need, is_certain) for need in list_programs(phase.command))
    for name, server in arm.mcp.items():
        if server.get("command") and "PATH" not in as_dict(server.get("env")):
            words = (server["command"], *server.get("args", ()))
            inner = list_needs(GuidanceCommand(words), paths, has_network=arm.network != "model")
            needs = [*list_programs(words), *inner]
            yield from ((f"the MCP server {name} of the arm {arm.name}", need, len(arm.phases) == 1) for need in needs)


def list_programs(command: Command | None) -> list[Need]:
    """Return the programs that a command is sure to start by name or by an absolute path, in order."""
    if isinstance(command, str):
        sure = _UNSURE.split(command, maxsplit=1)[0]
        if "||" in sure:  # the failure of the statement that holds it is allowed for
            sure = re.sub(r"[^;\n]*\Z", "", sure.partition("||")[0])
        commands = split_commands(sure)
    else:
        commands = [list(command or ())]
    needs = []
    for words in commands:
        program = next((word for word in words if not (is_assignment(word) or word in _TRANSPARENT_WORDS)), "")
        if _PROGRAM.fullmatch(program):
            needs.append(need_program(program))
        if "install" in words:
            break
    return list(dict.fromkeys(needs))
