"""Implements `fairtrial freeze`, `amend` and `regrade`, which register a design and log changes to it.

Each command takes effect with one ledger line, so giving it again after a crash logs nothing twice. A kill before that
line loses a judge's calibration and its cost. A regrade logs the verdict before and after, and keeps the old output.
"""

import os
import platform
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

from fairtrial.agents.installed import InstalledAgent
from fairtrial.agents.registry import AGENTS
from fairtrial.analysis.from_record import build_table, current_verdicts
from fairtrial.checks.grade import grade_work, load_work
from fairtrial.checks.regrade import JudgedCheckRegrader, require_regradable
from fairtrial.config.ablation import note_copies_in_tasks
from fairtrial.config.differences import build_starting_trees
from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.config.validation import arm_git_content_warnings, check_deciding_metrics, design_warnings
from fairtrial.core import limits
from fairtrial.core.disk import fail_if_disk_fills
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.text import join_names
from fairtrial.core.values import StoredFinding
from fairtrial.core.version import VERSION
from fairtrial.grading import scoring
from fairtrial.grading.grader import Grader
from fairtrial.harbor.load import unknown_key_warnings
from fairtrial.host.methods import install_methods, local_method_versions
from fairtrial.host.readiness import agent_phases, check_agents_start_in_images, install_agents, load_secrets
from fairtrial.host.secret_inputs import refuse_secrets_in_inputs
from fairtrial.judge.outside_trials import count_judge_jobs
from fairtrial.leakcheck.instructions import InstructionChecker, check_mined_instruction
from fairtrial.leakcheck.treatment_leaks import find_treatment_leaks
from fairtrial.model.experiment import Experiment, Task
from fairtrial.model.prices import ModelPrice, PriceList
from fairtrial.model.registration import Registration
from fairtrial.model.schedule import PlannedTrial, plan_pilot, plan_trials
from fairtrial.record import entries
from fairtrial.record.amendments import changed_inputs, describe_amendment, is_operational_change
from fairtrial.record.contents import line_ending_changes
from fairtrial.record.folder import PREREGISTRATION_FILE, REPORT_FILE, Record, RecordWriter
from fairtrial.record.history import History
from fairtrial.record.ledger import LedgerLine
from fairtrial.report.document import render_markdown
from fairtrial.report.preregistration import build_preregistration_document
from fairtrial.runner.budget import require_model_prices
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.git import explain_line_ending_change
from fairtrial.trial.audit.named_commands import list_named_commands
from fairtrial.trial.audit.warnings import treatment_warnings
from fairtrial.trial.missing_commands import MISSING_COMMAND, CommandFinder
from fairtrial.workflows import calibrate
from fairtrial.workflows.project import Project
from fairtrial.workflows.report import write_result_page

_MOST_WARNINGS_OF_A_KIND = 3


def freeze(project: Project, record: RecordWriter) -> None:
    """Register the design if it is not yet frozen. Otherwise raise CheckFailed if more than its logistics changed."""
    if not record.is_frozen:
        registration = build_registration(project, None)
        document = store_preregistration(project, registration, record.history, None)
        record.append_registration(entries.FreezeEntry(registration=registration, document=document), project.blobs)
        project.progress.say(f"Froze the design: {record.folder / PREREGISTRATION_FILE}")
        _say_warnings(project, registration.all_warnings())
    elif require_frozen_design(project, record.history):
        amend(project, record, "Limits, seats or prices changed.")
        project.progress.say("Logged a change of limits, seats or prices. No trial is set aside.")


def _say_warnings(project: Project, warnings: Iterable[StoredFinding]) -> None:
    """Print the warnings, but only the first of a kind that many tasks share, as mined tasks often do."""
    messages: dict[str, list[str]] = defaultdict(list)
    for warning in warnings:
        messages[warning.code].append(warning.message)
    for code, of_a_kind in messages.items():
        if len(of_a_kind) > _MOST_WARNINGS_OF_A_KIND:
            of_a_kind = [f"{of_a_kind[0]} `fairtrial report --full` lists {len(of_a_kind) - 1} more of this kind."]
        for message in of_a_kind:
            project.progress.say(f"Warning ({code}): {message}")


def require_frozen_design(project: Project, history: History) -> bool:
    """Raise CheckFailed if more than the logistics changed since the freeze. Return whether those did."""
    frozen = history.registration.experiment
    changed = changed_inputs(frozen, project.experiment, project.blobs)
    if converted := line_ending_changes(project.paths.root, frozen.inputs, changed, project.blobs):
        raise CheckFailed(explain_line_ending_change(converted))
    has_data = history.has_graded_trial()
    if changed == [EXPERIMENT_FILE] and is_operational_change(frozen, project.experiment, project.blobs, has_data):
        return True
    if changed:
        raise CheckFailed(
            f"Changed since the design was frozen: {join_names(changed, 20)}.\n"
            'Put it back, or log the change with: fairtrial amend --reason "..."\n'
            "An amendment to an arm or a task sets aside the blocks that it touches, and they run again. "
            "If only a suite or a check was wrong, `fairtrial regrade` keeps the trials."
        )
    return False


