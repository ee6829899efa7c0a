"""Decides which of a record's files an export withholds, and reads and writes the list of them.

An evidence file is also left out if it quotes a withheld line of 16 characters or more, not counting punctuation.
`verify` still checks any listed path that is present. A file under 8 bytes that an agent also delivered stays, unless
`source` is withheld.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fairtrial.core import limits
from fairtrial.core.errors import CheckFailed
from fairtrial.core.files import read_untrusted_file
from fairtrial.model.experiment import Experiment
from fairtrial.record.contents import (
    CHECK_QUOTES_FILE,
    COMMITS_FILE,
    REGRADE_PREFIX,
    REPLY_FILE,
    SUITE_OUTPUT_NAME,
    all_activities,
    all_change_sets,
    blob_path,
    evidence_files,
    frozen_trees,
)
from fairtrial.record.history import History
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_changes

WITHHELD_FILE = "withheld.json"
WITHHOLDING_KINDS = ("suites", "references", "source", "transcripts")
_TRANSCRIPT_NAME = re.compile(r"\d+-.*\.(prompt\.txt|stdout\.txt|stderr\.txt|trajectory\.json)")
_SAID_FILES = (REPLY_FILE, COMMITS_FILE, CHECK_QUOTES_FILE)
_MIN_QUOTE_LENGTH = 16  # a shorter line, such as "import os", gives nothing away
_ESCAPE = re.compile(rb"\\+(?:[nrt]|u[0-9a-fA-F]{4})|&#?\w{2,6};")
_WORD = re.compile(rb"[A-Za-z0-9]+")


class WithheldList(NamedTuple):
    """The content of withheld.json: the kinds of content that an export withholds, and the paths left out."""

    kinds: tuple[str, ...]
    paths: frozenset[str]

    def encode(self) -> bytes:
        """Return the list as the bytes of withheld.json."""
        return (json.dumps({"kinds": self.kinds, "paths": sorted(self.paths)}, indent=1) + "\n").encode()


class ContentPrivacy(NamedTuple):
    """A record's content, sorted into what is to be withheld and what must stay."""

    private: set[str]  # blobs
    public: set[str]  # frozen inputs that stay, even if something private has the same content
    evidence: set[str]  # paths that go whatever they hold

    def withheld_paths(self) -> set[str]:
        """Return the paths in the record that an export leaves out."""
        return {blob_path(blob) for blob in self.private - self.public} | self.evidence


