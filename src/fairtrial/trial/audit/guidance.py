"""The skills and instruction files that an arm starts a task with, and which of them set it apart."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fairtrial.agents.base import Agent
from fairtrial.agents.registry import AGENTS
from fairtrial.core.globs import matching_paths
from fairtrial.core.text import try_decode
from fairtrial.design.model import Arm, Experiment, Task
from fairtrial.design.skills import SKILL
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trial.audit.phrases import ending, head, is_distinctive, lines_of, split_front
from fairtrial.trial.audit.watch import Instructions

TREE_SKILL = re.compile(r"\.\w+/skills/([^/]+)/SKILL\.md")
# Files that exist only to be loaded by some agent. One that no request holds has failed, whichever agent runs.
FOR_AGENTS = (
    *("/AGENT.md", "/AGENTS.md", "/AGENTS.override.md", "/CLAUDE.md", "/CLAUDE.local.md", "/GEMINI.md", "/.*rules"),
    *("/.*/AGENTS.md", "/.*/CLAUDE.md", "/.*/GEMINI.md", "/.*/rules/**/*.md", "/.cursor/rules/**/*.mdc"),
    *("/.github/copilot-instructions.md", "/.github/instructions/**/*.md"),
)
_LARGEST_FILE = 2 << 20


@dataclass
class Guidance:
    """One arm on one task."""

    arm: Arm
    tree: trees.Tree
    prompts: str
    blobs: Blobs

    def text(self, path: str) -> str:
        return text_in(self.tree, path, self.blobs)

    @cached_property
    def agents(self) -> dict[str, Agent]:
        """The agent behind each `agent` that its phases name."""
        return {p.agent: AGENTS[p.agent].underlying(p.args) for p in self.arm.phases if p.agent}

    @cached_property
    def given(self) -> set[str]:
        """The paths that its `files` lay in the tree."""
        return {path for files in self.arm.files for path in trees.load(files, self.blobs)}

    @cached_property
    def installed_skills(self) -> dict[str, str]:
        """The SKILL.md of each of its `skills`, by name. A folder that the skills share has none."""
        folders = {name: trees.load(folder, self.blobs) for name, folder in self.arm.skills.items()}
        return {name: text_in(files, SKILL, self.blobs) for name, files in folders.items() if SKILL in files}

    @cached_property
    def expected(self) -> dict[str, dict[str, str | None]]:
        """For each agent, its instruction files in the tree, and the file that hides each."""
        return {name: agent.expected_instructions(self.tree.keys()) for name, agent in self.agents.items()}

    @cached_property
    def loaded(self) -> set[str]:
        """The instruction files that one of its agents is expected to load."""
        return {path for files in self.expected.values() for path, hider in files.items() if hider is None}

    def tree_skills(self, paths: Sequence[str]) -> dict[str, str]:
        """Return, by name, the SKILL.md of each skill among `paths` that lies where agents look for skills."""
        return {match[1]: self.text(path) for path in paths if (match := TREE_SKILL.fullmatch(path))}

    def differing(self, others: Sequence["Guidance"]) -> list[str]:
        """List the paths of its tree that one of `others` lacks, or has with other content."""
        unlike = [other.tree for other in others if other.tree is not self.tree]
        return [path for path, entry in self.tree.items() if any(tree.get(path) != entry for tree in unlike)]

    def has_agents_of(self, other: "Guidance") -> bool:
        return self.agents == other.agents

    def points_to(self, path: str) -> bool:
        """Tell whether something that the model is given names `path`, so that the model may read it at need."""
        return posixpath.basename(path) in self._pointers

    @cached_property
    def _pointers(self) -> str:
        return "\n".join([self.prompts, *self.installed_skills.values(), *map(self.text, sorted(self.loaded))])

    def instructions(self, others: Sequence["Guidance"]) -> list[Instructions]:
        """List the instruction files that set this arm apart, and that its requests must therefore hold."""
        differing = set(self.differing(others))
        # A file that no agent here loads matters only if it was put there, or is all that a like arm lacks.
        tested = (differing & self.given) | set(self.differing([o for o in others if self.has_agents_of(o)]))
        found: list[Instructions] = []
        for path in sorted(differing & {path for files in self.expected.values() for path in files}):
            hiders = {name: files[path] for name, files in self.expected.items() if path in files}
            if path in self.loaded:
                found += self._watched(path, [name for name, hider in hiders.items() if hider is None])
            elif path in tested and differing.isdisjoint(hiders.values()) and not self.points_to(path):
                found += [file.but(hidden_by=min(map(str, hiders.values()))) for file in self._watched(path, hiders)]
        if found or differing & self.loaded:  # any others are then its versions for other agents
            return found
        # An agent with no tools cannot even come across a file.
        conventions = () if all(agent.calls_tools for agent in self.agents.values()) else ("/CONVENTIONS.md",)
        for path in matching_paths([*FOR_AGENTS, *conventions], sorted(differing & self.given)):
            if not self.points_to(path):
                found += [file.but(unexpected=True) for file in self._watched(path, self.agents)]
        return found

    def _watched(self, path: str, agents: Sequence[str] | Mapping[str, object]) -> Iterator[Instructions]:
        text = self.text(path)
        # A rule for certain paths is loaded only when the work goes there.
        scoped = re.search(r"^(paths|globs|applyTo):", split_front(text)[0], re.MULTILINE)
        if (lines := lines_of(text)) and agents and not scoped:
            start = next(filter(is_distinctive, lines[:5]), lines[0])
            yield Instructions(path=path, start=head(start), end=ending(lines), agents=tuple(agents))


def guidance_of(experiment: Experiment, task: Task, starts: Mapping[str, str], blobs: Blobs) -> dict[str, Guidance]:
    """Return each arm's guidance on `task`. `starts` gives each arm's starting tree."""
    loaded = {name: trees.load(name, blobs) for name in set(starts.values())}
    instruction = blobs.read(task.instruction).decode(errors="replace")
    found = {}
    for arm in experiment.arms:
        prompts = "\n".join([*(arm.prompt(phase, instruction) for phase in arm.phases), arm.reply or ""])
        found[arm.name] = Guidance(arm, loaded[starts[arm.name]], prompts, blobs)
    return found


def text_in(tree: trees.Tree, path: str, blobs: Blobs) -> str:
    """Return a file's text as its author meant it, or "" if there is no such file."""
    entry = tree.get(path)
    if entry and entry.kind == "link":  # CLAUDE.md is often a link to AGENTS.md
        target = blobs.read(entry.blob).decode(errors="replace")
        entry = tree.get(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
    if not entry or entry.kind not in ("file", "exec") or blobs.path(entry.blob).stat().st_size > _LARGEST_FILE:
        return ""
    data = blobs.read(entry.blob)
    return try_decode(data) or data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
