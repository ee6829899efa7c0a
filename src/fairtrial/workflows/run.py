"""Implements `fairtrial run`: freezes the design if need be, and hands it to the driver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec

from fairtrial.analysis.from_record import read_pilot
from fairtrial.analysis.pilot import PilotSummary
from fairtrial.analysis.result import Result
from fairtrial.core import limits
from fairtrial.core.disk import monitor_disk
from fairtrial.core.errors import BadInput
from fairtrial.core.run_control import Progress, StopKind, StopReason
from fairtrial.host.readiness import load_secrets
from fairtrial.record.folder import RecordWriter
from fairtrial.record.status_file import StatusFile
from fairtrial.runner.budget import require_model_prices
from fairtrial.runner.driver import Driver, RunOptions, finish_killed_run
from fairtrial.runner.executor import Executor, LocalExecutor
from fairtrial.trial.preparation import check_local_method_versions
from fairtrial.workflows.freeze import freeze
from fairtrial.workflows.project import ExperimentPaths, Project, open_project
from fairtrial.workflows.report import is_complete, write_result_page


def run_experiment(paths: ExperimentPaths, progress: Progress | None, options: RunOptions) -> Result:
    """Run or resume an experiment until it ends or is stopped, and return its result so far."""
    with _run_driver(paths, progress, options) as (record, _):
        return write_result_page(record)


def run_pilot(paths: ExperimentPaths, progress: Progress | None, options: RunOptions) -> tuple[PilotSummary, str]:
    """Run or resume the pilot. Return its summary, and why it stopped if it is not complete."""
    with _run_driver(paths, progress, replace(options, pilot=True)) as (record, reason):
        return read_pilot(record.history), reason


@contextmanager
def _run_driver(
    paths: ExperimentPaths, progress: Progress | None, options: RunOptions
) -> Iterator[tuple[RecordWriter, str]]:
    """Run the driver, then give the still locked record and why the run stopped."""
    for name in ("jobs", "trials", "budget"):
        if (value := getattr(options, name)) is not None and not 0 < value < float("inf"):
            raise BadInput(f"{name} must be above 0, not {value}.")
    if (options.jobs or 0) > limits.JOBS:
        raise BadInput(f"jobs must be at most {limits.JOBS}, not {options.jobs}.")
    if options.cluster == "":
        raise BadInput("--cluster is empty. Give the scheduler's address, such as tls://head:8786.")
    if options.cluster and not find_spec("distributed"):
        raise BadInput('--cluster needs Dask. In fairtrial\'s folder, install it with: pip install ".[cluster]"')
    with open_project(paths, progress) as project, project.open_writer() as record:
        if record.is_frozen:
            freeze(project, record)
            if not options.pilot and is_complete(record):
                finish_killed_run(record)
                yield record, ""
                return
        load_secrets(project.experiment, project.host)
        for warning in project.host.keyring.expiry_warnings():
            project.progress.say(warning)
        with StatusFile(record.folder) as status_file, _executor_factory(project, record, options) as executor:
            if not record.is_frozen:
                freeze(project, record)
            registration = record.history.registration
            check_local_method_versions(registration, project.host)
            if options.budget:
                require_model_prices(registration.experiment, registration.price_list())
            stop = project.stop
            with monitor_disk(project.scratch, lambda why: stop.cancel(StopReason(StopKind.DISK, why))) as monitor:
                driver = Driver(record, project.host, executor(), stop, project.progress, options, monitor)
                status_file.follow(driver.tracker.get_status)
                project.progress.follow(driver.tracker.get_status)
                driver.run()
        yield record, str(project.stop.reason or "")


@contextmanager
def _executor_factory(project: Project, record: RecordWriter, options: RunOptions) -> Iterator[Callable[[], Executor]]:
    """Give a function that makes the executor, once there is a registration to make it from."""
    # A cluster is connected to at once, so that a wrong address freezes nothing.
    if options.cluster is None:
        yield lambda: LocalExecutor(record.history.registration, project.host, options.jobs)
        return
    from fairtrial.runner.cluster.connection import connect_to_scheduler
    from fairtrial.runner.cluster.executor import ClusterExecutor

    with connect_to_scheduler(options.cluster, project.stop.cancelled) as client:
        yield lambda: ClusterExecutor(client, record, project.host, project.stop, project.progress, options)
