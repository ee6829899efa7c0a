"""What would tell a judge which arm did some work. It is the same for every arm, so its absence tells nothing."""

import re

from fairtrial.core.globs import matching_paths
from fairtrial.core.values import Value
from fairtrial.model.experiment import Experiment, Task
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore


class Blinding(Value):
    hidden: tuple[str, ...] = ()  # globs of files
    names: tuple[str, ...] = ()


def make_blinding(experiment: Experiment, task: Task, blobs: BlobStore) -> Blinding:
    arms = experiment.arms
    methods = [method for arm in arms for method in arm.methods]
    given = {path for arm in arms for files in arm.files for path in trees.load_tree(files, blobs)}
    # By path, since a glob of `remove` could also match new files, which are work.
    repo = trees.load_tree(task.repo, blobs) if any(arm.remove for arm in arms) else {}
    removed = {path for arm in arms for path in matching_paths(arm.remove, repo)}
    groups = [*(method.own_files for method in methods), tuple(map(_literal_glob, sorted(given | removed)))]
    hidden = [glob for group in dict.fromkeys(groups) for glob in group]
    # A file that a reference changes is the work itself, whoever else touches it.
    work = sorted({path for ref in task.references for path in trees.load_changes(ref.changes, blobs)})
    names = {name for arm in arms for name in (arm.name, *arm.levels.values(), *arm.skills, *arm.mcp)}
    return Blinding(
        hidden=(*hidden, *(f"!{_literal_glob(path)}" for path in work if hidden)),
        names=tuple(sorted(names | {method.name for method in methods})),
    )


def _literal_glob(path: str) -> str:
    return "/" + re.sub(r"([\\*?\[\] ])", r"\\\1", path)
