"""Reads the one or two versions of the treatment that `init` compares, in the form that the chosen agent takes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.agents.base import Agent
from fairtrial.core.errors import BadInput
from fairtrial.core.text import join_names
from fairtrial.scaffold.agent_choice import choose_agent
from fairtrial.scaffold.old_version import read_old_version
from fairtrial.scaffold.options import CompareOptions
from fairtrial.scaffold.reading import TreatmentReader
from fairtrial.scaffold.sham import require_sham_possible
from fairtrial.scaffold.treatment import Treatment


@dataclass(frozen=True)
class Versions:
    """The treatment, the old version that `--against` names if any, and the agent that gets them."""

    agent: Agent
    new: Treatment
    old: Treatment | None

    @property
    def notes(self) -> list[str]:
        """The notes on both versions, each once."""
        of_old = [note for note in self.old.notes if note not in self.new.notes] if self.old else []
        return [*self.new.notes, *(f"Old version: {note}" for note in of_old)]

    def __iter__(self) -> Iterator[Treatment]:
        return iter([self.new, self.old] if self.old else [self.new])

    def describe(self) -> str:
        """Return what is compared, as in "codex with and without AGENTS.md"."""
        return f"{self.agent.name} with {'two versions of' if self.old else 'and without'} {self.new.label}"

    def require_folder_outside(self, folder: Path) -> None:
        """Raise BadInput if the experiment would lie inside a version, whose next copy would then hold its answers."""
        for treatment in self:
            if origin := next((path for path in treatment.origins if folder.resolve().is_relative_to(path)), None):
                beside = os.path.relpath(origin.with_name(f"{origin.name}-experiment"))
                raise BadInput(f"{folder} is inside {treatment.label}. Name a folder outside it, such as {beside}.")


def read_versions(path: Path, options: CompareOptions, reader: TreatmentReader) -> Versions:
    """Read the treatment at `path` and any old version, and choose the agent. Raise BadInput if they cannot differ."""
    new = reader.read(path)
    try:
        agent = _choose_agent_for(new, options)
    except BadInput:
        # A plugin of skills alone loses nothing as a folder of skills. --from-repo has always taken one as that.
        if not (new.kind == "plugin" and new.skills and (options.repo or not new.other_parts)):
            raise
        reader, lost = replace(reader, skills_only=True), f", and not its {join_names(new.other_parts, 7)}"
        note = f"Only the skills of {new.label} are tested{lost if new.other_parts else ''}."
        new = reader.read(path).with_note(note)
        agent = _choose_agent_for(new, options)
    if options.against is None:
        return Versions(agent, new.adapt_to(agent), None)
    old = read_old_version(options.against, path, options.repo and options.repo.path, reader)
    if old.kind != new.kind and not (old.is_guidance and new.is_guidance):
        raise BadInput(f"--against names {old.label}, which is no version of {new.label}. Name two of one kind.")
    new, old = new.adapt_to(agent), old.adapt_to(agent)
    if new.files == old.files or (new.is_guidance and new.inlined == old.inlined):
        raise BadInput(
            f"--against: {options.against} and {options.treatment} give the agent the same files, so there is nothing "
            "to compare. Name an older version, or leave out --against to compare it with nothing."
        )
    return Versions(agent, new, old)


def _choose_agent_for(treatment: Treatment, options: CompareOptions) -> Agent:
    if options.sham:
        require_sham_possible(treatment)
    rate, may_install = treatment.rate_suitability, options.repo is None
    try:
        return choose_agent(
            options.agent, options.model, treatment.label, rate, base_url=options.base_url, may_install=may_install
        )
    except BadInput as error:
        if treatment.kind == "plugin" and treatment.skills and (options.agent or options.model):
            raise BadInput(f"{error} To test only its skills, on any agent, give their folder to --compare.") from None
        raise
