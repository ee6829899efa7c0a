"""Loads an experiment's folder in the way that its record was frozen."""

from contextlib import suppress
from pathlib import Path

from fairtrial.config.load import EXPERIMENT_FILE, load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.model.experiment import Experiment
from fairtrial.record.folder__1_record import Record
from fairtrial.trees.blobs import BlobStore


def load_as_frozen(root: Path, record: Path, blobs: BlobStore) -> Experiment:
    """Load the folder. If the first release froze it, and left out linked or nested skills, leave them out too.

    Such a run can then be resumed with the arms that it began with, until a file other than experiment.toml changes.
    """
    try:
        experiment = load_experiment(root, record, blobs)
    except BadInput:
        if older := _load_with_first_release_skills(root, record, blobs, None):
            return older
        raise
    has_skills = any(arm.skills for arm in experiment.arms)
    return (has_skills and _load_with_first_release_skills(root, record, blobs, experiment)) or experiment


def _load_with_first_release_skills(
    root: Path, record: Path, blobs: BlobStore, current: Experiment | None
) -> Experiment | None:
    if not (record / "ledger.jsonl").exists() or not (opened := Record(record)).is_frozen:
        return None
    frozen = _skills_and_inputs(opened.history.registration.experiment)
    if current is None or _skills_and_inputs(current) != frozen:
        with suppress(BadInput):
            older = load_experiment(root, record, blobs, top_skills_only=True)
            if _skills_and_inputs(older) == frozen:
                return older
    return None


def _skills_and_inputs(experiment: Experiment) -> object:
    return {arm.name: arm.skills for arm in experiment.arms}, experiment.inputs | {EXPERIMENT_FILE: ""}
