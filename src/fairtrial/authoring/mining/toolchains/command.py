"""--test-command: the user's own way to run the tests, on whatever dependencies were detected."""

from dataclasses import replace

from fairtrial.authoring.mining.split import Change
from fairtrial.authoring.mining.toolchains.recipe import Recipe, helper, support


def recipes(change: Change, command: str, detected: list[Recipe]) -> list[Recipe]:
    # On lines of its own, so that a comment or an `exit` in it cannot take the last step away.
    whole = f"(\n{command}\n)\n{helper('status')} $?"
    hidden = frozenset(support(change, change.tests, ()))
    return [
        replace(
            recipe,
            command=whole,
            # What the user's command runs is unknown, so none of the commit's own files may be cleared.
            hidden=hidden | recipe.hidden,
            scope="The suite runs the command that mine was given.",
        )
        for recipe in detected or [Recipe("", frozenset(), "")]
    ]
