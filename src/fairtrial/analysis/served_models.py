"""Which models really did each arm's work."""

from collections import defaultdict

from fairtrial.analysis.table import Table
from fairtrial.model.declared_models import find_declared_model
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import PhaseOutcome


def served_by_phase(table: Table) -> dict[tuple[str, str], list[str]]:
    """Return, for each (arm, phase), the models that answered the main conversations of its graded trials."""
    history, found = table.history, defaultdict[tuple[str, str], dict[str, None]](dict)
    if history is None or not history.registration.experiment.seats:
        return {}
    planned = {(arm.name, phase.name): phase for arm in history.registration.experiment.arms for phase in arm.phases}
    for trial in table.graded:
        attempt = history.graded_attempt(trial.id)
        for done in attempt.outcome.phases if attempt and attempt.outcome else ():
            key = trial.arm, done.name
            if key in planned and (model := _main_model(planned[key], done)):
                found[key][model] = None
    return {key: list(models) for key, models in found.items()}


def served_by_arm(table: Table) -> dict[str, tuple[str, ...]]:
    found: dict[str, dict[str, None]] = {arm: {} for arm in table.arms}
    for (arm, _), models in served_by_phase(table).items():
        found[arm] |= dict.fromkeys(models)
    return {arm: tuple(models) for arm, models in found.items()}


def _main_model(phase: Phase, done: PhaseOutcome) -> str:
    if done.models:
        return (find_declared_model(phase, done.models) or done.models[0]).served
    # A direct call to a provider, or the first release's record, shows only how often each model answered.
    return max(done.usage, key=lambda model: len(done.usage[model]), default="")
