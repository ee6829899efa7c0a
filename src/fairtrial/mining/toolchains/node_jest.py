"""Builds the commands that run test files with Jest or with Vitest, which write the same report."""

import re
import shlex
from collections.abc import Iterator

from fairtrial.mining.change import filter_under
from fairtrial.mining.toolchains.node_runner import RunnerCommand, RunnerRequest
from fairtrial.mining.toolchains.node_scripts import keep_options
from fairtrial.mining.toolchains.node_workspace import list_folders_upward
from fairtrial.mining.toolchains.recipe import make_relative_path

_REPORT = '--outputFile="$TMPDIR/report.json"'
_SOURCE_FILE = re.compile(r"\.([cm]?[jt]sx?|vue|svelte)$")
# What works differently in a worker thread, or can keep one from ending.
_NEEDS_PROCESS = re.compile(r"\bprocess\b|\bfetch\(|[\"'](node:(?!url|path|assert|util)|child_process|worker_threads)")
_MAX_FILES_TO_READ = 200


def build_jest_command(request: RunnerRequest) -> RunnerCommand:
    """Return the command that runs the request's files with Jest."""
    options = keep_options(request.arguments, ("--config", "-c", "--env", "--testEnvironment", "--testTimeout"), ())
    flag = "--experimental-vm-modules"
    has_flag = flag in request.script.values or flag in request.workspace.list_scripts(request.folder).get("test", "")
    node_options = f'NODE_OPTIONS="$NODE_OPTIONS {flag}" ' if has_flag else ""
    ours = "--ci --json --coverage=false --bail=0 --watchman=false --runInBand --runTestsByPath"
    command = f"{node_options}{shlex.join(['jest', *options])} {ours} {shlex.join(request.files)} {_REPORT}"
    return RunnerCommand(command, "jest", options)


def build_vitest_command(request: RunnerRequest) -> RunnerCommand:
    """Return the command that runs the request's files with Vitest."""
    with_value = ("--config", "-c", "--environment", "--pool", "--testTimeout")
    options = keep_options(request.arguments, with_value, ("--globals", "--dom"))
    ours = ["--reporter=json", "--coverage.enabled=false"]
    if _can_use_threads(request):
        ours.append("--pool=threads")
    files = [path.removeprefix("./") if not path.startswith("./-") else path for path in request.files]
    command = f"NO_COLOR=1 {shlex.join(['vitest', 'run', *options, *ours, *files])} {_REPORT}"
    return RunnerCommand("\n".join([*_turn_off_type_checking(request), command]), "jest", options)


def _turn_off_type_checking(request: RunnerRequest) -> Iterator[str]:
    """Yield commands that stop Vitest from compiling the whole project in every run.

    They edit the grader's copy of the settings, since Vitest does not pass its option for this on to `projects`.
    """
    for path in request.settings_files:
        if re.search(r"typecheck:[^}]*enabled: *true", request.workspace.change.read_text(path)):
            file = shlex.quote(make_relative_path(path, request.folder))
            edit = "sed '/typecheck:/,/}/s/enabled: *true/enabled: false/'"
            yield f'{edit} {file} >"$TMPDIR/settings" && mv "$TMPDIR/settings" {file}'


def _can_use_threads(request: RunnerRequest) -> bool:
    """Return whether the tests are plain computation, which a thread for each file runs at less cost than a process."""
    workspace, change = request.workspace, request.workspace.change
    versions = (workspace.list_dependencies(folder).get("vitest") for folder in list_folders_upward(request.folder))
    if not re.match(r"[\^~]?[1-9]", next(filter(None, versions), "")):  # before 1.0 there is no such option
        return False
    if "pool" in " ".join([request.settings, *request.arguments]):
        return False
    if any(workspace.read_package_json(folder).get("dependencies") for folder in workspace.folders):
        return False
    files = [path for path in filter_under(request.folder, change.after) if _SOURCE_FILE.search(path)]
    return len(files) <= _MAX_FILES_TO_READ and not any(_NEEDS_PROCESS.search(change.read_text(p)) for p in files)
