"""Fair instructions: they say what is wanted and name what the tests need, without giving the fix away."""

from fairtrial.authoring.instructions.draft import NoInstruction, draft_instruction
from fairtrial.authoring.instructions.naive import naive_candidates
from fairtrial.authoring.instructions.reviewing import review

__all__ = ["NoInstruction", "draft_instruction", "naive_candidates", "review"]
