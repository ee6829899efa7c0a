"""Reads the guidance that sets an arm apart from the control, to measure it and to look for rules in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.model.experiment import Arm
from fairtrial.model.registration import Registration
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, load_tree, read_tree_text

_GUIDANCE_ENDINGS = (".md", ".mdc", ".markdown", ".txt", ".rst", "rules")
_MAX_TASKS_READ = 20  # a treatment is nearly always the same on all, and every report pays for reading their trees
_PROMPT_SUFFIX = "prompt_suffix"
_WORD = re.compile(r"[^\W_]+")
_MAX_RULE_LENGTH = 2000
_MARKUP = re.compile(r"\]\([^()\s]{0,500}\)|</?[a-zA-Z_-]{1,40}>|<!--.*?(?:-->|\Z)", re.DOTALL)
_CLOSING_COMMANDS = re.compile(r"(?<!\S)`[^`]*(?:`, `[^`]*)*`?$")


@dataclass(frozen=True)
class TreatmentText:
    """The guidance in which one arm and the control differ."""

    files: dict[str, int]  # the characters of each file that only the arm has, or has another version of
    control_files: dict[str, int]  # the same of the control
    words: str  # of those files and of the arm's own prompts
    control_words: str  # of all that the control is given

    def has_rule(self, rule: str) -> bool:
        """Return whether the treatment holds a rule word for word."""
        return _holds(self.words, rule)

    def control_has_rule(self, rule: str) -> bool:
        """Return whether the control is given that rule too."""
        return _holds(self.control_words, rule)


def read_treatment_text(registration: Registration, name: str, blobs: BlobStore | None) -> TreatmentText | None:
    """Return what sets the arm of this name apart, or None if this copy of the record lacks some of it."""
    if blobs is None:
        return None
    experiment = registration.experiment
    arm, control = experiment.arm(name), experiment.arm(experiment.design.control)
    try:
        own, of_control = _read_installed(arm, blobs), _read_installed(control, blobs)
        shared = [text for path, text in of_control.items() if own.get(path) == text]
        own, of_control = _subtract(own, of_control), _subtract(of_control, own)
        for starts in list(registration.starts.values())[:_MAX_TASKS_READ]:
            if starts[arm.name] != starts[control.name]:
                tree, control_tree = load_tree(starts[arm.name], blobs), load_tree(starts[control.name], blobs)
                # A file that each task's commit has in its own version counts in that of the first task.
                own = dict(_read_documents(tree, control_tree, blobs)) | own
                of_control = dict(_read_documents(control_tree, tree, blobs)) | of_control
        shared += [text for files in control.files for _, text in _read_documents(load_tree(files, blobs), {}, blobs)]
    except (BadInput, CheckFailed, OSError, KeyError):
        return None
    prompts, control_prompts = ({phase.prompt for phase in each.phases} for each in (arm, control))
    return TreatmentText(
        files=_count_characters(own),
        control_files=_count_characters(of_control),
        words="\n".join(map(_list_words, [*own.values(), *(prompts - control_prompts)])),
        control_words="\n".join(map(_list_words, [*of_control.values(), *shared, *control_prompts])),
    )


def _read_installed(arm: Arm, blobs: BlobStore) -> dict[str, str]:
    """Return the guidance that an arm has outside the task's tree, by a name for each piece."""
    texts = {_PROMPT_SUFFIX: arm.prompt_suffix} if arm.prompt_suffix else {}
    for name, folder in (*arm.skills.items(), *((plugin.name, plugin.files) for plugin in arm.plugins)):
        texts |= {f"{name}/{path}": text for path, text in _read_documents(load_tree(folder, blobs), {}, blobs)}
    return texts


def _subtract(texts: dict[str, str], others: dict[str, str]) -> dict[str, str]:
    return {path: text for path, text in texts.items() if others.get(path) != text}


def _read_documents(tree: Tree, other: Tree, blobs: BlobStore) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each document of `tree` that `other` lacks, or has in another version."""
    for path, entry in sorted(tree.items(), key=lambda item: (item[1].kind == "link", item[0])):
        if (
            path.endswith(_GUIDANCE_ENDINGS)
            and other.get(path) != entry
            and (text := read_tree_text(tree, path, blobs))
        ):
            yield path, text


def _count_characters(texts: dict[str, str]) -> dict[str, int]:
    """Return each file's length. One that is laid in under two names, for two agents, counts once."""
    first_paths: dict[str, str] = {}
    for path, text in texts.items():
        first_paths.setdefault(text, path)
    return {path: len(text) for text, path in sorted(first_paths.items(), key=lambda item: item[1])}


def _list_words(text: str) -> str:
    """Return a text's words between single spaces, less its markup and its comments."""
    return f" {' '.join(_WORD.findall(_MARKUP.sub(' ', text)))} "


def _holds(words: str, rule: str) -> bool:
    """Return whether `words` has every piece of a rule.

    A quoted rule may be put together from a heading, a colon, an item, and some commands from the block below it.
    """
    rule = re.sub(r"\w*…$", "", rule[:_MAX_RULE_LENGTH].strip())  # shortening may have cut a word
    closing = _CLOSING_COMMANDS.search(rule)
    prose, commands = (rule[: closing.start()], closing[0].split("`")) if closing else (rule, [])
    pieces = [found for piece in (*re.split(": |…", prose), *commands) if (found := _list_words(piece)).strip()]
    # Case is kept, or "Update the changelog" would be found in "Do not update the changelog".
    return bool(pieces) and all(piece in words for piece in pieces)
