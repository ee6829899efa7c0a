"""Fair instructions: they say what is wanted and name what the tests need, without giving the fix away."""

from fairtrial.authoring.instructions.draft import NoInstructionError, draft_instruction
from fairtrial.authoring.instructions.naive import generate_partial_fixes
from fairtrial.authoring.instructions.reviewing import review_instruction

__all__ = ["NoInstructionError", "draft_instruction", "generate_partial_fixes", "review_instruction"]
