"""Audits one phase."""

from collections.abc import Collection, Sequence
from functools import cache

from fairtrial.agents.questions import is_question
from fairtrial.model.experiment import Phase
from fairtrial.model.outcome import PhaseAudit
from fairtrial.transcripts.transcript__1_transcript import Transcript
from fairtrial.trial.audit import answer_seeking as reaching
from fairtrial.trial.audit import delivery, uptake
from fairtrial.trial.audit.checklist import AuditChecklist
from fairtrial.trial.audit.phrases import searchable_text


def audit_phase(
    watch: AuditChecklist,
    phase: Phase,
    transcript: Transcript | None,
    *,
    output: bytes,
    final_message: str,
    changed: Sequence[str],
    written: Sequence[str] = (),
    refused_hosts: Sequence[str],
    mcp_failed: Sequence[str],
    altered: Collection[str] | None = None,
) -> PhaseAudit:
    """`altered` holds the files of the starting tree that had been changed when the phase began, if that is known."""
    if transcript and not transcript.turns:
        transcript = None
    given = searchable_text(transcript.prompt_lines if transcript else ())
    calls = transcript.tool_calls if transcript else []
    results = cache(lambda: searchable_text(call.result.text for call in calls if call.result))
    loaded = tuple(delivery.find_foreign_loaded(watch, transcript, given)) if transcript else ()
    read = [f"{name}, read with a tool" for name in delivery.find_foreign_read(watch, results) if name not in loaded]
    last_words = final_message or (transcript.final_message if transcript else "")
    if not (last_words or phase.agent):
        last_words = output[-4000:].decode(errors="replace")
    paths = [file.path for file in watch.instructions]
    rewrote = not {*paths, *delivery.INTERCHANGEABLE_FILES}.isdisjoint(changed)
    return PhaseAudit(
        tool_calls=len(transcript.tool_calls) if transcript else None,
        turns=transcript.turns if transcript else None,
        conversations=len(transcript.conversations) if transcript else None,
        used=uptake.was_treatment_used(watch, transcript, given, changed),
        acted={
            name: uptake.was_treatment_used(watch.replace(uptake=proof, uptake_servers=()), transcript, given, written)
            for name, proof in watch.proofs.items()
        },
        undelivered=dict(delivery.find_undelivered(watch, phase, transcript, given, results, mcp_failed, altered)),
        # Through a link, or by taking its place, a change to one such file can stop another from loading.
        rewrote=tuple(paths) if rewrote else (),
        foreign=(*loaded, *read),
        foreign_loaded=() if watch.has_method else loaded,  # a method may rightly include another arm's skill
        asked=not changed and is_question(last_words),
        reached=tuple(
            dict.fromkeys(reaching.find_answer_seeking(watch.answers, phase, transcript, output, refused_hosts))
        ),
    )
