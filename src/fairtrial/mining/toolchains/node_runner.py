"""Defines what the module of each JavaScript test runner is given, and what it returns."""

from typing import NamedTuple

from fairtrial.mining.toolchains.node_scripts import ScriptCommand
from fairtrial.mining.toolchains.node_workspace import NodeWorkspace


class RunnerRequest(NamedTuple):
    """The test files that a runner is to run, and how the project itself starts that runner."""

    workspace: NodeWorkspace
    folder: str  # in which the runner starts
    files: list[str]  # relative to `folder`, each starting with "./"
    script: ScriptCommand  # the project's own command, or just the runner's name
    arguments: list[str]  # the words of that command that are for the runner
    settings_files: list[str]  # the runner's, from the top of the repository
    settings: str  # their text, and the runner's part of package.json


class RunnerCommand(NamedTuple):
    """How a runner runs some test files."""

    command: str  # shell commands for the request's folder
    report_step: str  # the step of suite_program.py that turns its results into JUnit XML
    options: list[str]  # kept from the project's script. The files that they name are hidden with the tests
    helpers: tuple[str, ...] = ()  # files beside this one that the command needs among the hidden tests
    remove_patterns: tuple[str, ...] = ()
