"""The tree that each arm starts from on each task."""

from fairtrial.core.errors import BadInput
from fairtrial.core.globs import matching_paths
from fairtrial.model.experiment import Arm, Experiment
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import BlobStore


def build_starting_trees(experiment: Experiment, blobs: BlobStore) -> dict[str, dict[str, str]]:
    """task -> arm -> tree."""
    starts = {}
    for task in experiment.tasks:
        repo = trees.load_tree(task.repo, blobs)
        starts[task.name] = {
            arm.name: trees.store_tree(_apply_arm_files(repo, arm, blobs), blobs)
            if arm.remove or arm.files
            else task.repo
            for arm in experiment.arms
        }
    if not (experiment.design.a_a or any(task.is_pending for task in experiment.tasks)):
        _check_arms_differ_in_effect(experiment, starts)
    return starts


def _apply_arm_files(repo: trees.Tree, arm: Arm, blobs: BlobStore) -> trees.Tree:
    tree = trees.apply_changes(repo, dict.fromkeys(matching_paths(arm.remove, repo)))
    for files in arm.files:
        tree = trees.apply_changes(tree, trees.load_tree(files, blobs))
    return tree


def _check_arms_differ_in_effect(experiment: Experiment, starts: dict[str, dict[str, str]]) -> None:
    seen: dict[tuple[str, ...], str] = {}
    for arm in experiment.arms:
        rest = arm.replace(name="", levels={}, remove=(), files=()).fingerprint()
        other = seen.setdefault((rest, *(start[arm.name] for start in starts.values())), arm.name)
        if other != arm.name:
            raise BadInput(
                f"experiment.toml: the arms {other} and {arm.name} are identical, because their `remove` and "
                "`files` leave the same starting tree on every task. Check the globs and the folder."
            )
