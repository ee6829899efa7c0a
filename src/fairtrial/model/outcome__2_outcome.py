"""What came of one attempt. Plain values: content hashes and names, never host paths or keys."""

from fairtrial.core.faults import Fault
from fairtrial.core.usage import ModelNames, Tokens
from fairtrial.core.values import Digest, Value
from fairtrial.model.outcome import PhaseAudit
from fairtrial.model.outcome__1_judgement import Judgement


class PhaseOutcome(Value):
    name: str
    exit_code: int | None  # None when a timeout ended it
    seconds: float
    changes: Digest  # what this phase changed
    changed: int
    missing: tuple[str, ...] = ()  # the patterns of `produces` that nothing matched
    reported: dict[str, float] = {}  # from $FAIRTRIAL_METRICS_FILE
    flags: tuple[str, ...] = ()
    waited: float = 0.0  # on the provider; not part of `seconds`
    seat: str | None = None
    usage: dict[str, tuple[Tokens | None, ...]] = {}  # model -> each request, since prices have tiers
    audit: PhaseAudit = PhaseAudit()
    models: tuple[ModelNames, ...] = ()  # of its main conversation, in order of first use


class Grade(Value):
    """A suite's judgement of one tree."""

    layers: dict[str, tuple[int | float, int]]  # passed, total
    missed: dict[str, str] = {}  # each frozen test that did not pass: failed, skipped or absent
    metrics: dict[str, float | None] = {}  # the suite's other numbers
    flags: tuple[str, ...] = ()

    def scores(self) -> dict[str, float]:
        return {layer: passed / total for layer, (passed, total) in self.layers.items()}


class TrialOutcome(Value):
    fault: Fault | None = None
    prepared: Digest | None = None  # what set-up changed in the starting tree
    phases: tuple[PhaseOutcome, ...] = ()
    delivered: Digest | None = None  # all changes to the starting tree
    packages: Digest | None = None  # those that the arm has installed, in folders that the changes leave out
    grade: Grade | None = None
    metrics: dict[str, float | None] = {}
    flags: tuple[str, ...] = ()
    files: dict[str, Digest] = {}  # the readable evidence, by its name in the attempt's folder
    judgement: Judgement | None = None
    code: dict[str, float | None] = {}  # the code measures, which are among the metrics too

    def with_new_grade(self, grade: Grade, files: dict[str, str]) -> "TrialOutcome":
        old = self.grade or Grade(layers={})
        metrics = {name: value for name, value in self.metrics.items() if name not in {*old.layers, *old.metrics}}
        dropped = set(old.flags).difference(*(phase.flags for phase in self.phases))
        flags = dict.fromkeys([*(flag for flag in self.flags if flag not in dropped), *grade.flags])
        metrics |= grade.metrics | grade.scores()
        return self.replace(grade=grade, metrics=metrics, flags=tuple(flags), files=self.files | files)

    def change_sets(self) -> list[str]:
        sets = [self.prepared, *(phase.changes for phase in self.phases), self.delivered, self.packages]
        return [changes for changes in sets if changes]