def amend(project: Project, record: RecordWriter, reason: str) -> entries.AmendmentDetails | None:
    """Log the changes to a frozen design, with their reason. Return the amendment, or None if nothing changed."""
    reason = clean_reason(project, reason)
    history = record.history
    changed = changed_inputs(history.registration.experiment, project.experiment, project.blobs)
    if not changed:
        if history.attempts and not (record.folder / REPORT_FILE).exists():
            write_result_page(record)  # a crash came between the amendment and its page
        return None
    registration = build_registration(project, history.registration)
    amendment = describe_amendment(history, registration, changed, reason)
    document = store_preregistration(project, registration, history, amendment)
    entry = entries.AmendEntry(registration=registration, document=document, amendment=amendment)
    record.append_registration(entry, project.blobs)
    if record.history.attempts:
        write_result_page(record)  # the page must not go on showing trials that no longer count
    return amendment


def clean_reason(project: Project, reason: str) -> str:
    """Return an amendment's reason with secrets scrubbed. Raise BadInput if it is empty."""
    if not reason.strip():
        raise BadInput("--reason is empty. Say why the design changed: readers of the result will see it.")
    return project.scrub_user_text(reason, "--reason")


def build_registration(project: Project, earlier: Registration | None) -> Registration:
    """Check the design, install its agents and calibrate its tasks, reusing what `earlier` has frozen."""
    with fail_if_disk_fills(project.scratch):  # a test that failed for lack of space must not shape the key
        return _build_registration(project, earlier)


def _build_registration(project: Project, earlier: Registration | None) -> Registration:
    failed = calibrate.complete_harbor_tasks(project)
    experiment, host = project.experiment, project.host
    if experiment.design.seed is None:
        seed = earlier.experiment.design.seed if earlier else secrets.randbelow(2**31)
        experiment = experiment.replace(design=experiment.design.replace(seed=seed))
    if any(task.harbor for task in experiment.tasks):  # their trees may only now have come from their images
        experiment = note_copies_in_tasks(experiment, project.blobs)
    starts = build_starting_trees(experiment, project.blobs)
    load_secrets(experiment, host, required=False)
    refuse_secrets_in_inputs(experiment, host, project.blobs, earlier.experiment if earlier else None)
    prices = require_prices(experiment, earlier)
    frozen_agents = earlier.agents if earlier else {}
    agents = install_agents(experiment, frozen_agents, host) | install_methods(experiment, frozen_agents, host)
    methods = local_method_versions(experiment, host.environ)
    known = {}
    if earlier:
        # As with agents, the version that was first frozen stands.
        methods = {key: earlier.versions.get(key, version) for key, version in methods.items()}
        if earlier.experiment.sandbox == experiment.sandbox:
            known = {task.fingerprint(): earlier.calibrations[task.name] for task in earlier.experiment.tasks}
    new_tasks = [task for task in experiment.tasks if task.fingerprint() not in known]
    fresh = calibrate.calibrate_tasks(project, new_tasks, failed)
    if problems := calibrate.list_problems(fresh):
        raise calibrate.calibration_error(problems)
    calibrations = {task.name: fresh.get(task.name) or known[task.fingerprint()] for task in experiment.tasks}
    check_deciding_metrics(experiment, calibrations)
    check_agents_start_in_images(experiment, agents, host)
    calibrations = calibrate.calibrate_judge(project, calibrations, earlier.calibrations if earlier else {}, agents)
    if problems := calibrate.list_problems(calibrations):
        raise calibrate.calibration_error(problems)
    versions = {
        "fairtrial": VERSION,
        "python": platform.python_version(),
        "pytest": metadata.version("pytest"),
        **{key: installed.version for key, installed in agents.items()},
        **methods,
    }
    return Registration(
        experiment=experiment,
        calibrations=calibrations,
        starts=starts,
        versions=versions,
        agents=agents,
        prices=prices,
        looks=experiment.plan_looks() if experiment.design.stopping == "sequential" else (),
        pass_fail_rule="blended-wilson" if experiment.decision.pass_fail else None,
        warnings=(
            *design_warnings(experiment),
            *input_warnings(experiment, project.blobs),
            *arm_git_content_warnings(experiment, project.blobs),
            *_find_missing_commands(project, experiment, agents, earlier),
        ),
    )


