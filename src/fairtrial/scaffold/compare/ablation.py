"""The part of `init --ablate` that prepares the file and lists its sections.

It tests an instruction file with the text of its imports, or the body of a SKILL.md. A skill's front matter and other
files are in every trial.
"""

from dataclasses import replace

from fairtrial.agents.base import Agent
from fairtrial.config.sections import decode_ablated_file, split_sections
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.errors import BadInput
from fairtrial.core.text import format_count
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.trees.blobs import BlobStore


def require_ablation_possible(treatment: Treatment) -> None:
    """Raise BadInput unless the treatment is one instruction file or one skill."""
    if treatment.kind == "instructions" or (treatment.kind == "skills" and len(treatment.skills) == 1):
        return
    remedy = f"Name one instruction file, or one skill's {SKILL_FILE}."
    if treatment.skills:
        remedy = f"Name one skill's file, such as {next(iter(treatment.skills.values())) / SKILL_FILE}."
    elif treatment.kind == "rules":
        remedy = "Name one of their files."
    raise BadInput(f"--ablate splits one file into sections, and --compare names {treatment.label}. {remedy}")


def prepare_for_ablation(treatment: Treatment, agent: Agent) -> Treatment:
    """Return the treatment with its imports in its one file, which keeps its name until a trial gets it."""
    if treatment.kind != "instructions":
        return treatment
    if treatment.files != treatment.inlined:
        note = f"Each import in {treatment.label} is replaced by its text, so that it comes and goes with a section."
        treatment = replace(treatment, files=treatment.inlined).with_note(note)
    return replace(treatment, notes=treatment.adapt_to(agent).notes)


def find_ablated_path(treatment: Treatment) -> str:
    """Return the path, among a prepared treatment's files, of the one whose sections are tested."""
    return f"{next(iter(treatment.skills))}/{SKILL_FILE}" if treatment.skills else next(iter(treatment.files))


def describe_sections(treatment: Treatment, blobs: BlobStore) -> list[str]:
    """Return lines that list the sections of a prepared treatment. Raise BadInput if it has too few or too many."""
    path = find_ablated_path(treatment)
    text = decode_ablated_file(blobs.read(treatment.files[path].blob), path)
    sections = split_sections(text, path)
    lines = [f"{path} has {format_count(len(sections), 'section')}:"]
    for number, section in enumerate(sections, 1):
        lines.append(f"{number:4}. {section.name} ({format_count(section.characters, 'character')})")
    if opening := len(text) - sum(section.characters for section in sections):
        lines.append(f"Every trial gets what comes before the first ({format_count(opening, 'character')}).")
    return lines
