"""The public Python API. Programs are promised all that is here, so it stays small."""

from dataclasses import dataclass
from pathlib import Path

from fairtrial.analysis.result import Finding, Result
from fairtrial.core.errors import FairtrialError
from fairtrial.importers.analyze import analyze
from fairtrial.runner.driver import RunOptions
from fairtrial.workflows.calibrate import calibrate_all, list_problems
from fairtrial.workflows.project import ExperimentPaths, StrPath, open_project
from fairtrial.workflows.run import run_experiment

__all__ = ["Calibration", "Experiment", "FairtrialError", "Result", "analyze", "calibrate", "load", "run"]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """An experiment's folder, found to be valid. It serves wherever a path does."""

    path: Path
    name: str
    question: str
    arms: tuple[str, ...]
    control: str
    tasks: tuple[str, ...]
    repeats: int

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Whether every task's suite passed calibration, with the problems and warnings that were found."""

    ok: bool
    problems: tuple[str, ...]
    warnings: tuple[Finding, ...]


def load(folder: StrPath = ".") -> Experiment:
    """Read and check an experiment's folder. Nothing runs, and nothing is written there."""
    with open_project(ExperimentPaths.from_folder(folder)) as project:
        found = project.experiment
        return Experiment(
            path=project.paths.root,
            name=found.name,
            question=found.question,
            arms=tuple(arm.name for arm in found.arms),
            control=found.design.control,
            tasks=tuple(task.name for task in found.tasks),
            repeats=found.design.repeats,
        )


def calibrate(folder: StrPath = ".") -> Calibration:
    """Check every task's suite against its references. A suite that fails is a problem, not an exception."""
    with open_project(ExperimentPaths.from_folder(folder)) as project:
        found = calibrate_all(project)
    problems = tuple(list_problems(found))
    warnings = tuple(Finding(code=w.code, message=w.message) for task in found.values() for w in task.warnings)
    return Calibration(ok=not problems, problems=problems, warnings=warnings)


def run(
    folder: StrPath = ".",
    *,
    record: StrPath | None = None,
    jobs: int | None = None,
    trials: int | None = None,
    budget: float | None = None,
    wait: bool = False,
    cluster: str | None = None,
) -> Result:
    """Calibrate and freeze if needed, rehearse, and run. If the result is not `complete`, call it again."""
    options = RunOptions(jobs, trials, budget, wait, cluster)
    return run_experiment(ExperimentPaths.from_folder(folder, record), None, options)
