"""The check that keeps secrets out of the inputs, which the record retains whole and so cannot scrub."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.globs import matching_paths
from fairtrial.core.scrub import SHORTEST_SECRET, is_ordinary
from fairtrial.core.secret_scan import Scan, Suspect, find_secrets, is_secret_name
from fairtrial.core.text import count, decode, listed, one_line
from fairtrial.design.model import Experiment
from fairtrial.design.toml_file import read_file
from fairtrial.design.variables import operator_variables
from fairtrial.environments.bench import Host
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs

# It is no input itself, so that editing it needs no amendment.
NOT_SECRET = "not-secret.txt"
_MOST_SHOWN = 20
_PIECE_BYTES, _OVERLAP_BYTES = 16 * limits.MB, limits.MB
_SETTINGS_FILE = re.compile(r"(^|/)(\.env(\.[\w.-]+)?|\.envrc|\.npmrc|\.pypirc|[\w.-]*mcp[\w.-]*\.json)$")
_TEST_FILE = re.compile(r"(?i)(^|[/_.-])(tests?|testdata|testing|specs?|fixtures?|mocks?|conftest)([/_.-]|$)")
_PROSE = (".md", ".txt", ".patch", ".diff")


class InputFile(NamedTuple):
    folder: str  # as the experiment names it; empty for a file that is named itself
    path: str
    blob: str
    scan: Scan
    is_test: bool = False  # of a task: its keys are nearly always made up

    @property
    def name(self) -> str:
        return self.folder + self.path


def check_inputs(experiment: Experiment, host: Host, blobs: Blobs, earlier: Experiment | None) -> None:
    """Refuse inputs that hold a secret. What `earlier` has put in the record already is no reason to refuse."""
    allowed = _read_not_secret(host)
    _refuse_ordinary_secrets(experiment, host, allowed, earlier)
    retained = {file.name: file.blob for file in _input_files(earlier, blobs)} if earlier else {}
    scanned: dict[tuple[str, Scan], list[Suspect]] = {}  # tasks from one repository share most of their files
    refused: list[tuple[InputFile, Suspect]] = []
    tests: dict[str, str] = {}
    for file in _input_files(experiment, blobs):
        if (file.blob, file.scan) not in scanned:
            scanned[file.blob, file.scan] = _examine(file, host, blobs)
        suspects = [suspect for suspect in scanned[file.blob, file.scan] if suspect.name not in allowed]
        if suspects and file.name in retained:
            old = {suspect.value for suspect in find_secrets(blobs.read(retained[file.name]), file.scan)}
            suspects = [suspect for suspect in suspects if suspect.value not in old]
        if not suspects or _is_listed(file, allowed):
            continue
        if file.is_test:
            tests.setdefault(file.path, file.name)
        else:
            refused += [(file, suspect) for suspect in suspects]
    if refused:
        raise _refusal(refused)
    if tests:
        host.say(
            f"Warning: the record retains {count(len(tests), 'test file')} with what looks like a key: "
            f"{listed(list(tests.values()), 3)}. Before you share the record, check that no such key is real."
        )


def warn_of_ordinary_values(experiment: Experiment, host: Host) -> None:
    """Name the variables that arms read and whose values, being ordinary text, may reach the record."""
    if names := list(_ordinary_variables(experiment, host, _read_not_secret(host))):
        host.say(
            f"Warning: ordinary text is not kept out of the record, and that is the value of {listed(names)}. "
            f"Give a secret a random value. To silence this, list the names in {NOT_SECRET}."
        )


def _read_not_secret(host: Host) -> list[str]:
    """Return the names and path patterns that the operator has declared harmless."""
    if not (host.root / NOT_SECRET).exists():
        return []
    text = decode(read_file(host.root / NOT_SECRET, NOT_SECRET, limits.CONFIG_BYTES), NOT_SECRET)
    return [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]


def _ordinary_variables(experiment: Experiment, host: Host, allowed: list[str]) -> dict[str, bool]:
    """Return the variables that arms read and that are not scrubbed, and whether each is named as a secret."""
    found: dict[str, bool] = {}
    for arm in experiment.runners:
        for key, text in arm.env.items():
            for name in operator_variables({key: text}):
                value = host.environ.get(name, "").strip()
                if len(value) >= SHORTEST_SECRET and is_ordinary(value) and name not in allowed:
                    found[name] = found.get(name) or is_secret_name(name) or is_secret_name(key)
    return found


def _refuse_ordinary_secrets(
    experiment: Experiment, host: Host, allowed: list[str], earlier: Experiment | None
) -> None:
    settled = _ordinary_variables(earlier, host, allowed) if earlier else {}
    for name, is_secret in _ordinary_variables(experiment, host, allowed).items():
        if is_secret and name not in settled:
            raise BadInput(
                f"The value of {name} is ordinary text, so keeping it out of the record would also replace it in "
                f"correct work. Give it a random value. If it is no secret, add the line {name} to {NOT_SECRET}, "
                "beside experiment.toml."
            )


def _examine(file: InputFile, host: Host, blobs: Blobs) -> list[Suspect]:
    """Refuse a known secret anywhere in the file, and return what looks like one in its first piece."""
    with blobs.path(file.blob).open("rb") as content:
        piece = first = content.read(min(_PIECE_BYTES, os.fstat(content.fileno()).st_size))
        _refuse_known_secret(file, piece, host)
        while host.scrub and len(piece) >= _PIECE_BYTES:
            piece = piece[-_OVERLAP_BYTES:] + content.read(_PIECE_BYTES)
            _refuse_known_secret(file, piece, host)
    return find_secrets(first, file.scan)


def _refuse_known_secret(file: InputFile, data: bytes, host: Host) -> None:
    if secret := host.scrub.found_in(data):
        raise BadInput(
            f"{file.name} holds the value of {secret}, which would be published in the record. Remove it from the "
            "file. If it is no secret, unset the variable, and write its value in experiment.toml wherever that "
            "reads it."
        )


def _is_listed(file: InputFile, allowed: list[str]) -> bool:
    try:
        return bool(matching_paths(allowed, [file.path, file.name]))
    except ValueError as error:
        raise BadInput(f"{NOT_SECRET}: {error}. Write each line as in a .gitignore file.") from None


def _refusal(refused: list[tuple[InputFile, Suspect]]) -> BadInput:
    places: dict[tuple[str, int], str] = {}
    lines: dict[str, None] = {}
    for file, suspect in refused:
        places.setdefault((file.path, suspect.line), f"{file.name}, line {suspect.line}: {suspect.what}")
        by_name = suspect.name and file.scan is Scan.SETTINGS
        lines[suspect.name if by_name else "/" + re.sub(r"[][*?\\]", r"\\\g<0>", file.path)] = None
    shown = [f"  {one_line(place)}\n" for place in list(places.values())[:_MOST_SHOWN]]
    if len(places) > _MOST_SHOWN:
        shown.append(f"  and {len(places) - _MOST_SHOWN:,} more\n")
    return BadInput(
        f"These look like secrets, and would be published in the record:\n{''.join(shown)}"
        'Remove each. An arm can read one from your environment, with env.NAME = "${NAME}" in experiment.toml, '
        'and its MCP file can then say "${NAME}".\n'
        f"If they are made up, add these lines to {NOT_SECRET}, beside experiment.toml:\n"
        + "\n".join(f"  {line}" for line in list(lines)[:_MOST_SHOWN])
    )


def _input_files(experiment: Experiment, blobs: Blobs) -> Iterator[InputFile]:
    # A Harbor task's tree comes from its image, and so is not among the named inputs.
    named = set(experiment.inputs.values())
    unnamed = {f"{task.folder}/(starting tree)/": task.repo for task in experiment.tasks if task.repo not in named}
    task_folders = tuple(f"{task.folder}/" for task in experiment.tasks)
    repos = {task.repo for task in experiment.tasks}
    suites = {task.suite.tests for task in experiment.tasks if task.suite}
    for name, content in (experiment.inputs | unnamed).items():
        is_of_task = name.startswith(task_folders) or content in repos
        if not name.endswith("/"):
            prose = Scan.CODE if is_of_task else Scan.TEXT
            yield InputFile("", name, content, prose if name.endswith(_PROSE) else Scan.SETTINGS)
            continue
        yield InputFile("", name, content, Scan.CODE)  # the list of its files' names
        for path, entry in trees.load(content, blobs).items():
            if not entry.blob:
                continue
            if is_of_task:
                scan = Scan.TEXT if _SETTINGS_FILE.search(path) else Scan.CODE
                yield InputFile(name, path, entry.blob, scan, content in suites or bool(_TEST_FILE.search(path)))
            else:
                yield InputFile(name, path, entry.blob, Scan.SETTINGS if _SETTINGS_FILE.search(path) else Scan.TEXT)
