"""Chooses the parts of delivered work that the judge is shown, and masks whatever would reveal the arm.

Files that any arm adds or removes, and a method's own files, are hidden in every arm unless a reference changes them.
The names of arms, levels, methods, skills and MCP servers become MASKED, except for very short names and words that the
task or everyday English also uses.
"""

import builtins
import keyword
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from fairtrial.core.globs import matching_paths
from fairtrial.core.text import escape_unprintable
from fairtrial.core.values import Value
from fairtrial.model.activity import Activity
from fairtrial.model.experiment import Experiment, Task
from fairtrial.model.outcome import COMMIT_NAME, REPLY_NAME, Citation
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, TreeEntry, changed_files, load_changes, load_tree

MASKED_NAME = "MASKED"
_MAX_WORK_CHARS, _MAX_CONTEXT_CHARS = 300_000, 40_000
_MAX_LINE_CHARS, _MAX_FILE_BYTES, _MAX_OMITTED_LISTED = 1000, 2_000_000, 100
_MAX_REPLY_CHARS = 100_000  # and as many again for the commit messages
# Arms are often named for one of these. Masking it would change a sentence, and no agent knows its arm's name.
_PROSE_WORDS = (
    "with without old new before after control baseline plain treated treatment right wrong good bad yes off "
    "first second short long small large big cheap current previous main skill plugin rules both none"
)
_LANGUAGE_WORDS = " ".join([*keyword.kwlist, *dir(builtins), "self main default null new"])


class Blinding(Value):
    """The files to hide and the names to mask, so that the judge cannot tell which arm did some work."""

    hidden: tuple[str, ...] = ()  # globs of files
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class ShownFile:
    """One file as the judge sees it."""

    path: str  # as delivered
    state: str  # new, changed or unchanged; or reply or commit
    lines: list[str]  # each with its number and its mark


@dataclass
class JudgeView:
    """The files of one piece of work that the judge is shown, and a list of those left out."""

    files: dict[str, ShownFile] = field(default_factory=dict)  # by the path that the judge sees
    omitted: list[str] = field(default_factory=list)  # each a path, and why
    is_truncated: bool = False  # some changed text did not fit


def make_blinding(experiment: Experiment, task: Task, blobs: BlobStore) -> Blinding:
    """List the files and names that would reveal any arm. All arms share the list, so a gap reveals nothing."""
    arms = experiment.arms
    methods = [method for arm in arms for method in arm.methods]
    given = {path for arm in arms for files in arm.files for path in load_tree(files, blobs)}
    ablated = set(experiment.ablation.paths if experiment.ablation else ())
    # By path, since a glob of `remove` could also match new files, which are work.
    repo = load_tree(task.repo, blobs) if any(arm.remove for arm in arms) else {}
    removed = {path for arm in arms for path in matching_paths(arm.remove, repo)}
    groups = [*(method.own_files for method in methods), tuple(map(_literal_glob, sorted(given | removed | ablated)))]
    hidden = [glob for group in dict.fromkeys(groups) for glob in group]
    # A file that a reference changes is the work itself, whoever else touches it, unless it shows a trial's sections.
    work = sorted({path for ref in task.references for path in load_changes(ref.changes, blobs)} - ablated)
    names = {name for arm in arms for name in (arm.name, *arm.levels.values(), *arm.skills, *arm.mcp)}
    for plugin in (plugin for arm in arms for plugin in arm.plugins):
        # Commands are often plain words, such as "review", and masking those would spoil the sentences that are judged.
        names |= {plugin.name, *plugin.servers, *(skill for skill in plugin.skills if not skill.isalpha())}
    return Blinding(
        hidden=(*hidden, *(f"!{_literal_glob(path)}" for path in work if hidden)),
        names=tuple(sorted(names | {method.name for method in methods})),
    )


def _literal_glob(path: str) -> str:
    return "/" + re.sub(r"([\\*?\[\] ])", r"\\\1", path)


def build_judge_view(
    task: Task, prepared: Tree, delivered: Tree, blinding: Blinding, blobs: BlobStore, activity: Activity | None = None
) -> JudgeView:
    """Select for the judge any reply and commits, the files that the arm changed, and unchanged ones while they fit."""
    repo, view = load_tree(task.repo, blobs), JudgeView()
    hidden = set(matching_paths(blinding.hidden, {*prepared, *delivered}))
    work = [path for path in changed_files(prepared, delivered) if path not in hidden]
    # Files that set-up made or changed are neither work nor context.
    context = [path for path in sorted(delivered.keys() - hidden - set(work)) if delivered[path] == repo.get(path)]
    statements = [str(check.value) for check in task.checks_of_kind("judge")]
    mask = _make_name_masker(task, repo, blinding.names, blobs, [] if activity is None else [_PROSE_WORDS, *statements])
    if activity:
        _add_activity(view, activity, mask)

    def show(path: str, state: str, text: str, old: str) -> int:
        name = _escape_line_breaks(mask(path))
        while name in view.files:
            name += "~"
        lines = _number_lines(mask(text), set(mask(old).split("\n")))
        view.files[name] = ShownFile(path, state, lines)
        return len(name) + 100 + sum(map(len, lines))

    space = _MAX_WORK_CHARS
    # Smallest first, so that one generated file cannot push out all the rest.
    for path in sorted(work, key=lambda path: _file_size(delivered.get(path), blobs)):
        size = _file_size(delivered.get(path), blobs)
        if path not in delivered:
            if path in repo:
                view.omitted.append(f"{_escape_line_breaks(mask(path))} (deleted)")
        elif (text := _read_showable_text(delivered[path], blobs)) is None and size <= _MAX_FILE_BYTES:
            view.omitted.append(f"{_escape_line_breaks(mask(path))} (not text)")
        elif text is None or size > space:
            view.omitted.append(f"{_escape_line_breaks(mask(path))} (too large to show)")
            view.is_truncated = True
        else:
            old = _read_showable_text(repo.get(path), blobs) or ""
            space -= show(path, "changed" if path in repo else "new", text, old)
            view.is_truncated |= any(len(line) > _MAX_LINE_CHARS for line in text.split("\n"))
    space = min(space, _MAX_CONTEXT_CHARS)
    for path in context:
        if _file_size(delivered[path], blobs) <= space and (text := _read_showable_text(delivered[path], blobs)):
            space -= show(path, "unchanged", text, text)
    del view.omitted[_MAX_OMITTED_LISTED:]
    return view


