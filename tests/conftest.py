import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from support.caps import capped_here
from support.containers import docker, engine, podman  # noqa: F401  (fixtures)
from support.docker_daemon import docker_daemon  # noqa: F401  (a fixture)
from support.lab import Lab

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# One cache for every test and worker, apart from the user's own.
os.environ.setdefault("FAIRTRIAL_CACHE", str(Path(tempfile.gettempdir(), f"fairtrial-test-cache-{os.getuid()}")))
# `doctor` and sandbox = "auto" try Docker, and no test may reach the user's own.
os.environ["DOCKER_HOST"] = f"unix://{os.environ['FAIRTRIAL_CACHE']}/no-docker.sock"
os.environ.pop("DOCKER_CONTEXT", None)
# A shell starts a background job with Ctrl-C ignored, which the commands that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "experiment")


@pytest.fixture
def caps():
    with capped_here():
        yield
