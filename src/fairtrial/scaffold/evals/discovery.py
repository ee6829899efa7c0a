"""Finds the eval files and folders that come with a treatment."""

from pathlib import Path


def find_eval_paths(treatment: Path) -> list[Path]:
    """Return the eval files and case folders of a skill, of each skill in a collection, or of a plugin."""
    return sorted(treatment.glob("**/evals/evals.json"))