def _add_activity(view: JudgeView, activity: Activity, mask: Callable[[str], str]) -> None:
    """Show the reply and each commit message as a file. A long line is a paragraph, so it is wrapped and not cut."""
    commits = {f"{COMMIT_NAME}-{number}": text for number, text in enumerate(activity.commits or (), 1)}
    for state, texts in (("reply", {REPLY_NAME: activity.reply or ""}), ("commit", commits)):
        space = _MAX_REPLY_CHARS
        for name, text in texts.items():
            view.is_truncated |= len(text) > space
            if text.strip() and space > 0:
                lines = mask(text[:space]).replace("\r\n", "\n").rstrip().split("\n")
                wrapped = (
                    textwrap.fill(line, _MAX_LINE_CHARS) if len(line) > _MAX_LINE_CHARS else line for line in lines
                )
                view.files[name] = ShownFile(name, state, _number_lines("\n".join(wrapped), set()))
            space -= len(text)


def quote_citation(view: JudgeView, citation: Citation) -> str:
    """Return the lines that the judge cites as it saw them, after their place. A long passage is cut."""
    shown = (file for file in view.files.values() if file.path.encode(errors="replace").decode() == citation.path)
    text = "\n".join(line.partition(" ")[2] for line in next(shown).lines[citation.first - 1 : citation.last])
    place = f"{citation.first}-{citation.last}" if citation.last > citation.first else citation.first
    return f"{citation.path}:{place}: {text if len(text) <= _MAX_LINE_CHARS else text[:_MAX_LINE_CHARS] + '…'}"


def _file_size(entry: TreeEntry | None, blobs: BlobStore) -> int:
    return blobs.path(entry.blob).stat().st_size if entry and entry.blob else 0


def _read_showable_text(entry: TreeEntry | None, blobs: BlobStore) -> str | None:
    if entry is None or entry.kind not in ("file", "exec") or _file_size(entry, blobs) > _MAX_FILE_BYTES:
        return None
    data = blobs.read(entry.blob)
    return None if b"\0" in data else data.decode(errors="replace").replace("\r\n", "\n")


def _escape_line_breaks(text: str) -> str:
    """Spell out line breaks and control characters, so that nothing delivered can begin a line of the prompt."""
    return re.sub("[\n\u2028\u2029]", lambda match: ascii(match[0])[1:-1], escape_unprintable(text))


def _number_lines(text: str, old: set[str]) -> list[str]:
    lines = text.removesuffix("\n").split("\n") if text else []
    return [
        f"{number}{'|' if line in old or not line.strip() else '+'} {_escape_line_breaks(line[:_MAX_LINE_CHARS])}"
        + (" [cut]" if len(line) > _MAX_LINE_CHARS else "")
        for number, line in enumerate(lines, 1)
    ]


def _make_name_masker(
    task: Task, repo: Tree, names: Iterable[str], blobs: BlobStore, also_ordinary: list[str]
) -> Callable[[str], str]:
    """Return a function that masks `names`, except any that the task or the language uses, such as `None`."""
    solved = [item for ref in task.references for item in load_changes(ref.changes, blobs).items()]
    texts, space = [_LANGUAGE_WORDS, *also_ordinary, blobs.read(task.instruction).decode()], _MAX_FILE_BYTES
    for path, entry in [*solved, *repo.items()]:
        if space > 0:
            texts += [path, _read_showable_text(entry, blobs) or ""]
            space -= len(texts[-1]) + 100
    ordinary = "\n".join(texts)
    distinctive = [name for name in sorted(names, key=len, reverse=True) if len(name) > 2 and not name.isdigit()]
    patterns = map(_name_pattern, distinctive)
    revealing = [pattern for pattern in patterns if not re.search(pattern, ordinary, re.IGNORECASE)]
    found = re.compile("|".join(revealing) or "(?!)", re.IGNORECASE)
    return lambda text: found.sub(MASKED_NAME, text)


def _name_pattern(name: str) -> str:
    spelt = "[-_ ]?".join(map(re.escape, re.split("[-_ ]+", name.strip("-_ ") or name)))
    return rf"(?<![a-z0-9])(?=\S){spelt}(?![a-z0-9])"
