"""The commands that create and check an experiment before it is frozen: demo, init, calibrate, grade, mine, plan."""

import shlex
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairtrial.cli.options import (
    CURRENT_FOLDER,
    FolderArgument,
    FormatOption,
    JobsOption,
    MiningOrder,
    OutputFormat,
    RecordOption,
)
from fairtrial.cli.output import print_in_format, print_stderr, show_progress
from fairtrial.cli.result_output import FullOption, StudyRulesOption
from fairtrial.cli.run_commands import open_experiment, run
from fairtrial.core.errors import BadInput, CheckFailed, Unfinished
from fairtrial.core.limits import JOBS, PLANNED_TRIALS

if TYPE_CHECKING:
    from fairtrial.scaffold.compare.options import CompareOptions

_DEFAULT_LIMIT = 6  # few enough to mine and calibrate in minutes, and enough for a verdict in five rounds


class DecideOn(StrEnum):
    """The values of `init --decide-on`."""

    checks = "checks"
    tests = "tests"


def _compare_option(flag: str, metavar: str | None, text: str, **bounds: Any) -> Any:
    """Declare an option of `init` that applies only with --compare or --compare-model."""
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Testing a treatment", **bounds)


def _repo_option(flag: str, metavar: str | None, text: str, minimum: int | None = None) -> Any:
    """Declare an option of `init` that applies only with --from-repo."""
    return typer.Option(flag, metavar=metavar, help=text, min=minimum, rich_help_panel="From a repository")


def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: a new folder here.")] = None,
    record: RecordOption = None,
    jobs: JobsOption = None,
    form: FormatOption = OutputFormat.text,
    full: FullOption = False,
    study_rules: StudyRulesOption = False,
) -> None:
    """Copy the bundled example and run it: free, offline and simulated."""
    from fairtrial.scaffold.templates import copy_template, is_copy_of_template

    if folder is None:
        folder, number = Path("fairtrial-demo"), 2
        while folder.exists():
            folder, number = Path(f"fairtrial-demo-{number}"), number + 1
    if not is_copy_of_template("demo", folder):
        copy_template("demo", folder)
    print_stderr(f"Running the simulated demo in {folder}.")
    run(folder, record=record, jobs=jobs, form=form, full=full, study_rules=study_rules)


