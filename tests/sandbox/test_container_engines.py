"""Engines that the tests cannot run, played by a client that only describes itself."""

import json
import os

import pytest

from fairtrial.sandbox.containers.engine import ContainerEngine
from support.lab import write_files

CLIENT = """#!/bin/sh
case $1 in
info) echo '{}' ;;
image) echo '[{{}}]' ;;
run) echo 'exec: "/absent": no such file' >&2; exit 127 ;;
esac
"""


@pytest.mark.parametrize(
    ("kernel", "keeps_owners"), [("5.15.167.4-microsoft-standard-WSL2", True), ("6.10.14-linuxkit", False)]
)
def test_under_docker_desktop_a_command_runs_as_a_user_who_can_write_the_tree(
    tmp_path, monkeypatch, kernel, keeps_owners
):
    info = {"ServerVersion": "28", "SecurityOptions": [], "OperatingSystem": "Docker Desktop", "KernelVersion": kernel}
    write_files(tmp_path, {"docker": CLIENT.format(json.dumps(info))})
    monkeypatch.setenv("PATH", str(tmp_path))
    engine, of_image = ContainerEngine("docker"), (4321, 4321)
    assert engine.choose_user(of_image)[0] == ((os.getuid(), os.getgid()) if keeps_owners else of_image)
    assert not engine.shares_loopback
