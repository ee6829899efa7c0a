"""Registers one arm on one task, as the folder now has them, in a record that is deleted when the command ends.

The code that runs and reads real trials then works on it unchanged, and none of it can reach the real record.
"""

from fairtrial.checks.calibration import add_check_calibration, refuse_endless_patterns
from fairtrial.config.ablation import note_copies_in_tasks
from fairtrial.config.differences import build_starting_trees
from fairtrial.core.hashing import derive_seed
from fairtrial.grading.grader import Grader
from fairtrial.harbor.prepare import prepare_harbor_task
from fairtrial.host.methods import install_methods
from fairtrial.host.readiness import install_agents
from fairtrial.model.experiment import Arm, Experiment, Task
from fairtrial.model.registration import Registration, TaskCalibration
from fairtrial.model.schedule import PlannedTrial, slugify
from fairtrial.record import entries
from fairtrial.record.folder import RecordWriter
from fairtrial.workflows.calibrate import calibration_error, make_fresh_key
from fairtrial.workflows.project import Project


def narrow_experiment(experiment: Experiment, task: Task, arm: Arm, *, judged: bool) -> Experiment:
    """Return the experiment with only what one trial runs, so that no other arm's agent or key is asked for."""
    has_judge = judged and bool(experiment.rubric_judge or task.checks_of_kind("judge"))
    return experiment.replace(tasks=(task,), arms=(arm,), judge=experiment.judge if has_judge else None)


def draft_registration(project: Project, needed: Experiment, frozen: Registration | None) -> Registration:
    """Return an uncalibrated registration for the task and arm of `needed`, installing agents that are not frozen."""
    host, (task,) = project.host, needed.tasks
    if task.needs_harbor_build:
        host.say(f"Making the starting tree and the reference of {task.name}.")
        task = prepare_harbor_task(task, project.blobs, host)
    # The other arms stay, since the audit looks for their treatments and the judge must not see their names.
    experiment = project.experiment.replace(tasks=(task,), judge=needed.judge)
    if task.harbor:
        experiment = note_copies_in_tasks(experiment, project.blobs)
    unchecked = experiment.replace(design=experiment.design.replace(a_a=True))  # arms may differ only on other tasks
    frozen_agents = frozen.agents if frozen else {}
    return Registration(
        experiment=experiment,
        calibrations={task.name: TaskCalibration()},
        starts=build_starting_trees(unchecked, project.blobs),
        versions={},
        agents=install_agents(needed, frozen_agents, host) | install_methods(needed, frozen_agents, host),
    )


def add_scoring_key(project: Project, draft: Registration, frozen: Registration | None) -> Registration:
    """Give a draft the frozen scoring key if its task is unchanged, and else one from a single run of the reference."""
    (task,) = draft.experiment.tasks
    if frozen and frozen.experiment.sandbox == draft.experiment.sandbox and task in frozen.experiment.tasks:
        return draft.replace(calibrations={task.name: TaskCalibration(key=frozen.calibrations[task.name].key)})
    refuse_endless_patterns(task)
    grader, found = Grader(task, project.blobs, project.host), TaskCalibration()
    if task.suite:
        project.progress.say("Running the suite on the reference, to learn which tests count.")
        found = TaskCalibration(key=make_fresh_key(grader))
    if task.checks and (found := add_check_calibration(grader, found)).problems:
        raise calibration_error(found.problems)
    return draft.replace(calibrations={task.name: found})


def open_draft_record(project: Project, draft: Registration) -> RecordWriter:
    """Return a new record in the project's scratch space, in which `draft` is frozen."""
    folder = project.scratch / "draft"
    folder.mkdir()
    record = RecordWriter(folder)
    record.blobs = project.blobs  # which hold the inputs already
    record.history.cost_rules = entries.COST_RULES_VERSION
    record.append(entries.FreezeEntry(registration=draft, document=project.blobs.put(b"")))
    return record


def plan_draft_trial(experiment: Experiment, task: Task, arm: Arm) -> PlannedTrial:
    """Return a trial outside the design. It has a seed of its own, and the whole of any ablated file."""
    name = f"try.{slugify(task.name)}.{slugify(arm.name)}"
    return PlannedTrial(name, task.name, arm.name, repeat=0, block=0, seed=derive_seed(experiment.design.seed, name))
