"""Refuses input files that hold a secret, since the record retains inputs whole and so cannot scrub them.

Private keys are refused, as are the tokens of Anthropic, OpenAI, OpenRouter, Google, AWS, GitHub, GitLab, Slack, npm,
PyPI, Hugging Face and Stripe. This also applies to a `--reason` or a note. In a hidden suite, and in a task's folders
such as tests/ or fixtures/, something that only looks like a key gives a warning instead.

Two groups of files are checked more strictly, for passwords in URLs and for values under names such as GITHUB_TOKEN,
apiKey or Authorization. A placeholder such as `test-secret` or `your-api-key` passes.
- In experiment.toml, task.toml, methods, rubrics, and an arm's MCP, .env, .npmrc, .pypirc and plugin.json files, any
  password in a URL is refused. So is any such value of 8 characters or more.
- In an arm's other files, skills and tools/, and in a task's .env, .npmrc, .pypirc and MCP files, only a value that
  looks random is refused.

An ordinary value is never scrubbed, so `run` warns if an arm reads one of 8 characters or more. If the variable is also
named like a secret, such as DB_PASSWORD, the freeze is refused until it has a random value or is listed in
not-secret.txt.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.config.inputs import read_limited_file
from fairtrial.config.schema import referenced_variables
from fairtrial.core import limits, secrets
from fairtrial.core.errors import BadInput
from fairtrial.core.globs import matching_paths, path_to_pattern
from fairtrial.core.secrets import SecretScanMode, SuspectedSecret, find_secrets, is_secret_name
from fairtrial.core.text import decode_text_file, format_count, join_names, shorten_to_line
from fairtrial.host.host import Host
from fairtrial.model.experiment import Experiment
from fairtrial.trees import tree
from fairtrial.trees.blobs import BlobStore

# It is no input itself, so that editing it needs no amendment.
NOT_SECRET_FILE = "not-secret.txt"
_MAX_SHOWN = 20
_PIECE_BYTES, _OVERLAP_BYTES = 16 * limits.MB, limits.MB
_SETTINGS_FILE = re.compile(
    r"(^|/)(\.env(\.[\w.-]+)?|\.envrc|\.npmrc|\.pypirc|[\w.-]*mcp[\w.-]*\.json|\.claude-plugin/plugin\.json)$"
)
_TEST_FILE = re.compile(r"(?i)(^|[/_.-])(tests?|testdata|testing|specs?|fixtures?|mocks?|conftest)([/_.-]|$)")
_PROSE = (".md", ".txt", ".patch", ".diff")


class InputFile(NamedTuple):
    """One of an experiment's input files, and how strictly it is scanned for secrets."""

    folder: str  # as the experiment names it; empty for a file that is named itself
    path: str
    blob: str
    scan: SecretScanMode
    is_test: bool = False  # of a task: its keys are nearly always made up

    @property
    def name(self) -> str:
        """The file's path from the experiment's folder."""
        return self.folder + self.path


def refuse_secrets_in_inputs(experiment: Experiment, host: Host, blobs: BlobStore, earlier: Experiment | None) -> None:
    """Raise BadInput if an input file holds a secret that `earlier` has not already put in the record."""
    allowed = _read_not_secret(host)
    _refuse_weak_secrets(experiment, host, allowed, earlier)
    retained = {file.name: file.blob for file in _input_files(earlier, blobs)} if earlier else {}
    # Tasks from one repository share most of their files.
    scanned: dict[tuple[str, SecretScanMode], list[SuspectedSecret]] = {}
    refused: list[tuple[InputFile, SuspectedSecret]] = []
    tests: dict[str, str] = {}
    for file in _input_files(experiment, blobs):
        if (file.blob, file.scan) not in scanned:
            scanned[file.blob, file.scan] = _scan_file(file, host, blobs)
        suspects = [suspect for suspect in scanned[file.blob, file.scan] if suspect.name not in allowed]
        if suspects and file.name in retained:
            old = {suspect.value for suspect in find_secrets(blobs.read(retained[file.name]), file.scan)}
            suspects = [suspect for suspect in suspects if suspect.value not in old]
        if not suspects or _is_allowed(file, allowed):
            continue
        if file.is_test:
            tests.setdefault(file.path, file.name)
        else:
            refused += [(file, suspect) for suspect in suspects]
    if refused:
        raise _secrets_error(refused)
    if tests:
        host.say(
            f"Warning: the record retains {format_count(len(tests), 'test file')} with what looks like a key: "
            f"{join_names(list(tests.values()), 3)}. Before you share the record, check that no such key is real."
        )


def warn_of_ordinary_values(experiment: Experiment, host: Host) -> None:
    """Warn of the variables that arms read whose values are ordinary text, and so are not scrubbed."""
    if names := list(_unscrubbed_variables(experiment, host, _read_not_secret(host))):
        host.say(
            f"Warning: ordinary text is not kept out of the record, and that is the value of {join_names(names)}. "
            f"Give a secret a random value. To silence this, list the names in {NOT_SECRET_FILE}."
        )


def _read_not_secret(host: Host) -> list[str]:
    """Return the names and path patterns that the operator has declared harmless."""
    if not (host.root / NOT_SECRET_FILE).exists():
        return []
    data = read_limited_file(host.root / NOT_SECRET_FILE, NOT_SECRET_FILE, limits.CONFIG_BYTES)
    text = decode_text_file(data, NOT_SECRET_FILE)
    return [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]


