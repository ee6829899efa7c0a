"""Finds the skills and instruction files that set an arm apart, and the phrases that show them in a request."""

import html
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fairtrial.agents.base import Agent
from fairtrial.agents.registry import AGENTS
from fairtrial.config.instruction_files import InstructionFiles, predict_instruction_files
from fairtrial.config.plugins import PluginContents, load_plugin_contents
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.front_matter import split_front_matter
from fairtrial.core.globs import matching_paths
from fairtrial.core.values import Value
from fairtrial.model.experiment import Arm, Experiment, Plugin, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, load_tree, parent_paths, read_tree_text

_SKILL_IN_TREE = re.compile(r"\.\w+/skills/([^/]+)/SKILL\.md")
# Files that exist only to be loaded by some agent. One that no request holds has failed, whichever agent runs.
INSTRUCTION_FILE_GLOBS = (
    *("/AGENT.md", "/AGENTS.md", "/AGENTS.override.md", "/CLAUDE.md", "/CLAUDE.local.md", "/GEMINI.md", "/.*rules"),
    *("/.*/AGENTS.md", "/.*/CLAUDE.md", "/.*/GEMINI.md", "/.*/rules/**/*.md", "/.cursor/rules/**/*.mdc"),
    *("/.github/copilot-instructions.md", "/.github/instructions/**/*.md"),
)
_WORD = re.compile(r"[^\W_]+")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Agents replace imports and placeholders, so such a line may never arrive as written.
_EXPANDED = re.compile(r"(?:^|\s)@\S|\$[A-Z{\d]|!`")
_PHRASE_WORDS = 12
_MIN_DISTINCTIVE_LENGTH = 24


class ExpectedInstructions(Value):
    """An instruction file that must reach the model, recognised by its first and last phrases."""

    path: str
    start: str
    end: str
    agents: tuple[str, ...]  # those whose requests must hold it
    hidden_by: str = ""  # the file that they are expected to load in its place
    unexpected: bool = False  # they are not known to load it, so any one of the arm's files that arrives will do
    imported_by: str = ""  # set only if the tree lacks the file, which then has no phrases


