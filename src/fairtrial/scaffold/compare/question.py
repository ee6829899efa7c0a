"""Chooses what a new experiment asks, and a size and a margin at which it can get an answer."""

import math
import tomllib

from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.errors import BadInput
from fairtrial.core.metrics import PRIMARY
from fairtrial.scaffold.compare.experiment_file import DecisionChoice
from fairtrial.scaffold.compare.options import CompareOptions, DecideOn
from fairtrial.scaffold.compare.rule_checks import CHECKS_LAYER
from fairtrial.scaffold.compare.tasks import is_example
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.scaffold.compare.versions import Versions
from fairtrial.scaffold.evals import EvalSet, TaskFiles
from fairtrial.stats.decision import Question
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import read_entry_text

_USUAL_TRIALS = 60  # what most authors can afford
# The sections share alpha. In simulation, with four checks a task, 60 trials find the one section of eight that is
# worth 25 points about six times in ten, and 120 nearly always do.
_ABLATION_TRIALS = 120
_SELECTION_TRIALS = 10  # of each variant in each halving, which is enough to keep one that is 20 points ahead
_ADVISED_TASKS = 5
_USUAL_MINED_TASKS = 6
_MOST_TRIGGER_REPEATS = 3  # a rate's interval counts each prompt once, so more would only be paid for
# The default of ten points is out of reach of a small design, in which equal arms could then never get a verdict.
# At these margins, simulated equal arms with four checks a task get one about nine times in ten.
_MARGIN_UNDER_BLOCKS = {40: 0.25, 80: 0.2, 150: 0.15}
# "no-loss" approves of the change, so its margin is tighter as soon as about two runs in three could meet it.
_LOSS_MARGIN_UNDER_BLOCKS = _MARGIN_UNDER_BLOCKS | {30: 0.25, 40: 0.2}
# Passes and failures vary most, and with alpha shared among sections, less could never settle an idle one.
_PASS_FAIL_SECTION_MARGIN_UNDER_BLOCKS = {80: 0.3, 150: 0.25, 300: 0.2}
# With a guard, two scores share alpha. benchmarks/default_design.py simulates what 30 blocks find at these margins.
_CHECKS_MARGIN_UNDER_BLOCKS = {40: 0.2, 80: 0.15}  # whether the checks decide or guard
_MANY_CHECKS = 4  # on an average task
_TESTS_MARGIN_UNDER_BLOCKS = {40: 0.3, 60: 0.25, 100: 0.2, 150: 0.15}
# A task is mostly solved or not, so a smaller loss can seldom be ruled out where about half of the tries succeed.
_TESTS_GUARD_UNDER_BLOCKS = {40: 0.35, 60: 0.3, 100: 0.25, 150: 0.2, 300: 0.15}
_USUAL_MARGIN = 0.1
_SHORTENED_TO, _SHORTENED_BY = 0.5, 1000  # as a share of the old version, and in characters


def choose_question(versions: Versions, evals: EvalSet, options: CompareOptions, blobs: BlobStore) -> Question | None:
    """Return "no-loss" for a change that is made to save money, "gain" for any other, and None for an ablation."""
    if options.ablate:
        return None
    is_saving = options.compare_model or (not evals.only_triggers and _is_much_shorter(versions, blobs))
    return "no-loss" if is_saving else "gain"


def choose_what_decides(versions: Versions, evals: EvalSet, options: CompareOptions) -> DecideOn | None:
    """Return whether the checks or the tests of mined tasks decide, with the other as a guard, or None for no guard."""
    if options.repo is None:
        return None
    if evals.tasks and options.repo.decide_on == "checks":
        raise BadInput(
            "--decide-on checks needs the project's checks on every task, and those of --evals have only their own. "
            "Leave out one of the two."
        )
    if evals.tasks:
        return None
    # A skill, a server or a model is seldom chosen for the conventions that the checks measure.
    is_guidance = bool(versions.variants) and all(each.is_guidance for each in versions)
    return options.repo.decide_on or ("checks" if is_guidance else None)