def _find_missing_commands(
    project: Project, experiment: Experiment, agents: dict[str, InstalledAgent], earlier: Registration | None
) -> list[StoredFinding]:
    """Look for the commands that the treatments name, unless nothing that an agent gets has changed since `earlier`."""

    def given_to_agents(each: Experiment) -> object:
        tasks = [(task.name, task.repo, task.env, task.environment) for task in each.tasks]
        arms = [(arm.name, arm.treatment_fingerprint()) for arm in each.arms]
        return tasks, arms, each.ablation, each.tools, each.sandbox

    if earlier and given_to_agents(earlier.experiment) == given_to_agents(experiment):
        return [warning for warning in earlier.warnings if warning.code == MISSING_COMMAND]
    named = list_named_commands(experiment, project.blobs)
    return CommandFinder(experiment, project.host, agents).find_missing(named).warnings


def require_prices(experiment: Experiment, earlier: Registration | None) -> tuple[ModelPrice, ...]:
    """Return the prices to freeze. Raise BadInput if the budget or the decision needs one that is not known."""
    prices = prices_to_freeze(experiment, earlier)
    price_list = PriceList(prices, experiment.prices)
    if experiment.limits.budget_usd:
        require_model_prices(experiment, price_list)
    if experiment.decision.has_metric_ending_in("cost_usd"):
        require_model_prices(experiment.replace(judge=None), price_list, "The decision is on cost")
    return prices


def prices_to_freeze(experiment: Experiment, earlier: Registration | None) -> tuple[ModelPrice, ...]:
    """Return the list prices of the experiment's models. Those that were already frozen stand."""
    prices = earlier.prices if earlier else ()
    if not experiment.seats:
        return prices
    from fairtrial.config.price_library import look_up_prices

    models = [phase.model for arm in experiment.arms_and_judge for phase in arm.phases if phase.model]
    models += [alias for seat in experiment.seats.values() for alias in seat.models.values()]
    providers = (AGENTS[p.agent].get_default_provider(p.model, p.args) for p in agent_phases(experiment) if p.agent)
    addresses = [place.base_url for place in (*experiment.seats.values(), *providers) if place and place.base_url]
    known = {price.model for price in prices}
    return (*prices, *(price for price in look_up_prices(models, addresses) if price.model not in known))


def store_preregistration(
    project: Project, registration: Registration, history: History, new: entries.AmendmentDetails | None
) -> str:
    """Render PREREGISTRATION.md with the earlier amendments and any new one, store it, and return its hash."""
    amendments = [amendment for _, amendment in history.amendments]
    if new:
        amendments.append(new)
    document = build_preregistration_document(registration, amendments, project.blobs)
    return project.blobs.put(render_markdown(document).encode())


def input_warnings(experiment: Experiment, blobs: BlobStore) -> Iterator[StoredFinding]:
    """Yield the warnings that need the files' content: on treatments, Harbor's keys and mined instructions."""
    yield from treatment_warnings(experiment, blobs)
    yield from find_treatment_leaks(experiment, blobs)
    yield from unknown_key_warnings(experiment, blobs)
    for task in experiment.tasks:
        if _is_mined(task, experiment, blobs):
            instruction = blobs.read(task.instruction).decode()
            yield from check_mined_instruction(task.name, instruction, InstructionChecker(task, blobs))


def _is_mined(task: Task, experiment: Experiment, blobs: BlobStore) -> bool:
    """Return whether `mine` wrote the task. A short instruction that a person wrote is their own choice."""
    keys = experiment.inputs.get(os.path.normpath(f"{task.folder}/task.toml"))
    return keys is not None and b"# Mined from commit " in blobs.read(keys)


