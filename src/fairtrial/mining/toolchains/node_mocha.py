"""Builds the command that runs test files with Mocha."""

import re
import shlex
from glob import escape
from posixpath import dirname, join, normpath, splitext

from fairtrial.mining.change import is_test_path
from fairtrial.mining.toolchains.node_runner import RunnerCommand, RunnerRequest
from fairtrial.mining.toolchains.node_scripts import keep_options
from fairtrial.mining.toolchains.recipe import HELPERS_FOLDER

_REPORTER = "mocha_reporter.cjs"
# The options that say how tests are loaded and judged. Those that choose tests or report on them are left out.
_OPTIONS_WITH_VALUE = (
    *("--require", "-r", "--import", "--loader", "--experimental-loader", "--compilers", "--file", "--config"),
    *("--opts", "--package", "--ui", "-u", "--timeout", "-t", "--retries", "--global", "--globals"),
    *("--node-option", "-n", "--conditions", "--experimental-specifier-resolution"),
)
_FLAGS = (
    *("--check-leaks", "--async-only", "-A", "--delay", "--no-config", "--no-package", "--expose-gc", "--harmony"),
    *("--experimental-vm-modules", "--experimental-strip-types", "--no-experimental-strip-types"),
    *("--experimental-transform-types", "--throw-deprecation", "--no-deprecation"),
)
_TIMEOUT_MILLISECONDS = "10000"  # Mocha's own two seconds fail correct work on a busy machine


def build_command(request: RunnerRequest) -> RunnerCommand:
    """Return the command that runs the request's files with Mocha."""
    options = keep_options(request.arguments, _OPTIONS_WITH_VALUE, _FLAGS)
    has_timeout = re.search(r"timeout|(^|\s)-t\b", " ".join([request.settings, *options]))
    ours = ["--exit"] if has_timeout else ["--exit", "--timeout", _TIMEOUT_MILLISECONDS]
    reporter = f'--reporter "$FAIRTRIAL_TESTS/{HELPERS_FOLDER}/{_REPORTER}"'
    command = f"{shlex.join(['mocha', *options, *ours])} {reporter} {shlex.join(request.files)}"
    return RunnerCommand(command, "junit", options, (_REPORTER,), _list_patterns_of_other_tests(request))


def _list_patterns_of_other_tests(request: RunnerRequest) -> tuple[str, ...]:
    """Return patterns for the test files that Mocha's settings would add to those that it is given.

    All run in one process, so an `it.only` or a hook in an agent's own file would decide the hidden tests' results.
    """
    if not re.search(r"\bspec[\"']?\s*:|\*|--recursive", request.settings):
        return ()
    files = [normpath(join(request.folder, path)) for path in request.files]
    in_test_folders = [path for path in files if is_test_path(f"{dirname(path)}/")]
    patterns = {f"./{escape(dirname(path))}/*{splitext(path)[1]}" for path in in_test_folders}
    return ("*.test.*", "*.spec.*", *sorted(patterns))
