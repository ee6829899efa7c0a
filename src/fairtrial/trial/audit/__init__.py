"""The audit of a trial. It gives flags and metrics, and never removes the trial."""

from fairtrial.agents.questions import is_question
from fairtrial.trial.audit.audit import audit_phase, audit_trial, describe_undelivered
from fairtrial.trial.audit.checklist import AuditChecklist, build_checklist

__all__ = ["AuditChecklist", "audit_phase", "audit_trial", "build_checklist", "describe_undelivered", "is_question"]
