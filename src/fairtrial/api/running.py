"""`run`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec

from fairtrial.analysis.pilot import Pilot, read_pilot
from fairtrial.analysis.result import Result
from fairtrial.api.registering import freeze
from fairtrial.api.reporting import is_complete, publish
from fairtrial.api.session import Place, Session, open_session
from fairtrial.core import limits
from fairtrial.core.disk import watching
from fairtrial.core.errors import BadInput
from fairtrial.record.record import Writer
from fairtrial.running.budget import check_priced
from fairtrial.running.control import Progress
from fairtrial.running.driver import Driver, Options, finish_killed_run
from fairtrial.running.executor import Executor, Local
from fairtrial.trial.preparation import check_supplied_methods
from fairtrial.trial.readiness import take_secrets


def run(place: Place, progress: Progress | None, options: Options) -> Result:
    with _driven(place, progress, options) as (record, _):
        return publish(record)


def pilot(place: Place, progress: Progress | None, options: Options) -> tuple[Pilot, str]:
    """The pilot so far, and why it stopped if it is not complete."""
    with _driven(place, progress, replace(options, pilot=True)) as (record, reason):
        return read_pilot(record.history), reason


@contextmanager
def _driven(place: Place, progress: Progress | None, options: Options) -> Iterator[tuple[Writer, str]]:
    """The record after the run, still locked, and why the run stopped."""
    for name in ("jobs", "trials", "budget"):
        if (value := getattr(options, name)) is not None and not 0 < value < float("inf"):
            raise BadInput(f"{name} must be above 0, not {value}.")
    if (options.jobs or 0) > limits.JOBS:
        raise BadInput(f"jobs must be at most {limits.JOBS}, not {options.jobs}.")
    if options.cluster == "":
        raise BadInput("--cluster is empty. Give the scheduler's address, such as tls://head:8786.")
    if options.cluster and not find_spec("distributed"):
        raise BadInput('--cluster needs Dask. In fairtrial\'s folder, install it with: pip install ".[cluster]"')
    with open_session(place, progress) as session, session.write_record() as record:
        if record.frozen:
            freeze(session, record)
            if not options.pilot and is_complete(record):
                finish_killed_run(record)
                yield record, ""
                return
        take_secrets(session.experiment, session.host)
        for warning in session.host.keyring.expiry_warnings():
            session.progress.say(warning)
        with _executors(session, record, options) as executor:
            if not record.frozen:
                freeze(session, record)
            registration = record.history.registration
            check_supplied_methods(registration, session.host)
            if options.budget:
                check_priced(registration.experiment, registration.price_list())
            with watching(session.scratch, session.control.cancel) as watch:
                Driver(record, session.host, executor(), session.control, session.progress, options, watch).run()
        yield record, session.control.reason


@contextmanager
def _executors(session: Session, record: Writer, options: Options) -> Iterator[Callable[[], Executor]]:
    """Connects now, so that a wrong address freezes nothing. An executor needs the registration, and so comes later."""
    if options.cluster is None:
        yield lambda: Local(record.history.registration, session.host, options.jobs)
        return
    from fairtrial.running.cluster.connection import connect
    from fairtrial.running.cluster.executor import Cluster

    with connect(options.cluster, session.control.cancelled) as client:
        yield lambda: Cluster(client, record, session.host, session.control, session.progress, options)
