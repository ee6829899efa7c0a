"""Warns when an arm's prompts, files or skills describe the very change that a task asks for."""

import re
from collections.abc import Iterable, Iterator, Mapping

from fairtrial.config.skills import without_evals
from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.core.values import StoredFinding
from fairtrial.leakcheck import edits
from fairtrial.leakcheck.definitions import find_definitions
from fairtrial.leakcheck.edits import IDENTIFIER, FileEdit, detect_language, is_code_like_name
from fairtrial.leakcheck.fix_leaks import FixLeakDetector
from fairtrial.leakcheck.instructions import InstructionChecker
from fairtrial.leakcheck.required_names import is_phrase
from fairtrial.model.experiment import Arm, Experiment, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_tree, read_entry_text

_MAX_TREATMENT_FILES = 200
_MIN_QUOTE_LENGTH = 20
_MIN_SHARED_CODE_LINES = 3  # two programs share a line or two by chance
_COMMON_WORD = re.compile(
    r"(?i)main|that|this|with|when|from|into|than|then|should|must|make|only|also|each|every|code|tests?|file|function"
)


def find_treatment_leaks(experiment: Experiment, blobs: BlobStore) -> Iterator[StoredFinding]:
    """Yield a warning for each arm whose own prompts, files or skills give away the fix of some task."""
    # Only arms with agents are checked, since a command may be a stand-in that is meant to know the answer.
    arms = {arm.name: _read_arm_texts(arm, blobs) for arm in experiment.arms if any(p.agent for p in arm.phases)}
    shared = set.intersection(*(set(texts.items()) for texts in arms.values())) if len(arms) > 1 else set()
    own = {arm: dict(item for item in texts.items() if item not in shared) for arm, texts in arms.items()}
    if experiment.ablation and arms:  # its arms are alike, and what differs between trials is the file
        own = {"": {experiment.ablation.file: "".join(experiment.ablation.read_parts(blobs)[1])}}
    leaks: dict[str, dict[str, str]] = {arm: {} for arm, texts in own.items() if texts}
    if not leaks:
        return
    for task in experiment.tasks:
        detector = TreatmentLeakDetector(task, blobs)
        for arm, by_task in leaks.items():
            if leak := detector.find_leak(own[arm]):
                by_task[task.name] = leak
    for arm, by_task in leaks.items():
        if by_task:
            yield make_knows_the_fix_finding("The ablated file" if experiment.ablation else f"The arm {arm}", by_task)


def make_knows_the_fix_finding(who: str, leaks: Mapping[str, str]) -> StoredFinding:
    """Return the warning that a treatment describes some tasks' fixes. `leaks` has the evidence for each task."""
    tasks = join_names([f"{task} ({leak})" for task, leak in leaks.items()], 20)
    return StoredFinding(
        code="knows-the-fix",
        message=f"{who} describes the change that is asked for in {tasks}. A gain there may not carry over to new "
        "work. Remove those tasks, or confirm the gain on tasks that are newer than the treatment.",
    )


def _read_arm_texts(arm: Arm, blobs: BlobStore) -> dict[str, str]:
    """Return an arm's prompts, files, skills and plugins, by the name under which a user would look for each."""
    texts = {f"the prompt of {phase.name}": phase.prompt.replace("{instruction}", "") for phase in arm.phases}
    texts["prompt_suffix"] = arm.prompt_suffix
    folders = [("", load_tree(tree, blobs)) for tree in arm.files]
    folders += [(f"{name}/", without_evals(load_tree(tree, blobs))) for name, tree in arm.skills.items()]
    folders += [(f"{plugin.name}/", load_tree(plugin.files, blobs)) for plugin in arm.plugins]
    files = {prefix + path: entry for prefix, tree in folders for path, entry in tree.items()}
    for path in sorted(files, key=lambda path: not path.endswith(".md"))[:_MAX_TREATMENT_FILES]:
        texts[path] = read_entry_text(files[path], blobs) or ""
    return {name: text for name, text in texts.items() if text.strip()}


class TreatmentLeakDetector:
    """Finds where the texts of a treatment describe the fix of one task."""

    def __init__(self, task: Task, blobs: BlobStore) -> None:
        checker = InstructionChecker(task, blobs)
        self._blobs, self._repo = blobs, checker.repo
        self._edits = [edit for fix in checker.fixes for edit in fix]
        self._all_fixes = FixLeakDetector(self._edits, checker.tests)
        self._each_fix = [FixLeakDetector(fix, checker.tests) for fix in checker.fixes]
        self._subject = set(IDENTIFIER.findall(blobs.read(task.instruction).decode().strip().partition("\n")[0][:300]))
        # In a task that starts from nothing every name is new, and none shows a leak.
        changed = self._edits if any(map(detect_language, self._repo)) else []
        self._old, self._new = _defined_names(changed, is_old=True), _defined_names(changed, is_old=False)

    def find_leak(self, texts: Mapping[str, str]) -> str | None:
        """Describe the first passage in `texts` that reveals the fix and is not in the starting tree, if any."""
        sources = {quote: name for name, text in texts.items() for quote in self._find_suspect_passages(name, text)}
        new = edits.find_names_not_in_tree(sources, self._repo, self._blobs, [edit.path for edit in self._edits])
        return next((f"{sources[quote]} has: {shorten_to_line(quote, 60)}" for quote in sources if quote in new), None)

    def _find_suspect_passages(self, name: str, text: str) -> Iterator[str]:
        quoted = [line for line in self._all_fixes.find_quoted_lines(text) if len(line) >= _MIN_QUOTE_LENGTH]
        if detect_language(name):
            if len(quoted) >= _MIN_SHARED_CODE_LINES:
                yield from quoted
            return
        yield from quoted
        yield from (line for detector in self._each_fix for line in detector.find_fully_quoted_fix(text))
        yield from (word for word in sorted(self._new - self._old) if _mentions_name(text, word))
        messages = (message for edit in self._edits for message in edit.added_strings)
        yield from (each for each in messages if len(each) >= _MIN_QUOTE_LENGTH and is_phrase(each) and each in text)
        yield from self._find_paraphrases(text)

    def _find_paraphrases(self, text: str) -> Iterator[str]:
        """Yield a line of each passage that names the changed code and restates the instruction's first line."""
        anchors = [word for word in self._subject & self._new if _mentions_name(text, word)]
        topic = _word_stems(self._subject - self._new)
        if not (anchors and topic):
            return
        for passage in re.split(r"\n\s*\n|\n(?=\s*[-*#|])", text):
            is_about = any(_mentions_name(passage, anchor) for anchor in anchors)
            if is_about and len(topic & _word_stems(IDENTIFIER.findall(passage))) >= max(2, len(topic) / 2):
                yield next(line.strip() for line in passage.split("\n") if any(a in line for a in anchors))


def _defined_names(fix: list[FileEdit], *, is_old: bool) -> set[str]:
    names = {each.name for edit in fix for each in find_definitions(edit.path, edit.old if is_old else edit.new)}
    return {name for name in names if len(name) > 2 and not (name.endswith("__") or _COMMON_WORD.fullmatch(name))}


def _mentions_name(text: str, name: str) -> bool:
    """Return whether `text` mentions a name. One that is also a plain word must be written as code."""
    if name not in text:
        return False
    word = re.escape(name)
    return bool(re.search(rf"\b{word}\b" if is_code_like_name(name) else rf"\b{word}\(|`(?:\w+\.)*{word}`", text))


def _word_stems(words: Iterable[str]) -> set[str]:
    return {word.lower()[:4] for word in words if len(word) > 3 and not _COMMON_WORD.fullmatch(word)}
