"""The audit of a trial. It gives flags and metrics, and never removes the trial."""

from fairtrial.trial.audit.phase import audit_phase
from fairtrial.trial.audit.questions import is_question
from fairtrial.trial.audit.trial import audit_trial, describe_undelivered
from fairtrial.trial.audit.watch import AuditChecklist
from fairtrial.trial.audit.watch_for import build_checklist

__all__ = ["AuditChecklist", "audit_phase", "audit_trial", "build_checklist", "describe_undelivered", "is_question"]