def choose_decision(
    asks: Question | None, evals: EvalSet, blocks: int, decide_on: DecideOn | None = None, checks: float = _MANY_CHECKS
) -> DecisionChoice:
    """Return how to decide an experiment of this many blocks. Its tasks are those of `evals`, and any mined ones.

    `checks` is how many checks a mined task has, on average.
    """
    # A share of only a few checks varies nearly as much as a pass or a fail.
    margins = _CHECKS_MARGIN_UNDER_BLOCKS if checks >= _MANY_CHECKS else _TESTS_MARGIN_UNDER_BLOCKS
    of_checks = _look_up_margin(margins, blocks)
    if decide_on == "checks" and asks is None:  # an ablation takes no guard
        return DecisionChoice(None, False, _look_up_margin(_MARGIN_UNDER_BLOCKS, blocks), CHECKS_LAYER)
    if decide_on == "checks":
        guards = {PRIMARY: _look_up_margin(_TESTS_GUARD_UNDER_BLOCKS, blocks)}
        return DecisionChoice(asks, False, of_checks, CHECKS_LAYER, guards)
    if decide_on == "tests" and asks:
        margin = _look_up_margin(_TESTS_MARGIN_UNDER_BLOCKS, blocks)
        return DecisionChoice(asks, False, margin, PRIMARY, {CHECKS_LAYER: of_checks})
    # A mined commit is done or not, and so is a trigger. To ask all of several checks could put every arm at the floor.
    pass_fail = evals.only_triggers or all(_count_scored_checks(files) == 1 for files in evals.tasks.values())
    margins = _MARGIN_UNDER_BLOCKS
    if asks == "no-loss":
        margins = _LOSS_MARGIN_UNDER_BLOCKS
    elif asks is None and pass_fail:
        margins = _PASS_FAIL_SECTION_MARGIN_UNDER_BLOCKS
    return DecisionChoice(asks, pass_fail, _look_up_margin(margins, blocks))


def _look_up_margin(margins: dict[int, float], blocks: int) -> float:
    return max((margin for under, margin in margins.items() if blocks < under), default=_USUAL_MARGIN)


def count_tasks_to_size_for(evals: EvalSet, options: CompareOptions) -> int:
    """Return how many tasks the repeats should suit."""
    # Mining may be resumed with a higher limit, which must not change the repeats.
    if options.repo:
        return _USUAL_MINED_TASKS
    return _ADVISED_TASKS if is_example(evals) else len(evals.tasks)


def choose_repeats(evals: EvalSet, options: CompareOptions, *, is_comparison: bool) -> int:
    """Return the repeats that give about the usual number of trials. A sham's trials and a selection's are extra."""
    tasks = count_tasks_to_size_for(evals, options)
    if is_comparison:
        repeats = math.ceil((_ABLATION_TRIALS if options.ablate else _USUAL_TRIALS) / (2 * tasks))
    else:
        repeats = min(math.ceil(_USUAL_TRIALS / tasks), _MOST_TRIGGER_REPEATS)
    # One repeat would make the verdict a claim about other tasks, which those that chose the variant cannot test.
    fewest = 2 if options.is_selection else 1
    return max(repeats, fewest, 1 if options.repo else evals.repeats or 1)


def choose_selection_repeats(evals: EvalSet, options: CompareOptions) -> int:
    """Return how often each variant runs each task in one halving."""
    return math.ceil(_SELECTION_TRIALS / count_tasks_to_size_for(evals, options))


def count_judged_checks(evals: EvalSet) -> int:
    """Return the most `judge` checks that one task of the evals has."""
    tables = (tomllib.loads(files["task.toml"].decode()).get("checks", {}) for files in evals.tasks.values())
    return max((sum("judge" in check for check in checks.values()) for checks in tables), default=0)


def _count_scored_checks(task: TaskFiles) -> int:
    checks = tomllib.loads(task["task.toml"].decode()).get("checks", {})
    return sum(check.get("layer", "primary") == "primary" for check in checks.values())


def _is_much_shorter(versions: Versions, blobs: BlobStore) -> bool:
    if versions.old is None or len(versions.variants) > 1:
        return False
    new, old = (_count_loaded_characters(each, blobs) for each in versions)
    return 0 < new <= _SHORTENED_TO * old and old - new >= _SHORTENED_BY


def _count_loaded_characters(treatment: Treatment, blobs: BlobStore) -> int:
    """Return the length of the instructions or the SKILL.md files. It is 0 for a treatment that is more than text."""
    entries = list(treatment.inlined.values())
    if treatment.kind == "skills":
        entries = [entry for path, entry in treatment.files.items() if path.partition("/")[2] == SKILL_FILE]
    return sum(len(read_entry_text(entry, blobs) or "") for entry in entries)
