"""Audits a trial: whether its treatment arrived and was used, and whether the agent looked for the answers.

The audit gives flags and metrics, and never removes a trial.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from fairtrial.agents.base import PluginReport
from fairtrial.agents.questions import is_question
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import PhaseAudit, PhaseOutcome
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trial.audit import delivery
from fairtrial.trial.audit.answer_seeking import find_answer_seeking
from fairtrial.trial.audit.checklist import AuditChecklist, add_sections_to_checklist, build_checklist
from fairtrial.trial.audit.guidance import searchable_text
from fairtrial.trial.audit.plugins import find_plugin_problems

__all__ = [
    "AuditChecklist",
    "add_sections_to_checklist",
    "audit_phase",
    "audit_trial",
    "build_checklist",
    "describe_undelivered",
]


def audit_phase(
    checklist: AuditChecklist,
    phase: Phase,
    transcript: Transcript | None,
    *,
    output: bytes,
    final_message: str,
    changed: Sequence[str],
    written: Sequence[str] = (),
    refused_hosts: Sequence[str],
    mcp_failed: Sequence[str],
    plugins: PluginReport | None = None,
    altered: Collection[str] | None = None,
) -> PhaseAudit:
    """Check one phase's transcript and changes against the checklist, and return what was found.

    `altered` holds the files of the starting tree that had been changed when the phase began, if that is known.
    """
    if transcript and not transcript.turns:
        transcript = None
    given = searchable_text(transcript.prompt_lines if transcript else ())
    calls = transcript.tool_calls if transcript else []
    results = cache(lambda: searchable_text(call.result.text for call in calls if call.result))
    loaded = tuple(delivery.find_foreign_loaded(checklist, transcript, given)) if transcript else ()
    read = [name for name in delivery.find_foreign_read(checklist, results) if name not in loaded]
    last_message = final_message or (transcript.final_message if transcript else "")
    if not (last_message or phase.agent):
        last_message = output[-4000:].decode(errors="replace")
    paths = [file.path for file in checklist.instructions]
    rewrote = not {*paths, *checklist.sections.paths, *delivery.INTERCHANGEABLE_FILES}.isdisjoint(changed)
    sections = [] if checklist.sections.skill else [section.label for section in checklist.sections.included]
    acted = {}
    for method, proof in checklist.proofs.items():
        only_proof = checklist.replace(uptake=proof, uptake_servers=(), uptake_plugins=())
        acted[method] = delivery.was_treatment_used(only_proof, transcript, given, written)
    undelivered = dict(find_plugin_problems(checklist.plugins, plugins)) if plugins else {}
    undelivered |= delivery.find_undelivered(checklist, phase, transcript, given, results, mcp_failed, altered)
    return PhaseAudit(
        tool_calls=len(calls) if transcript else None,
        turns=transcript.turns if transcript else None,
        conversations=len(transcript.conversations) if transcript else None,
        used=delivery.was_treatment_used(checklist, transcript, given, changed),
        acted=acted,
        undelivered=undelivered,
        # Through a link, or by taking its place, a change to one such file can stop another from loading.
        rewrote=(*paths, *sections) if rewrote else (),
        foreign=(*loaded, *(f"{name}, read with a tool" for name in read)),
        foreign_loaded=() if checklist.has_method else loaded,  # a method may rightly include another arm's skill
        asked=not changed and is_question(last_message),
        reached=tuple(dict.fromkeys(find_answer_seeking(checklist.answers, phase, transcript, output, refused_hosts))),
    )


def audit_trial(
    checklist: AuditChecklist, phases: Sequence[PhaseOutcome]
) -> tuple[tuple[str, ...], dict[str, float | None]]:
    """Combine the audits of a trial's phases into the trial's flags and metrics."""
    audits = [(phase.name, phase.audit) for phase in phases]
    # A step that can reach no model, such as a formatter, does not make the whole unknown.
    modelled = [audit for name, audit in audits if name not in checklist.modelless]
    metrics: dict[str, float | None] = {}
    for count in ("tool_calls", "turns", "conversations"):
        each = [getattr(audit, count) for audit in modelled]
        metrics[count] = sum(each) if each and None not in each else None
        metrics |= {f"{name}.{count}": getattr(audit, count) for name, audit in audits}
    every = [audit for _, audit in audits]

    def ever(read: Callable[[PhaseAudit], bool | None]) -> bool | None:
        if any(map(read, every)):
            return True
        return False if every and None not in map(read, modelled or every) else None

    def has_acted(method: str) -> bool | None:
        return ever(lambda audit: audit.acted.get(method))

    acted = [has_acted(method) for method in checklist.proofs]
    used = ever(lambda audit: audit.used)
    if checklist.uptake_by_proofs:  # a planner's work must not hide an orchestrator that did nothing
        used = None if None in acted and False not in acted else all(acted)
    metrics["uptake"] = None if used is None else float(used)
    checks = {
        "undelivered": any(describe_undelivered(phases)),
        "contaminated": any(audit.foreign for audit in every),
        "idle-method": False in acted,
        "question": any(audit.asked for audit in every),
        "reached": any(audit.reached for audit in every),
    }
    return tuple(flag for flag, raised in checks.items() if raised), metrics


def describe_undelivered(phases: Sequence[PhaseOutcome]) -> Iterator[str]:
    """Yield a sentence for each treatment that did not reach the model in a trial's phases."""
    rewritten: set[str] = set()
    for phase in phases:
        for what, how in phase.audit.undelivered.items():
            if what not in rewritten:
                yield f"In phase {phase.name}, {what} {how}."
        rewritten.update(phase.audit.rewrote)