def init(
    folder: FolderArgument = CURRENT_FOLDER,
    template: Annotated[
        str | None, typer.Option(metavar="NAME", help="The bundled experiment or skill to copy (default: starter).")
    ] = None,
    earlier: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Make a follow-up to this experiment.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="PATH", help="With --from: that experiment's record, if it is elsewhere.")
    ] = None,
    compare: Annotated[
        list[Path] | None,
        _compare_option(
            "--compare",
            "PATH",
            "The skill, plugin, AGENTS.md, folder of rules or MCP file to test. Repeat it for the best of several.",
        ),
    ] = None,
    ablate: Annotated[bool, _compare_option("--ablate", None, "Find which sections of that file matter.")] = False,
    compare_model: Annotated[
        str | None, _compare_option("--compare-model", "NAME", "Test whether this cheaper model can replace --model.")
    ] = None,
    against: Annotated[
        str | None, _compare_option("--against", "OLD", "Compare it with this version: a path, or a git revision.")
    ] = None,
    evals: Annotated[
        Path | None, _compare_option("--evals", "PATH", "Take tasks from these evals (default: the treatment's own).")
    ] = None,
    sham: Annotated[bool, _compare_option("--sham", None, "Add an arm with neutral text of the same length.")] = False,
    agent: Annotated[str | None, _compare_option("--agent", "NAME", "Default: one that is installed.")] = None,
    model: Annotated[str | None, _compare_option("--model", "NAME", "Default: the agent's own choice.")] = None,
    base_url: Annotated[str | None, _compare_option("--base-url", "URL", "Where the model is.")] = None,
    api_key_env: Annotated[
        str | None, _compare_option("--api-key-env", "NAME", "The variable that holds its key.")
    ] = None,
    jobs: Annotated[int | None, _compare_option("--jobs", "N", "Trials at a time.", min=1, max=JOBS)] = None,
    repo: Annotated[
        Path | None, _repo_option("--from-repo", "PATH", "Mine the tasks from this git repository.")
    ] = None,
    limit: Annotated[
        int | None, _repo_option("--limit", "N", f"How many tasks to keep (default: {_DEFAULT_LIMIT}).", 1)
    ] = None,
    path: Annotated[str | None, _repo_option("--path", "SUB", "Mine only this package of a monorepo.")] = None,
    test_command: Annotated[
        str | None, _repo_option("--test-command", "CMD", "How to run the tests, as for mine.")
    ] = None,
    task_defaults: Annotated[
        Path | None, _repo_option("--task-defaults", "FILE", "Keys of task.toml for every task, as for mine.")
    ] = None,
    order: Annotated[
        MiningOrder | None, _repo_option("--order", None, "Try the hardest commits first (the default), or the newest.")
    ] = None,
    keep_unfair: Annotated[
        bool, _repo_option("--keep-unfair", None, "Keep a task that looks unfair, and only flag it.")
    ] = False,
    decide_on: Annotated[
        DecideOn | None,
        _repo_option(
            "--decide-on", None, "What decides, with the other as a guard (default: checks, for instructions or rules)."
        ),
    ] = None,
) -> None:
    """Make a working experiment: on a treatment or a cheaper model, from a template, or as a follow-up."""
    from fairtrial.scaffold.templates import AUTHORING_TEMPLATE, copy_template

    if repo is None:
        mining = {"limit": limit, "path": path, "test-command": test_command, "task-defaults": task_defaults}
        _refuse_flags(mining, "--from-repo PATH")
        _refuse_flags({"order": order, "keep-unfair": keep_unfair, "decide-on": decide_on}, "--from-repo PATH")
    is_comparison = bool(compare) or compare_model is not None
    if (repo or is_comparison) and (template is not None or earlier or record):
        flag = "--from-repo" if repo else "--compare" if compare else "--compare-model"
        raise BadInput(f"{flag} makes its own tasks, so it takes no --template, --from or --record.")
    if is_comparison:
        from fairtrial.mining.results import MineOptions
        from fairtrial.scaffold.compare.options import CompareOptions, RepoOptions

        first = order or MiningOrder.difficulty
        how = MineOptions(
            limit or _DEFAULT_LIMIT, path or "", test_command, task_defaults, None, first.value, keep_unfair
        )
        mined = RepoOptions(repo.expanduser(), how, decide_on.value if decide_on else None) if repo else None
        options = CompareOptions(
            tuple(compare or ()),
            against,
            evals,
            mined,
            sham,
            agent,
            model,
            jobs,
            base_url,
            api_key_env,
            ablate,
            compare_model,
        )
        try:
            _init_comparison(folder, options)
        except KeyboardInterrupt:  # before the mining or after it, which handles its own
            if repo is None:
                raise
            raise Unfinished("Stopped because it was interrupted. Run the command again to go on.") from None
        return
    treatment = "--compare: the skill, plugin, AGENTS.md, folder of rules or MCP file to test"
    _refuse_flags({"ablate": ablate}, "--compare: the instruction file or the skill whose sections to test")
    _refuse_flags({"against": against, "sham": sham}, treatment)
    given: dict[str, object] = {"from-repo": repo, "evals": evals, "jobs": jobs}
    given |= {"agent": agent, "model": model, "base-url": base_url, "api-key-env": api_key_env}
    _refuse_flags(given, f"{treatment}; or --compare-model: a cheaper model")
    file, name = folder / "experiment.toml", shlex.quote(str(folder))
    if earlier is None:
        if record:
            raise BadInput("--record names an earlier experiment's record, so it needs --from.")
        copy_template("starter" if template is None else template, folder)
        if template == AUTHORING_TEMPLATE:
            print_stderr(
                f"Wrote the skill fairtrial-authoring. Start your coding agent in {name}, and ask it for a task."
            )
            return
        advice = "Read its README.md" if (folder / "README.md").exists() else "Edit it and its tasks"
        print_stderr(f"Wrote {file}. {advice}, then: fairtrial plan {name}, and fairtrial run {name}")
        return
    if template is not None:
        raise BadInput("--template and --from each say what to copy. Keep one.")
    from fairtrial.scaffold.follow_up import start_follow_up

    note = start_follow_up(folder, earlier, record)
    source = shlex.quote(str(record or earlier))
    print_stderr(f"Wrote {file}. {note}\nCheck it with: fairtrial plan {name} --from {source}")


def _refuse_flags(given: Mapping[str, object], needed: str) -> None:
    for flag, value in given.items():
        if value:
            raise BadInput(f"--{flag} needs {needed}.")


def _init_comparison(folder: Path, options: "CompareOptions") -> None:
    from fairtrial.scaffold.compare.command import create_experiment

    with show_progress() as progress:
        created = create_experiment(folder, options, progress)
    if created.has_real_tasks:
        plan(created.folder)
    else:  # a plan would have listed them
        for line in created.sections:
            print_stderr(line)
    for note in created.notes:
        print_stderr(f"- {note}")
    for warning in created.warnings:
        print_stderr(f"Warning ({warning.code}): {warning.message}")
    print_stderr(f"Wrote {created.folder / 'experiment.toml'}. {created.next_step}")


