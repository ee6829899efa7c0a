"""Builds the command that runs test files with node:test, the runner that is built into Node.js."""

import shlex

from fairtrial.mining.toolchains.node_runner import RunnerCommand, RunnerRequest
from fairtrial.mining.toolchains.node_scripts import keep_options
from fairtrial.mining.toolchains.recipe import HELPERS_FOLDER

_REPORTER = "node_test_reporter.cjs"
_OPTIONS_WITH_VALUE = (
    *("--require", "-r", "--import", "--loader", "--experimental-loader", "--conditions", "-C", "--tsconfig"),
    *("--env-file", "--env-file-if-exists", "--test-timeout", "--test-global-setup"),
)


def build_command(request: RunnerRequest) -> RunnerCommand:
    """Return the command that runs the request's files with `node --test`, or `tsx --test` if the project does."""
    flags = [word for word in request.arguments if word.startswith(("--experimental-", "--no-", "--expose"))]
    flags = [word for word in flags if "coverage" not in word and "config-file" not in word]
    options = keep_options(request.arguments, _OPTIONS_WITH_VALUE, (*flags, "--test-force-exit"))
    program = "tsx" if "tsx" in request.script.values and "tsx" not in options else "node"
    reporter = f'--test-reporter="$FAIRTRIAL_TESTS/{HELPERS_FOLDER}/{_REPORTER}"'
    # One file at a time: a result names the file that defines the test, which may be a helper that several share.
    run = f'SUITE_TEST_FILE="$file" {shlex.join([program, *options])} --test {reporter} "$file" || status=1'
    command = f"status=0; for file in {shlex.join(request.files)}; do {run}; done; exit $status"
    return RunnerCommand(command, "junit", options, (_REPORTER,))
