"""Fair instructions: they say what is wanted and name what the tests need, without giving the fix away."""

from fairtrial.mining.instruction import NoInstructionError, draft_instruction, review_instruction
from fairtrial.mining.partial_fixes import generate_partial_fixes

__all__ = ["NoInstructionError", "draft_instruction", "generate_partial_fixes", "review_instruction"]
