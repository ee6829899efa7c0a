"""Made-up results of an experiment like those of `init --from-repo`: a file of rules, checks, and hidden tests."""

from dataclasses import replace

from fairtrial.analysis.conclude import compute_result
from fairtrial.model.registration import ScoringKey
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry, store_tree
from support.check_tables import check, fill, register

ARMS = ("without", "with")
TASKS = [f"task{number}" for number in range(6)]


def rule_check(name, rule="", kind="command"):
    return check(name, kind, layers=("checks",), rule=rule)


def register_rules(checks, repeats=5, arms=ARMS, **keys):
    """`checks` is task -> its checks, or a list for six tasks. The verdict is on them, with a guard on primary."""
    by_task = checks if isinstance(checks, dict) else dict.fromkeys(TASKS, checks)
    decision = {"metric": "checks", "margin": 0.25, "guards": {"primary": 0.3}, "asks": "gain"}
    registration = register(arms, by_task, repeats, **decision | keys)
    key = ScoringKey(scores=("primary",), checks={"checks": ()})
    calibrations = {task: each.replace(key=key) for task, each in registration.calibrations.items()}
    return registration.replace(calibrations=calibrations, looks=registration.experiment.plan_looks())


def analyse_rules(folder, registration, files, passes, metrics=lambda arm, task, repeat: {}):
    """`files` is arm -> path -> text. Every other repeat is solved, unless `metrics` gives primary."""
    blobs = BlobStore(folder / "blobs")
    trees = {}
    for arm in registration.experiment.arms:
        own = files.get(arm.name, {})
        trees[arm.name] = store_tree({p: TreeEntry("file", blobs.put(t.encode())) for p, t in own.items()}, blobs)
    registration = registration.replace(starts=dict.fromkeys(registration.starts, trees))
    table = fill(registration, passes, lambda *trial: {"metrics": {"primary": trial[2] % 2} | metrics(*trial)})
    facts = replace(table.run_facts, blobs=blobs)
    return compute_result(replace(table, read_run=lambda: facts))