@dataclass
class ArmGuidance:
    """The skills, instruction files and prompts that one arm has on one task."""

    arm: Arm
    tree: Tree
    prompts: str
    blobs: BlobStore
    ablated_paths: tuple[str, ...] = ()

    def read_text(self, path: str) -> str:
        """Return the text of a file in the arm's starting tree, or "" if there is none."""
        return read_tree_text(self.tree, path, self.blobs)

    @cached_property
    def agents(self) -> dict[str, Agent]:
        """The agent behind each `agent` that its phases name."""
        return {p.agent: AGENTS[p.agent].get_underlying_agent(p.args) for p in self.arm.phases if p.agent}

    @cached_property
    def added_paths(self) -> set[str]:
        """The paths that its `files`, or an ablation, add to the tree."""
        return {*self.ablated_paths, *(path for files in self.arm.files for path in load_tree(files, self.blobs))}

    @cached_property
    def installed_skills(self) -> dict[str, str]:
        """The SKILL.md of each of its `skills`, by name. A folder that the skills share has none."""
        folders = {name: load_tree(folder, self.blobs) for name, folder in self.arm.skills.items()}
        skills = {name: files for name, files in folders.items() if SKILL_FILE in files}
        return {name: read_tree_text(files, SKILL_FILE, self.blobs) for name, files in skills.items()}

    @cached_property
    def plugins(self) -> list[tuple[Plugin, PluginContents]]:
        """Each of its plugins, with what that offers."""
        return [(plugin, load_plugin_contents(plugin, self.blobs)) for plugin in self.arm.plugins]

    @cached_property
    def plugin_texts(self) -> dict[str, str]:
        """The text of each skill, command and agent of its plugins, by its full name."""
        parts = ((plugin, part) for plugin, offered in self.plugins for part in (*offered.agents, *offered.skills))
        return {f"{plugin.name}:{part.names[0]}": part.text for plugin, part in parts}

    @cached_property
    def _instruction_files(self) -> dict[str, InstructionFiles]:
        return {name: predict_instruction_files(agent, self.tree, self.blobs) for name, agent in self.agents.items()}

    @cached_property
    def imported_by(self) -> dict[str, str]:
        """Each file that its instruction files import, whether or not the tree has it, and the file that does so."""
        return {path: by for files in self._instruction_files.values() for path, by in files.imported_by.items()}

    @cached_property
    def instruction_files_by_agent(self) -> dict[str, dict[str, str | None]]:
        """For each agent, its instruction files in the tree, and the file that hides each."""
        return {name: files.hidden_by for name, files in self._instruction_files.items()}

    @cached_property
    def loaded_instruction_files(self) -> set[str]:
        """The instruction files that one of its agents is expected to load."""
        by_agent = self.instruction_files_by_agent.values()
        return {path for files in by_agent for path, hider in files.items() if hider is None}

    def tree_skills(self, paths: Sequence[str]) -> dict[str, str]:
        """Return, by name, the SKILL.md of each skill among `paths` that lies where agents look for skills."""
        return {match[1]: self.read_text(path) for path in paths if (match := _SKILL_IN_TREE.fullmatch(path))}

    def paths_differing_from(self, others: Sequence["ArmGuidance"]) -> list[str]:
        """List the paths of its tree that one of `others` lacks, or has with other content."""
        unlike = [other.tree for other in others if other.tree is not self.tree]
        return [path for path, entry in self.tree.items() if any(tree.get(path) != entry for tree in unlike)]

    def has_same_agents(self, other: "ArmGuidance") -> bool:
        """Return whether the two arms run the same agents."""
        return self.agents == other.agents

    def mentions_path(self, path: str) -> bool:
        """Tell whether something that the model is given names `path`, so that the model may read it at need."""
        return posixpath.basename(path) in self._text_given_to_model

    @cached_property
    def _text_given_to_model(self) -> str:
        loaded = map(self.read_text, sorted(self.loaded_instruction_files))
        return "\n".join([self.prompts, *self.installed_skills.values(), *loaded])

    def expected_instructions(self, others: Sequence["ArmGuidance"]) -> list[ExpectedInstructions]:
        """List the instruction files that set this arm apart, and that its requests must therefore hold."""
        differing = set(self.paths_differing_from(others))
        alike = [other for other in others if self.has_same_agents(other)]
        # A file that every arm's tree holds still sets apart the arm that imports it.
        differing |= {path for path in self.imported_by if any(path not in other.imported_by for other in alike)}
        # A file that no agent here loads matters only if it was put there, or is all that a like arm lacks.
        tested = (differing & self.added_paths) | set(self.paths_differing_from(alike))
        found: list[ExpectedInstructions] = []
        for path in sorted(differing & {path for files in self.instruction_files_by_agent.values() for path in files}):
            hiders = {name: files[path] for name, files in self.instruction_files_by_agent.items() if path in files}
            if path in self.loaded_instruction_files:
                found += self._expect_file(path, [name for name, hider in hiders.items() if hider is None])
            elif path in tested and differing.isdisjoint(hiders.values()) and not self.mentions_path(path):
                hidden_by = min(map(str, hiders.values()))
                found += [file.replace(hidden_by=hidden_by) for file in self._expect_file(path, hiders)]
        found += self._expect_absent_imports(differing)
        if found or differing & self.loaded_instruction_files:  # any others are then its versions for other agents
            return found
        # An agent with no tools cannot even come across a file.
        conventions = () if all(agent.calls_tools for agent in self.agents.values()) else ("/CONVENTIONS.md",)
        for path in matching_paths([*INSTRUCTION_FILE_GLOBS, *conventions], sorted(differing & self.added_paths)):
            if not self.mentions_path(path):
                found += [file.replace(unexpected=True) for file in self._expect_file(path, self.agents)]
        return found

    def _expect_absent_imports(self, differing: Collection[str]) -> Iterator[ExpectedInstructions]:
        """Yield each file that the arm's own instructions import in vain, unless its set-up may make the file."""
        present = self.tree.keys()
        for agent, files in self._instruction_files.items():
            for path, by in files.imported_by.items():
                is_own = by in differing and by in self.added_paths
                if is_own and present.isdisjoint([path, *parent_paths(path)]) and not self.arm.setup:
                    yield ExpectedInstructions(path=path, start="", end="", agents=(agent,), imported_by=by)

    def _expect_file(self, path: str, agents: Collection[str]) -> Iterator[ExpectedInstructions]:
        text = self.read_text(path)
        # A rule for certain paths is loaded only when the work goes there.
        scoped = re.search(r"^(paths|globs|applyTo):", split_front_matter(text)[0], re.MULTILINE)
        if (lines := normalized_lines(text)) and agents and not scoped:
            start = first_words(next(filter(is_distinctive, lines[:5]), lines[0]))
            yield ExpectedInstructions(path=path, start=start, end=_closing_phrase(lines), agents=tuple(agents))


