"""--test-command: the user's own way to run the tests, on whatever dependencies were detected."""

from dataclasses import replace

from fairtrial.mining.changes import CommitChange
from fairtrial.mining.toolchains.recipe import SuiteRecipe, build_suite_program_command, choose_support_files


def _apply_test_command(change: CommitChange, command: str, detected: list[SuiteRecipe]) -> list[SuiteRecipe]:
    # On lines of its own, so that a comment or an `exit` in it cannot take the last step away.
    whole = f"(\n{command}\n)\n{build_suite_program_command('status')} $?"
    hidden = frozenset(choose_support_files(change, change.changed_tests, ()))
    return [
        replace(
            recipe,
            command=whole,
            # What the user's command runs is unknown, so none of the commit's own files may be cleared.
            hidden_files=hidden | recipe.hidden_files,
            scope_note="The suite runs the command that mine was given.",
        )
        for recipe in detected or [SuiteRecipe("", frozenset(), "")]
    ]
