"""Looks for the commands that the treatments name, as far as `plan` can without building or fetching anything."""

from fairtrial.analysis.result import Finding
from fairtrial.core.errors import BadInput
from fairtrial.core.text import join_names
from fairtrial.sandbox.registry import list_candidate_kinds
from fairtrial.trial.audit.named_commands import list_named_commands
from fairtrial.trial.missing_commands import CommandFinder
from fairtrial.workflows.project import Project

_NOT_LOOKED_FOR = "The commands that the treatment names were not looked for {}. `freeze` and `run` look for them."


def look_for_commands(project: Project) -> tuple[list[Finding], list[str]]:
    """Return a finding for the commands that are missing, and sentences that say where it could not look."""
    experiment = project.experiment
    named = list_named_commands(experiment, project.blobs)
    notes = []
    if arms := list(dict.fromkeys(each.arm.name for each in named if each.arm.setup or each.arm.methods)):
        notes.append(f"in {join_names(arms)}, whose `setup` or method may install them")
    named = [each for each in named if each.arm.name not in arms]
    findings = []
    if named:
        images = any(task.environment.image for task in experiment.tasks)
        kind = list_candidate_kinds(experiment.sandbox, images=images)[0]
        if kind.has_images:  # starting one may fetch an image or fill a volume
            return [], [_NOT_LOOKED_FOR.format("in a container")]
        try:
            host = project.create_host(kind.name, project.task_folders)
        except BadInput:
            return [], [_NOT_LOOKED_FOR.format(f"in {kind.name}, which does not start here")]
        host.may_build = False
        found = CommandFinder(experiment, host, {}).find_missing(named)
        findings = [Finding(code=warning.code, message=warning.message) for warning in found.warnings]
        if found.unseen_tasks:
            notes.append(f"on {join_names(found.unseen_tasks)}, whose environment is not yet built")
    return findings, [_NOT_LOOKED_FOR.format(note) for note in notes]