def guidance_by_arm(
    experiment: Experiment, task: Task, starts: Mapping[str, str], blobs: BlobStore
) -> dict[str, ArmGuidance]:
    """Return each arm's guidance on `task`. `starts` gives each arm's starting tree."""
    loaded = {name: load_tree(name, blobs) for name in set(starts.values())}
    return {
        arm.name: ArmGuidance(arm, loaded[starts[arm.name]], join_prompts(arm, task, blobs), blobs)
        for arm in experiment.arms
    }


def join_prompts(arm: Arm, task: Task, blobs: BlobStore) -> str:
    """Return all that an arm says to its agents on a task: each phase's prompt, and its reply to a question."""
    instruction = blobs.read(task.instruction).decode(errors="replace")
    return "\n".join([*(arm.render_prompt(phase, instruction) for phase in arm.phases), arm.reply or ""])


def normalize_words(text: str) -> str:
    """Return the words of `text` in lower case, single-spaced and unpunctuated, however an agent quoted it."""
    return " ".join(_WORD.findall(html.unescape(text).lower()))


def searchable_text(texts: Iterable[str]) -> str:
    """Normalize several texts and join them into one string, in which phrases can be searched for."""
    return " " + " \n ".join(map(normalize_words, texts)) + " "


def skill_path_phrase(skill: str) -> str:
    """Return the phrase by which a request names the skill's SKILL.md."""
    return searchable_text([f"{skill}/SKILL.md"])


def normalized_lines(text: str) -> list[str]:
    """Return, normalized, the lines of a Markdown file that any agent passes on to its model unchanged."""
    body = _COMMENT.sub("\n", split_front_matter(text)[1])
    return [found for line in body.splitlines() if not _EXPANDED.search(line) and (found := normalize_words(line))]


def first_words(line: str, most: int = _PHRASE_WORDS) -> str:
    """Return the first few words of a line."""
    return " ".join(line.split()[:most])[:200]


def _closing_phrase(lines: list[str]) -> str:
    """Return the last phrase of a file that does not also come earlier, by which a cut-off copy is told."""
    whole = "\n".join(lines)
    tails = [" ".join(line.split()[-_PHRASE_WORDS:])[-200:] for line in reversed(lines[-200:])]
    # A word or two, such as "done", is in any request.
    return next((tail for tail in tails if len(tail) >= 12 and whole.count(tail) == 1), tails[0])


def is_distinctive(phrase: str) -> bool:
    """Return whether a phrase is long enough not to appear in a request by chance."""
    return len(phrase) >= _MIN_DISTINCTIVE_LENGTH
