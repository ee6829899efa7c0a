"""Turns the evals that come with a skill or a plugin into task folders. docs/init.md says how each form maps."""

from fairtrial.scaffold.evals.discovery import find_eval_paths
from fairtrial.scaffold.evals.reader import read_evals
from fairtrial.scaffold.evals.values import EvalContext, EvalSet, TaskFiles

__all__ = ["EvalContext", "EvalSet", "TaskFiles", "find_eval_paths", "read_evals"]