def read_withheld(folder: Path) -> WithheldList:
    """Read a record's withheld.json. Raise CheckFailed if it is malformed."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        found = json.loads(read_untrusted_file(folder / WITHHELD_FILE, 256 * limits.MB) or b"")
        if set(found["kinds"]) <= set(WITHHOLDING_KINDS) and all(isinstance(path, str) for path in found["paths"]):
            return WithheldList(tuple(found["kinds"]), frozenset(found["paths"]))
    raise CheckFailed(f"{WITHHELD_FILE} is not a list of what was withheld.")


def classify_content(history: History, blobs: BlobStore, kinds: Collection[str]) -> ContentPrivacy:
    """Sort a record's blobs and evidence into private and public, when `kinds` are withheld."""
    # Lists of files are never private: they are what keeps the hash of each withheld file.

    def content(trees: Iterable[str]) -> set[str]:
        return {e.blob for tree in trees for e in load_changes(tree, blobs).values() if e and e.blob}

    private: set[str] = set()
    public = all_change_sets(history)
    for _, registration in history.registrations:
        experiment = registration.experiment
        folders = tuple(f"{task.folder}/references/" for task in experiment.tasks)
        given = {name: blob for name, blob in experiment.inputs.items() if name.startswith(folders)}
        patches = {blob for name, blob in given.items() if not name.endswith("/")}
        references = {*given.values(), *(r.changes for task in experiment.tasks for r in task.references)} - patches
        references |= {r.solution.folder for task in experiment.tasks for r in task.references if r.solution}
        suites = {task.suite.tests for task in experiment.tasks if task.suite and task.suite.tests}
        repos = {task.repo for task in experiment.tasks}
        starts = {tree for by_arm in registration.starts.values() for tree in by_arm.values()}
        treatments = {experiment.tools, *(t for arm in experiment.arms for t in (*arm.files, *arm.skills.values()))}
        treatments |= {plugin.files for arm in experiment.arms for plugin in arm.plugins}
        contexts, graders = _harbor_image_contexts(experiment)
        repos |= contexts
        public |= {e.blob for tree in contexts if (e := load_changes(tree, blobs).get("Dockerfile"))}
        others = frozen_trees(registration) - references - suites - repos - starts - graders
        public |= frozen_trees(registration) | (set(experiment.file_hashes()) - patches)
        public |= content(filter(None, others | treatments))
        (private if "suites" in kinds else public).update(content(suites))
        (private if "source" in kinds else public).update(content(repos))
        # A reference is an edited copy of the source. One that is kept must not keep a withheld suite's files.
        if "references" in kinds or "source" in kinds:
            private |= content(references) | patches
    if "source" in kinds:
        private |= content(all_change_sets(history))
    evidence = {path for path in evidence_files(history) if _is_evidence_withheld(kinds, path.split("/")[-1])}
    if "transcripts" in kinds:
        # A reply may be the very text of a delivered file, which a replay needs and which this does not hide.
        activities = all_activities(history)
        said = content(activities) - content(all_change_sets(history) - activities) - public
        evidence |= set(map(blob_path, said))
    return ContentPrivacy(private, public, evidence)


def _harbor_image_contexts(experiment: Experiment) -> tuple[set[str], set[str]]:
    """Return the build folders that hold Harbor tasks' source, and those that only join such a folder to a suite."""
    tasks = [task for task in experiment.tasks if task.harbor]
    contexts = {experiment.inputs.get(f"{task.folder}/environment/") for task in tasks}
    contexts |= {image.context for task in tasks if (image := task.environment.image)}
    graders = {image.context for task in tasks if (image := task.with_grading_image().environment.image)}
    return set(filter(None, contexts)), set(filter(None, graders - contexts))


def _is_evidence_withheld(kinds: Collection[str], name: str) -> bool:
    if SUITE_OUTPUT_NAME.match(name):
        return "suites" in kinds
    name = REGRADE_PREFIX.sub("", name, count=1)
    if _TRANSCRIPT_NAME.fullmatch(name) or name.startswith("judge.") or name in _SAID_FILES:
        return "transcripts" in kinds or "source" in kinds
    return "source" in kinds and name == "delivered.diff"


class QuoteDetector:
    """Finds lines of private files in other text, whatever a diff, JSON or XML did to their punctuation."""

    def __init__(self, private: Iterable[bytes], public: Iterable[bytes]) -> None:
        lines = set(_quotable_lines(private))
        if lines:
            lines.difference_update(_quotable_lines(public))
        self._by_start: dict[bytes, list[bytes]] = defaultdict(list)
        for line in lines:
            self._by_start[line[:_MIN_QUOTE_LENGTH]].append(line)

    def is_quoted_in(self, text: bytes) -> bool:
        """Return whether `text` holds a line that is in a private file and in no public one."""
        words = _strip_punctuation(text) if self._by_start else b""
        starts = (match.start() for match in _WORD.finditer(words))
        pairs = ((at, line) for at in starts for line in self._by_start.get(words[at : at + _MIN_QUOTE_LENGTH], ()))
        return any(words.startswith(line, at) for at, line in pairs)


def _strip_punctuation(text: bytes) -> bytes:
    return b" ".join(_WORD.findall(_ESCAPE.sub(b" ", text)))


def _quotable_lines(texts: Iterable[bytes]) -> Iterable[bytes]:
    lines = (_strip_punctuation(line) for text in texts for line in text.splitlines())
    return (line for line in lines if len(line) >= _MIN_QUOTE_LENGTH)