def calibrate(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The experiment's folder, or one task's.")
    ] = CURRENT_FOLDER,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Check that each suite, and any judge, tells correct work from naive work."""
    from fairtrial.report.calibration import build_calibration_document
    from fairtrial.report.document import Paragraph
    from fairtrial.workflows.calibrate import (
        calibrate_all,
        calibrate_task_folder,
        calibration_error,
        is_task_folder,
        list_problems,
    )

    if is_task_folder(folder.expanduser()):
        calibrations = calibrate_task_folder(folder.expanduser())
    else:
        with open_experiment(folder, record) as project:
            calibrations = calibrate_all(project)
    problems = list_problems(calibrations)
    data = {
        "ok": not problems,
        "problems": problems,
        "warnings": [warning.to_json() for task in calibrations.values() for warning in task.warnings],
        "tasks": {
            name: [{"name": r.name, "kind": r.kind, "layers": r.layers} for r in task.rows_with_checks()]
            for name, task in calibrations.items()
        },
    }
    judged = {
        name: [{"name": r.name, "kind": r.kind, "scores": r.scores, "agreement": r.agreement} for r in task.judge.rows]
        for name, task in calibrations.items()
        if task.judge
    }
    if judged:
        data["model_judged"] = judged
    elements = list(build_calibration_document(calibrations))
    if not problems:
        elements.append(Paragraph("Calibration passed."))
    print_in_format(form, data, elements)
    if problems:
        raise calibration_error(problems)


def grade(
    task: Annotated[Path, typer.Argument(metavar="TASK_DIR", help="The task's folder.")],
    tree: Annotated[Path, typer.Argument(metavar="TREE", help="The folder that holds the whole work.")],
    sandbox: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the experiment's, or auto.")] = None,
    reply: Annotated[Path | None, typer.Option(metavar="FILE", help="A file that holds the work's reply.")] = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Grade any folder with a task's hidden suite and checks. Exits 0 whatever the score."""
    from fairtrial.report.document import Bullets, TextTable
    from fairtrial.workflows.calibrate import grade_folder

    tests, graded = grade_folder(task, tree, sandbox, reply)
    data = {"layers": graded.layers, "tests": tests, "metrics": graded.metrics, "flags": graded.flags}
    layers = TextTable(("layer", "passed"), [(layer, f"{n:g}/{total}") for layer, (n, total) in graded.layers.items()])
    notes = [f"{status}: {test}" for test, status in tests.items() if status != "passed"]
    notes += [f"flag: {flag}" for flag in graded.flags]
    print_in_format(form, data, [layers, Bullets(notes)])


def mine(
    repo: Annotated[Path, typer.Argument(metavar="REPO", help="A git repository. It is only read.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write each task as a folder in DIR.")],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Stop when N tasks are kept.")] = 20,
    path: Annotated[str, typer.Option(metavar="SUB", help="Mine only this folder of a monorepo.")] = "",
    test_command: Annotated[
        str | None, typer.Option(metavar="CMD", help="Run the tests with this, and not as the project's files suggest.")
    ] = None,
    task_defaults: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keys of task.toml for every task, such as setup.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="Suites at a time (default: the cores, up to 8).")
    ] = None,
    order: Annotated[
        MiningOrder, typer.Option(help="Try the commits that look hardest first, or the newest.")
    ] = MiningOrder.difficulty,
    keep_unfair: Annotated[
        bool, typer.Option("--keep-unfair", help="Keep a task that looks unfair, and only flag it.")
    ] = False,
    checks: Annotated[
        bool, typer.Option("--checks", help="Add the project's lint, format and type checks, and the like.")
    ] = False,
    redraft: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Have this model rewrite the instructions.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The agent that reaches that model.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Where that model is.")] = None,
    api_key_env: Annotated[str | None, typer.Option(metavar="NAME", help="The variable that holds its key.")] = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Make calibrated tasks from commits that change both source and tests. Run it again to resume."""
    from fairtrial.mining.command import mine_tasks
    from fairtrial.mining.redraft import RedraftOptions
    from fairtrial.mining.results import MineOptions, build_mining_document, build_mining_json

    if redraft is None and (agent or base_url or api_key_env):
        raise BadInput("--agent, --base-url and --api-key-env are for redrafting. Add --redraft MODEL.")
    redraft_options = None if redraft is None else RedraftOptions(redraft, agent, base_url, api_key_env)
    options = MineOptions(
        limit, path, test_command, task_defaults, jobs, order.value, keep_unfair, {} if checks else None
    )
    with show_progress() as progress:
        mined = mine_tasks(repo, out, options, progress, redraft_options)
    print_in_format(form, build_mining_json(mined), build_mining_document(mined))
    if not mined.kept:
        raise CheckFailed(f"No commit made a task. {mined.note} {out / 'REVIEW.md'} gives each one's reason.")


def plan(
    folder: FolderArgument = CURRENT_FOLDER,
    trials: Annotated[
        int | None, typer.Option(min=1, max=PLANNED_TRIALS, metavar="N", help="Say how best to spend N trials.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="Say how best to spend this many dollars.")
    ] = None,
    earlier: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Learn rates and costs from this experiment's record.")
    ] = None,
    record: RecordOption = None,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Show what differs between the arms, and what the design can find. Spends nothing."""
    from fairtrial.planning.command import make_plan
    from fairtrial.planning.document import build_plan_document

    planned = make_plan(folder, record, earlier, trials, budget)
    print_in_format(form, planned.to_dict(), build_plan_document(planned))


COMMANDS = (demo, init, calibrate, grade, mine, plan)
