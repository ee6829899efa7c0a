"""Says how an experiment's mined tasks were chosen, and what its result therefore does not show."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.result import RankedTask, TaskChoice
from fairtrial.core.text import format_count
from fairtrial.model.experiment import Task


def summarise_task_choice(tasks: Sequence[Task]) -> TaskChoice | None:
    """Return how the tasks were chosen, or None if none of them says so."""
    mined = tuple(RankedTask(task=task.name, **dict(task.origin)) for task in tasks if task.origin)
    if not mined:
        return None
    others = len(tasks) - len(mined)
    return TaskChoice(
        mined=mined,
        other_tasks=others,
        replaced=_count_replaced(mined),
        summary=" ".join(_describe_choice(mined, others)),
    )


def _count_replaced(mined: Sequence[RankedTask]) -> int:
    return len({name for task in mined for name in task.replaces})


def _describe_choice(mined: Sequence[RankedTask], others: int) -> Iterator[str]:
    for order, words in (("difficulty", "hardest-looking first"), ("newest", "newest first")):
        if own := [task for task in mined if task.order == order]:
            which = format_count(len(own), "task")
            if len(own) == len(mined) and not others:
                which = "The task" if len(own) == 1 else f"All {which}"
            candidates = format_count(max(task.candidates for task in own), "candidate commit")
            yield (
                f"{which} {_choose_verb(len(own))} mined from a repository's history, {words}, from {candidates}. "
                f"The choice went as far as number {max(task.rank for task in own):,} in that order."
            )
    if others:
        yield f"Nothing records how {format_count(others, 'other task')} {_choose_verb(others)} chosen."
    if replaced := _count_replaced(mined):
        successors = sum(bool(task.replaces) for task in mined)
        yield (
            f"A pilot of the control found {format_count(replaced, 'task')} too easy, so the present set has "
            f"{format_count(successors, 'replacement')}. No pilot trial is in the result."
        )
    else:
        yield "None replaced a task that a pilot found too easy."


def _choose_verb(count: int) -> str:
    return "was" if count == 1 else "were"


def list_task_choice_limitations(choice: TaskChoice) -> Iterator[str]:
    """Yield what a result does not show because of how its tasks were chosen."""
    if any(task.order == "difficulty" for task in choice.mined):
        yield (
            "What happens in typical work: tasks were chosen for looking hard, and easier ones may show another "
            "effect, or none."
        )
    else:
        yield "What happens in all of the project's work: only recent commits whose tests show their change were mined."
    if choice.replaced:
        yield (
            "What happens where the control already does well: such tasks were replaced after a pilot. On them an arm "
            "could only have tied or lost, so a gain here overstates the gain on all tasks."
        )
