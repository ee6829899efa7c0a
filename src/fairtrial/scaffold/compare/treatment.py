"""What `init --compare` tests, and how it is given to an agent."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from fairtrial.agents.base import Agent
from fairtrial.trees.tree import Tree, TreeEntry

MCP_FILE = "mcp.json"
RULES_FOLDER = ".claude/rules"
_AGENT_WITH_IMPORTS = "claude-code"


@dataclass(frozen=True)
class Treatment:
    """An instruction file, a folder of rules, some skills, a plugin or an MCP configuration."""

    kind: Literal["instructions", "rules", "skills", "plugin", "mcp"]
    label: str
    # An instruction file is under its own name, and each skill or plugin in a folder of its declared name.
    files: Tree
    origins: tuple[Path, ...]  # where its parts are, with and without links followed
    skills: dict[str, Path] = field(default_factory=dict)  # the folder of each, by its declared name
    servers: dict[str, Any] = field(default_factory=dict)
    other_parts: tuple[str, ...] = ()  # what a plugin has beside its skills, such as hooks
    notes: tuple[str, ...] = ()
    inlined: Tree = field(default_factory=dict)  # the instruction file or the rules, each with the text that it imports
    as_one_file: TreeEntry | None = None  # all of that text, for an agent that reads neither imports nor rules

    @property
    def is_guidance(self) -> bool:
        """Whether it is text in the task's tree, which the agent loads by itself."""
        return self.kind in ("instructions", "rules")

    def with_note(self, note: str) -> "Treatment":
        """Return the treatment with one more note for the user."""
        return replace(self, notes=(*self.notes, note))

    def rate_suitability(self, agent: Agent) -> int:
        """Rate how well an agent suits this treatment: 0 if it cannot use it, 2 if it is in its own format, else 1."""
        if self.is_guidance:
            return bool(agent.instruction_files) + self._is_native_to(agent)
        if self.kind == "mcp":
            return int(agent.supports_mcp)
        if self.kind == "plugin":
            return int(agent.supports_plugins)
        is_own = f"/{agent.skills_folder}/" in f"{self.origins[0]}/"
        return bool(agent.skills_folder) + is_own

    def adapt_to(self, agent: Agent) -> "Treatment":
        """Return the treatment with its instructions in the files that `agent` reads, and notes on what changed."""
        if self.as_one_file is None:
            return self
        name, adapted = agent.instruction_files[0].lstrip("/"), self
        if self.kind == "rules" and not self._is_native_to(agent):
            joined = {name: self.as_one_file}
            adapted = replace(self, kind="instructions", files=joined, inlined=joined)
            return adapted.with_note(f"{agent.name} reads no folder of rules, so it gets them joined in {name}.")
        if agent.name != _AGENT_WITH_IMPORTS and self.files != self.inlined:
            adapted = replace(self, files=self.inlined)
            adapted = adapted.with_note(f"For {agent.name}, each import in {self.label} is replaced by its text.")
        if self._is_native_to(agent):
            return adapted

        def rename(files: Tree) -> Tree:
            return {name if path in self.inlined else path: entry for path, entry in files.items()}

        adapted = replace(adapted, files=rename(adapted.files), inlined=rename(adapted.inlined))
        return adapted.with_note(f"{self.label} is given to the agent as {name}, which is the name that it reads.")

    def _is_native_to(self, agent: Agent) -> bool:
        """Return whether `agent` reads such a file as a matter of course, and not only as a fallback."""
        glob, read = f"/{RULES_FOLDER}/**/*.md" if self.kind == "rules" else f"/{self.label}", agent.instruction_files
        return glob in read[:1] or (glob in read and glob not in agent.instruction_overrides)


def add_link_targets(paths: Iterable[Path]) -> tuple[Path, ...]:
    """Return each path both as it is and with a final symbolic link followed."""
    return tuple(dict.fromkeys(each for path in paths for each in (path.parent.resolve() / path.name, path.resolve())))