def _unscrubbed_variables(experiment: Experiment, host: Host, allowed: list[str]) -> dict[str, bool]:
    """Return the variables that arms read and that are not scrubbed, and whether each is named as a secret."""
    found: dict[str, bool] = {}
    for arm in experiment.arms_and_judge:
        for key, text in arm.env.items():
            for name in referenced_variables({key: text}):
                value = host.environ.get(name, "").strip()
                is_ordinary = len(value) >= secrets.MIN_SECRET_LENGTH and secrets.could_occur_by_chance(value)
                if is_ordinary and name not in allowed:
                    found[name] = found.get(name) or is_secret_name(name) or is_secret_name(key)
    return found


def _refuse_weak_secrets(experiment: Experiment, host: Host, allowed: list[str], earlier: Experiment | None) -> None:
    settled = _unscrubbed_variables(earlier, host, allowed) if earlier else {}
    for name, is_secret in _unscrubbed_variables(experiment, host, allowed).items():
        if is_secret and name not in settled:
            raise BadInput(
                f"The value of {name} is ordinary text, so keeping it out of the record would also replace it in "
                f"correct work. Give it a random value. If it is no secret, add the line {name} to {NOT_SECRET_FILE}, "
                "beside experiment.toml."
            )


def _scan_file(file: InputFile, host: Host, blobs: BlobStore) -> list[SuspectedSecret]:
    """Refuse a known secret anywhere in the file, and return what looks like one in its first piece."""
    with blobs.path(file.blob).open("rb") as content:
        piece = first = content.read(min(_PIECE_BYTES, os.fstat(content.fileno()).st_size))
        _refuse_known_secret(file, piece, host)
        while host.scrub and len(piece) >= _PIECE_BYTES:
            piece = piece[-_OVERLAP_BYTES:] + content.read(_PIECE_BYTES)
            _refuse_known_secret(file, piece, host)
    return find_secrets(first, file.scan)


def _refuse_known_secret(file: InputFile, data: bytes, host: Host) -> None:
    if secret := host.scrub.find_secret_name(data):
        raise BadInput(
            f"{file.name} holds the value of {secret}, which would be published in the record. Remove it from the "
            "file. If it is no secret, unset the variable, and write its value in experiment.toml wherever that "
            "reads it."
        )


def _is_allowed(file: InputFile, allowed: list[str]) -> bool:
    try:
        return bool(matching_paths(allowed, [file.path, file.name]))
    except ValueError as error:
        raise BadInput(f"{NOT_SECRET_FILE}: {error}. Write each line as in a .gitignore file.") from None


def _secrets_error(refused: list[tuple[InputFile, SuspectedSecret]]) -> BadInput:
    places: dict[tuple[str, int], str] = {}
    lines: dict[str, None] = {}
    for file, suspect in refused:
        places.setdefault((file.path, suspect.line), f"{file.name}, line {suspect.line}: {suspect.what}")
        by_name = suspect.name and file.scan is SecretScanMode.SETTINGS
        lines[suspect.name if by_name else path_to_pattern(file.path)] = None
    shown = [f"  {shorten_to_line(place)}\n" for place in list(places.values())[:_MAX_SHOWN]]
    if len(places) > _MAX_SHOWN:
        shown.append(f"  and {len(places) - _MAX_SHOWN:,} more\n")
    return BadInput(
        f"These look like secrets, and would be published in the record:\n{''.join(shown)}"
        'Remove each. An arm can read one from your environment, with env.NAME = "${NAME}" in experiment.toml, '
        'and its MCP file can then say "${NAME}".\n'
        f"If they are made up, add these lines to {NOT_SECRET_FILE}, beside experiment.toml:\n"
        + "\n".join(f"  {line}" for line in list(lines)[:_MAX_SHOWN])
    )


def _input_files(experiment: Experiment, blobs: BlobStore) -> Iterator[InputFile]:
    # A Harbor task's tree comes from its image, and so is not among the named inputs.
    named = set(experiment.inputs.values())
    unnamed = {f"{task.folder}/(starting tree)/": task.repo for task in experiment.tasks if task.repo not in named}
    task_folders = tuple(f"{task.folder}/" for task in experiment.tasks)
    repos = {task.repo for task in experiment.tasks}
    suites = {task.suite.tests for task in experiment.tasks if task.suite}
    for name, content in (experiment.inputs | unnamed).items():
        is_of_task = name.startswith(task_folders) or content in repos
        if not name.endswith("/"):
            prose = SecretScanMode.CODE if is_of_task else SecretScanMode.TEXT
            yield InputFile("", name, content, prose if name.endswith(_PROSE) else SecretScanMode.SETTINGS)
            continue
        yield InputFile("", name, content, SecretScanMode.CODE)  # the list of its files' names
        for path, entry in tree.load_tree(content, blobs).items():
            if not entry.blob:
                continue
            if is_of_task:
                scan = SecretScanMode.TEXT if _SETTINGS_FILE.search(path) else SecretScanMode.CODE
                yield InputFile(name, path, entry.blob, scan, content in suites or bool(_TEST_FILE.search(path)))
            else:
                scan = SecretScanMode.SETTINGS if _SETTINGS_FILE.search(path) else SecretScanMode.TEXT
                yield InputFile(name, path, entry.blob, scan)
