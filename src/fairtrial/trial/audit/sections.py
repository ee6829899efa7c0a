"""Checks from a phase's requests that a trial of an ablation got each of its sections, and none of the others."""

from collections.abc import Callable, Collection, Iterator, Sequence

from fairtrial.core.values import Value
from fairtrial.model.experiment import Ablation
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.audit.guidance import first_words, is_distinctive, normalized_lines, searchable_text

_MAX_PHRASES = 12


class ExpectedSection(Value):
    """One section of an ablated file, with phrases from end to end of it that nothing else given to the trial has."""

    name: str
    phrases: tuple[str, ...]

    @property
    def label(self) -> str:
        """How a message names it."""
        return f'the section "{self.name}"'


class ExpectedSections(Value):
    """The sections that one trial's requests must hold, and those that they must not."""

    included: tuple[ExpectedSection, ...] = ()
    excluded: tuple[ExpectedSection, ...] = ()
    paths: tuple[str, ...] = ()  # of the file in the tree
    skill: str | None = None
    on_request: tuple[str, ...] = ()  # agents that load no file by themselves, and that a prompt tells to read it
    is_whole: bool = False  # as in the rehearsal and the pilot


def expect_sections(
    ablation: Ablation, positions: Collection[int] | None, prompts: str, blobs: BlobStore
) -> ExpectedSections:
    """Return what shows each section, in a trial that has those at `positions`, or all for None."""
    opening, parts = ablation.read_parts(blobs)
    lines = [normalized_lines(part) for part in parts]
    has = [positions is None or position in positions for position in range(len(parts))]
    fixed = searchable_text([*prompts.splitlines(), *opening.splitlines()])
    given = [searchable_text(part.splitlines()) if is_in else "" for part, is_in in zip(parts, has, strict=True)]
    included, excluded = [], []
    for position, section in enumerate(ablation.sections):
        elsewhere = "".join([fixed, *given[:position], *given[position + 1 :]])
        if has[position]:
            included.append(ExpectedSection(name=section.name, phrases=_proof_of_arrival(lines[position], elsewhere)))
        else:
            excluded.append(ExpectedSection(name=section.name, phrases=_signs_of_leak(lines[position], elsewhere)))
    return ExpectedSections(
        included=tuple(section for section in included if section.phrases),
        excluded=tuple(section for section in excluded if section.phrases),
        paths=ablation.paths,
        skill=ablation.skill,
        is_whole=positions is None,
    )


def _proof_of_arrival(lines: list[str], elsewhere: str) -> tuple[str, ...]:
    """Choose the openings of some lines, and the end of the last, by which a section that was cut off is told."""
    last_words = [" ".join(line.split()[-12:])[-200:] for line in lines[-1:]]
    return _spread([phrase for phrase in (*map(first_words, lines), *last_words) if phrase not in elsewhere])


def _signs_of_leak(lines: list[str], elsewhere: str) -> tuple[str, ...]:
    """Choose phrases that would not be in a request by chance. A short one must then be a whole line there."""
    own = [line for line in lines if first_words(line) not in elsewhere]
    long = [phrase for phrase in map(first_words, own) if is_distinctive(phrase)]
    return _spread(long or [f"\n {line} \n" for line in own if " " in line])


def _spread(phrases: list[str]) -> tuple[str, ...]:
    """Keep a few phrases at even steps, with the first and the last."""
    phrases = list(dict.fromkeys(phrases))
    if len(phrases) <= _MAX_PHRASES:
        return tuple(phrases)
    return tuple(phrases[step * (len(phrases) - 1) // (_MAX_PHRASES - 1)] for step in range(_MAX_PHRASES))


def find_missing_sections(
    sections: Sequence[ExpectedSection], given: str, results: Callable[[], str]
) -> Iterator[tuple[str, str]]:
    """Yield each section that neither the prompts nor the tools' results hold in full, with how it failed."""
    for section in sections:
        missing = [phrase for phrase in section.phrases if phrase not in given and phrase not in results()]
        # A short phrase, such as a heading, may be there by chance.
        if any(is_distinctive(phrase) and phrase not in missing for phrase in section.phrases) and missing:
            yield section.label, "reached the model only in part"
        elif missing:
            yield section.label, "never reached the model"


def find_leaked_sections(expected: ExpectedSections, text: Callable[[], str]) -> Iterator[str]:
    """Yield each section that the trial should lack, and most of whose phrases are in `text`."""
    for section in expected.excluded:
        if 2 * sum(phrase in text() for phrase in section.phrases) > len(section.phrases):
            yield section.label
