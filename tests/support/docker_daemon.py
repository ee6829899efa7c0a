"""Debian's Docker engine, started for the tests with a socket, a store and a containerd of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.lab import wait_until

UNPACKED = Path(sys.prefix, "docker/usr")  # by `scripts/setup slow`
_CONTAINERD_SETTINGS = """
version = 2
root = "{0}/containerd"
state = "{0}/containerd-run"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address = "{0}/containerd.sock"
"""


@pytest.fixture(scope="session")
def docker_daemon():
    """Returns the variables that point Docker's client at the tests' engine."""
    if not (UNPACKED / "sbin/dockerd").exists():
        pytest.skip("`scripts/setup slow` unpacks Docker's engine, on Debian and Ubuntu")
    if os.getuid():
        pytest.skip("Docker's engine needs root")
    # Not under pytest's folder, since a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="docker-") as folder, ExitStack() as daemons:
        home = Path(folder)
        variables = {
            "DOCKER_HOST": f"unix://{home}/docker.sock",
            "DOCKER_CONFIG": str(home),
            "PATH": f"{UNPACKED}/bin:{UNPACKED}/sbin:{os.environ['PATH']}:/usr/sbin",
        }
        env = os.environ | variables
        # The engine leaves this mounted once a container has used the host's network.
        daemons.callback(subprocess.run, ["umount", home / "run/netns/default"], capture_output=True, check=False)
        (home / "config.json").write_text("{}")  # Podman reads DOCKER_CONFIG too, and needs the file
        (home / "containerd.toml").write_text(_CONTAINERD_SETTINGS.format(home))
        (home / "dockerd.json").write_text(json.dumps(_docker_settings(home)))
        containerd = daemons.enter_context(_running(["containerd", "--config", "containerd.toml"], home, env))
        wait_until(lambda: (home / "containerd.sock").exists() or containerd.poll() is not None)
        dockerd = daemons.enter_context(_running(["dockerd", "--config-file", "dockerd.json"], home, env))
        wait_until(lambda: dockerd.poll() is not None or _answers(env))
        if dockerd.poll() is not None:
            pytest.skip(f"Docker's engine does not start here: {(home / 'dockerd.log').read_text()[-500:]}")
        yield variables


def _docker_settings(home):
    """Everything is kept in `home`. With no bridge and no firewall rules, the machine's network is left alone."""
    return {
        "hosts": [f"unix://{home}/docker.sock"],
        "containerd": f"{home}/containerd.sock",
        "data-root": f"{home}/data",
        "exec-root": f"{home}/run",
        "pidfile": f"{home}/pid",
        "deprecated-key-path": f"{home}/key.json",
        "bridge": "none",
        "iptables": False,
        "ip-forward": False,
        "ip-masq": False,
    }


def _answers(env):
    client = shutil.which("docker", path=env["PATH"])
    return subprocess.run([client, "info"], env=env, capture_output=True, check=False).returncode == 0


@contextmanager
def _running(argv, home, env):
    with (
        (home / f"{argv[0]}.log").open("wb") as log,
        subprocess.Popen(argv, cwd=home, env=env, stdout=log, stderr=log) as daemon,
    ):
        try:
            yield daemon
        finally:
            daemon.terminate()
