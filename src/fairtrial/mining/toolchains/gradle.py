"""Builds the recipes for Gradle."""

from fairtrial.mining.change import CommitChange
from fairtrial.mining.toolchains.recipe import SuiteRecipe


def list_test_files(change: CommitChange) -> list[str]:
    """Return the test files."""
    return []


def build_recipes(change: CommitChange, files: list[str]) -> list[SuiteRecipe]:
    """Return the recipes."""
    return []


def build_installs(change: CommitChange) -> list[SuiteRecipe]:
    """Return the recipes that install the project."""
    return []
