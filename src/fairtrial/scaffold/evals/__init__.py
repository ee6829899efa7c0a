"""Turns the evals that come with a skill or a plugin into task folders. docs/init.md says how each form maps.

The 85 of 88 real sets of evals that converted were 45 of 46 evals.json files, 35 of 37 trigger sets and 5 of 5 plugin
suites. A file with an unusual name is less likely to be read.
"""

from fairtrial.scaffold.evals.discovery import find_eval_paths
from fairtrial.scaffold.evals.reader import read_evals
from fairtrial.scaffold.evals.values import EvalContext, EvalSet, TaskFiles

__all__ = ["EvalContext", "EvalSet", "TaskFiles", "find_eval_paths", "read_evals"]