def regrade(project: Project, record: RecordWriter, reason: str) -> entries.AmendmentDetails:
    """Grade every arm's stored work by the changed suites and checks, and log that as one amendment."""
    # Nothing is logged until every trial is graded, so that arms are never scored by different suites.
    history, reason = record.history, clean_reason(project, reason)
    old = history.registration
    changed = changed_inputs(old.experiment, project.experiment, project.blobs)
    if beyond := list(_changes_beyond_suites(old.experiment, project.experiment)):
        raise CheckFailed(
            f"regrade is for a change to suites, checks and references alone, but {join_names(beyond)} changed too "
            f"({join_names(changed)}). Put that back, regrade, and then log it with `fairtrial amend`."
        )
    last = history.amendments[-1][1] if history.amendments else None
    if last and last.regraded is not None and last.reason == reason and not changed:
        # It is the same command again, as after a crash that came just after its line.
        project.progress.say("That regrade is already logged. To grade everything once more, give another reason.")
        return last
    for trial in (*plan_trials(old.experiment), *plan_pilot(old.experiment)):
        if (attempt := history.graded_attempt(trial.id)) and attempt.outcome:
            require_regradable(trial.id, attempt.outcome, project.experiment.task(trial.task), project.blobs)
    new = build_registration(project, old)
    tasks = {task.name for task in new.experiment.tasks if task.is_graded}
    tasks = {name for name in tasks if old.task_fingerprint(name) != new.task_fingerprint(name)} or tasks
    planned = (*plan_trials(new.experiment), *plan_pilot(new.experiment))
    trials = [trial for trial in planned if trial.task in tasks and history.graded_attempt(trial.id)]
    amendment = entries.AmendmentDetails(
        reason=reason,
        changed=tuple(changed),
        after_data=history.has_graded_trial(),
        regraded=len(trials),
        before=current_verdicts(build_table(history)),
    )
    with fail_if_disk_fills(project.scratch):
        grades = tuple(_grade_all(project, record, new, trials))
    entry = entries.RegradeEntry(registration=new, document=history.document, amendment=amendment, grades=grades)
    preview = Record(record.folder).history
    preview.add(LedgerLine(record.ledger.length + 1, "", entry))
    amendment = amendment.replace(after=current_verdicts(build_table(preview)))
    document = store_preregistration(project, new, history, amendment)
    record.append_registration(entry.replace(amendment=amendment, document=document), project.blobs)
    return amendment


def _changes_beyond_suites(old: Experiment, new: Experiment) -> Iterator[str]:
    """Yield the name of each changed part of the design that a regrade cannot cover."""

    def seen_by_agents(task: Task) -> Task:
        return task.replace(suite=None, checks=(), references=(), folder="")

    new = new.replace(design=new.design.replace(seed=old.design.seed)) if new.design.seed is None else new
    for key in ("arms", "design", "decision", "metrics", "tools", "sandbox", "simulated", "prices"):
        if getattr(old, key) != getattr(new, key):
            yield key
    if len({each.ablation.treatment_fingerprint() if each.ablation else None for each in (old, new)}) > 1:
        yield "the ablated file"
    if old.judge_fingerprint() != new.judge_fingerprint():
        yield "the judge or its rubric"
    if list(map(seen_by_agents, old.tasks)) != list(map(seen_by_agents, new.tasks)):
        yield "an instruction, a starting tree, what a task runs in, or the set of tasks"
    elif any(before.is_graded and not after.is_graded for before, after in zip(old.tasks, new.tasks, strict=True)):
        yield "whether a task has a suite or checks"


def _grade_all(
    project: Project, record: RecordWriter, new: Registration, trials: list[PlannedTrial]
) -> Iterator[entries.RegradedAttempt]:
    prefix, host = f"regrade{len(record.history.amendments) + 1}.", project.host
    old = record.history.registration

    def grade(trial: PlannedTrial) -> entries.RegradedAttempt:
        attempt = record.history.graded_attempt(trial.id)
        assert attempt and attempt.outcome and attempt.outcome.delivered
        earlier = attempt.outcome.grade
        grader = Grader(new.experiment.task(trial.task), project.blobs, project.host)
        start, key = host.tree_cache.tree(new.starts[trial.task][trial.arm]), new.calibrations[trial.task].key
        work = load_work(start, attempt.outcome, project.blobs)
        judged = JudgedCheckRegrader(host, old.experiment.task(trial.task), new, earlier, work)

        def once() -> scoring.GradeWithFiles:
            found = grade_work(grader, key, work, judged.decide)
            if earlier is None or old.task_fingerprint(trial.task) != new.task_fingerprint(trial.task):
                return found
            if not scoring.is_same_grade(earlier, found.grade):
                scoring.check_reference_passes(grader, key)
            elif scoring.UNSTEADY_GRADE_FLAG not in earlier.flags:
                return found
            return found._replace(grade=scoring.flag_as_unsteady(found.grade))

        found = scoring.grade_with_retries(once)
        scrub, blobs = host.scrub, project.blobs
        files = {scrub.scrub_text(prefix + name): blobs.put(scrub(data)) for name, data in found.files.items()}
        regraded = entries.RegradedAttempt(trial=trial.id, attempt=attempt.number, grade=found.grade, files=files)
        if judged.judge is None:
            return regraded
        answers = {prefix + name: blob for name, blob in judged.judge.evidence.files.items()}
        return regraded.replace(files=files | answers, requests=tuple(judged.judge.requests))

    may_ask_judge = any(task.checks_of_kind("judge") for task in new.experiment.tasks)
    with ThreadPoolExecutor(count_judge_jobs(new.experiment) if may_ask_judge else limits.SUITE_JOBS) as pool:
        for done, regraded in enumerate(pool.map(grade, trials), 1):
            project.progress.count("trials", done, len(trials))
            yield regraded
