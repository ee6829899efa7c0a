"""What would tell a judge which arm did some work. It is the same for every arm, so its absence tells nothing.

The part of a delivered tree that a judge is shown, with nothing in it that names an arm.
"""

import builtins
import keyword
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from fairtrial.core.globs import matching_paths
from fairtrial.core.text import escape_unprintable
from fairtrial.core.values import Value
from fairtrial.model.experiment import Experiment, Task
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore


class Blinding(Value):
    hidden: tuple[str, ...] = ()  # globs of files
    names: tuple[str, ...] = ()


def make_blinding(experiment: Experiment, task: Task, blobs: BlobStore) -> Blinding:
    arms = experiment.arms
    methods = [method for arm in arms for method in arm.methods]
    given = {path for arm in arms for files in arm.files for path in tree.load_tree(files, blobs)}
    # By path, since a glob of `remove` could also match new files, which are work.
    repo = tree.load_tree(task.repo, blobs) if any(arm.remove for arm in arms) else {}
    removed = {path for arm in arms for path in matching_paths(arm.remove, repo)}
    groups = [*(method.own_files for method in methods), tuple(map(_literal_glob, sorted(given | removed)))]
    hidden = [glob for group in dict.fromkeys(groups) for glob in group]
    # A file that a reference changes is the work itself, whoever else touches it.
    work = sorted({path for ref in task.references for path in tree.load_changes(ref.changes, blobs)})
    names = {name for arm in arms for name in (arm.name, *arm.levels.values(), *arm.skills, *arm.mcp)}
    return Blinding(
        hidden=(*hidden, *(f"!{_literal_glob(path)}" for path in work if hidden)),
        names=tuple(sorted(names | {method.name for method in methods})),
    )


def _literal_glob(path: str) -> str:
    return "/" + re.sub(r"([\\*?\[\] ])", r"\\\1", path)


MASKED_NAME = "MASKED"
_WORK_CHARACTERS, _CONTEXT_CHARACTERS = 300_000, 40_000
_LINE_CHARACTERS, _FILE_BYTES, _MOST_LISTED = 1000, 2_000_000, 100
_LANGUAGE_WORDS = " ".join([*keyword.kwlist, *dir(builtins), "self main default null new"])


@dataclass(frozen=True)
class ShownFile:
    path: str  # as delivered
    state: str
    lines: list[str]  # each with its number and its mark


@dataclass
class JudgeView:
    files: dict[str, ShownFile] = field(default_factory=dict)  # by the path that the judge sees
    omitted: list[str] = field(default_factory=list)  # each a path, and why
    is_truncated: bool = False  # some changed text did not fit


def build_judge_view(
    task: Task, prepared: tree.Tree, delivered: tree.Tree, blind: Blinding, blobs: BlobStore
) -> JudgeView:
    """What the arm changed, and then as much of the task's own tree as fits. What set-up left is neither."""
    repo, view = tree.load_tree(task.repo, blobs), JudgeView()
    hidden = set(matching_paths(blind.hidden, {*prepared, *delivered}))
    work = [path for path in tree.changed_files(prepared, delivered) if path not in hidden]
    context = [path for path in sorted(delivered.keys() - hidden - set(work)) if delivered[path] == repo.get(path)]
    mask = _make_name_masker(task, repo, blind.names, blobs)

    def show(path: str, state: str, text: str, old: str) -> int:
        name = _escape_line_breaks(mask(path))
        while name in view.files:
            name += "~"
        lines = _number_lines(mask(text), set(mask(old).split("\n")))
        view.files[name] = ShownFile(path, state, lines)
        return len(name) + 100 + sum(map(len, lines))

    room = _WORK_CHARACTERS
    # Smallest first, so that one generated file cannot push out all the rest.
    for path in sorted(work, key=lambda path: _file_size(delivered.get(path), blobs)):
        size = _file_size(delivered.get(path), blobs)
        if path not in delivered:
            view.omitted += [f"{_escape_line_breaks(mask(path))} (deleted)"] * (path in repo)
        elif (text := _read_showable_text(delivered[path], blobs)) is None and size <= _FILE_BYTES:
            view.omitted.append(f"{_escape_line_breaks(mask(path))} (not text)")
        elif text is None or size > room:
            view.omitted.append(f"{_escape_line_breaks(mask(path))} (too large to show)")
            view.is_truncated = True
        else:
            room -= show(
                path, "changed" if path in repo else "new", text, _read_showable_text(repo.get(path), blobs) or ""
            )
            view.is_truncated |= any(len(line) > _LINE_CHARACTERS for line in text.split("\n"))
    room = min(room, _CONTEXT_CHARACTERS)
    for path in context:
        if _file_size(delivered[path], blobs) <= room and (text := _read_showable_text(delivered[path], blobs)):
            room -= show(path, "unchanged", text, text)
    del view.omitted[_MOST_LISTED:]
    return view


def _file_size(entry: tree.TreeEntry | None, blobs: BlobStore) -> int:
    return blobs.path(entry.blob).stat().st_size if entry and entry.blob else 0


def _read_showable_text(entry: tree.TreeEntry | None, blobs: BlobStore) -> str | None:
    if entry is None or entry.kind not in ("file", "exec") or _file_size(entry, blobs) > _FILE_BYTES:
        return None
    data = blobs.read(entry.blob)
    return None if b"\0" in data else data.decode(errors="replace").replace("\r\n", "\n")


def _escape_line_breaks(text: str) -> str:
    """Nothing delivered may begin a line of its own."""
    return re.sub("[\n\u2028\u2029]", lambda match: ascii(match[0])[1:-1], escape_unprintable(text))


def _number_lines(text: str, old: set[str]) -> list[str]:
    lines = text.removesuffix("\n").split("\n") if text else []
    return [
        f"{number}{'|' if line in old or not line.strip() else '+'} {_escape_line_breaks(line[:_LINE_CHARACTERS])}"
        + " [cut]" * (len(line) > _LINE_CHARACTERS)
        for number, line in enumerate(lines, 1)
    ]


def _make_name_masker(task: Task, repo: tree.Tree, names: Iterable[str], blobs: BlobStore) -> Callable[[str], str]:
    """A name that the task or the language also uses stays: masking `None` would break one arm's code."""
    solved = [item for ref in task.references for item in tree.load_changes(ref.changes, blobs).items()]
    texts, room = [_LANGUAGE_WORDS, blobs.read(task.instruction).decode()], _FILE_BYTES
    for path, entry in [*solved, *repo.items()]:
        if room > 0:
            texts += [path, _read_showable_text(entry, blobs) or ""]
            room -= len(texts[-1]) + 100
    ordinary = "\n".join(texts)
    patterns = [
        _name_pattern(name) for name in sorted(names, key=len, reverse=True) if len(name) > 2 and not name.isdigit()
    ]
    telling = [pattern for pattern in patterns if not re.search(pattern, ordinary, re.IGNORECASE)]
    found = re.compile("|".join(telling) or "(?!)", re.IGNORECASE)
    return lambda text: found.sub(MASKED_NAME, text)


def _name_pattern(name: str) -> str:
    spelt = "[-_ ]?".join(map(re.escape, re.split("[-_ ]+", name.strip("-_ ") or name)))
    return rf"(?<![a-z0-9])(?=\S){spelt}(?![a-z0-9])"
