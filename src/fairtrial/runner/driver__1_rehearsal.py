"""Judges a rehearsal: did the arm's machinery work? Its score plays no part."""

from collections.abc import Iterator
from pathlib import Path

from fairtrial.core.faults import FaultKind
from fairtrial.core.text import join_names, output_tail
from fairtrial.model.outcome__2_outcome import TrialOutcome
from fairtrial.trial.audit import describe_undelivered

# Finding these is what a rehearsal is for, so there they are not tried again.
BROKEN_ARM_FAULTS = (FaultKind.SETUP, FaultKind.NO_ANSWER)
_COULD_NOT_START_EXIT_CODES = (126, 127)


def _find_rehearsal_problems(arm: str, outcome: TrialOutcome, evidence: Path) -> Iterator[str]:
    if outcome.fault:
        if outcome.fault.kind in BROKEN_ARM_FAULTS:
            yield f"{arm}: {outcome.fault.detail}"
        return
    yield from (f"{arm}: {problem}" for problem in describe_undelivered(outcome))
    if foreign := list(dict.fromkeys(name for phase in outcome.phases for name in phase.audit.foreign_loaded)):
        yield (
            f"{arm}: its model was given {join_names(foreign)}. If the task's tree holds a copy, take it out with "
            "`remove` under [defaults]. Otherwise look in the task's image, and in this arm's setup and mounts."
        )
    for number, phase in enumerate(outcome.phases, 1):
        if phase.missing:
            problem = f"did not produce {join_names(phase.missing)}"
        elif "start-failed" in phase.flags:
            problem = "had no services: the task's start must also work a second time, on what the first left in /tmp"
        elif phase.exit_code and "no-change" in outcome.flags:
            problem = f"exited {phase.exit_code} having changed nothing"
        elif phase.exit_code in _COULD_NOT_START_EXIT_CODES and not phase.changed:
            problem = f"could not start its command (exit {phase.exit_code})"
        else:
            continue
        outputs = (evidence / f"{number}-{phase.name}.{stream}.txt" for stream in ("stdout", "stderr"))
        said = output_tail(*(path.read_bytes() for path in outputs if path.exists()))
        yield f"{arm}: phase {phase.name} {problem}." + "".join(f"\n    | {line}" for line in said.splitlines())
