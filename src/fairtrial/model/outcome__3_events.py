"""What an attempt tells the driver while it runs, so that a crash loses neither spend nor a paid phase."""

from collections.abc import Callable

from fairtrial.core.usage import RecordedRequest
from fairtrial.core.values import Value
from fairtrial.model.outcome__2_outcome import TrialOutcome


class MeteredRequest(Value):
    phase: str
    seat: str
    request: RecordedRequest


class CheckpointEvent(Value):
    outcome: TrialOutcome  # so far: the phases that have finished


# The driver answers whether the attempt may spend more.
EventCallback = Callable[[MeteredRequest | CheckpointEvent], bool]
