"""Reads a Harbor task's folder. Its starting tree and its reference stay pending: making them takes a sandbox.

Its parts are read as follows.

- The image is `docker_image`, or else environment/Dockerfile. Its working directory is the starting tree.
- What solution/solve.sh changes is the reference, named `oracle`. The instruction loses any leading canary comments.
- tests/test.sh is the suite. In reward.json or reward.txt, `reward` is `primary`, and other keys are read as in
  metrics.json. A missing reward scores 0 with the flag `no-result`, and a malformed one also has `bad-result`.
- `env`, `cpus` and `memory_mb` are the task's `env`, `cpus` and `memory`. "${NAME:-default}" is always the default.
- `storage_mb`, `build_timeout_sec`, `artifacts`, [task] and [metadata] are not used. An unknown key is ignored, with
  the finding `harbor-unknown-keys`.
- The agent gets its arm's timeout and network, since those are part of what is tested. `network = "open"` matches
  Harbor's `public`, and a list of hosts matches `allowlist`.
- solve.sh and test.sh keep Harbor's timeouts, and solve.sh has the network if the task's agent would.

A task cannot be used if it needs git history, an ENTRYPOINT or one of the operator's variables, or if it works in /, a
system folder or /tmp. Before the freeze, `plan` cannot see instruction files in an image.
"""

import difflib
import json
import os
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from fairtrial.config.inputs import InputReader, image_from_dockerfile, parse_toml, read_limited_file
from fairtrial.config.schema import Env, ImageName, Size, TaskFile, Text, TomlTable, check_env, check_name
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file, format_count, join_names, shorten_to_line
from fairtrial.core.values import StoredFinding
from fairtrial.harbor.dockerfile import ParsedDockerfile, is_root_user, parse_dockerfile
from fairtrial.model import experiment
from fairtrial.model.experiment import Environment, Experiment, ImageSource, Reference, Suite, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import EMPTY_FOLDER, TreeEntry, load_tree, store_tree

_PositiveSeconds = Annotated[float, Field(gt=0)]
_HOST_VARIABLE = re.compile(r"\$\{(\w+)(?::-(.*))?\}", re.DOTALL)
HARBOR_TASK_FOLDERS = ("environment", "tests", "solution")
_TEST_SCRIPT = "tests/test.sh"
_CANARY_COMMENT = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)
_DOWNLOAD_COMMAND = re.compile(
    rb"^[^#\n]*\b(uvx|npx|uv +(add|pip|run|sync|tool)|(curl|wget)\b.*https://|apk +add"
    rb"|(apt|apt-get|dnf|yum|pip3?|npm|conda|gem|cargo|go)\b.* (install|ci)\b)",
    re.MULTILINE,
)
# A tree mounted there would cover the system, or be covered by the sandbox's own folders.
_RESERVED_WORKDIR = re.compile(
    r"/(usr(/local)?(/s?bin|/lib)?|etc|var|s?bin|lib\w*)?|/(tmp|proc|sys|dev|sandbox|tests|solution|logs)(/.*)?"
)


class _HarborTable(TomlTable):
    """A table of a Harbor task.toml. Authors add keys of their own, which Harbor ignores."""

    model_config = ConfigDict(extra="allow")

    def find_unknown_keys(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """Yield each key that is not Harbor's, with the known key that it may be a misspelling of, or ""."""
        for key in self.model_extra or ():
            near = difflib.get_close_matches(key.lower().replace("-", "_"), type(self).model_fields, n=1, cutoff=0.7)
            yield prefix + key, prefix + near[0] if near else ""
        for key, value in self.explicit_values().items():
            if isinstance(value, _HarborTable):
                yield from value.find_unknown_keys(f"{prefix}{key}.")


class _HarborNetworkKeys(_HarborTable):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[str] = []


class _HarborAgentKeys(_HarborNetworkKeys):
    timeout_sec: _PositiveSeconds | None = None
    user: str | int | None = None


class _HarborVerifierKeys(_HarborNetworkKeys):
    timeout_sec: _PositiveSeconds = 600.0
    env: Env = {}
    user: str | int | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Any = None
    collect: Any = None


class _HarborSolutionKeys(_HarborTable):
    env: Env = {}


class _HarborEnvironmentKeys(_HarborNetworkKeys):
    docker_image: ImageName | None = None
    workdir: Text | None = None
    env: Env = {}
    cpus: float | None = Field(None, ge=0.01, le=1024)
    memory_mb: int | None = Field(None, ge=16)
    memory: Size | None = None
    allow_internet: bool | None = None
    os: str = "linux"
    gpus: int = 0
    tpu: Any = None
    skills_dir: Any = None
    mcp_servers: Any = None
    healthcheck: Any = None
    # These bound a build or describe a machine, and decide no score.
    build_timeout_sec: Any = None
    storage_mb: Any = None
    storage: Any = None
    gpu_types: Any = None


class HarborTaskFile(_HarborTable):
    """The keys of a Harbor task.toml."""

    schema_version: Any = None
    version: Any = None
    source: Any = None
    task: Any = None
    metadata: Any = None
    artifacts: Any = None
    steps: Any = None
    multi_step_reward_strategy: Any = None
    agent: _HarborAgentKeys = _HarborAgentKeys()
    verifier: _HarborVerifierKeys = _HarborVerifierKeys()
    solution: _HarborSolutionKeys = _HarborSolutionKeys()
    environment: _HarborEnvironmentKeys = _HarborEnvironmentKeys()

    def has_network(self, part: _HarborNetworkKeys) -> bool:
        """Return whether Harbor gives the agent or the verifier, whose keys are `part`, the open network."""
        legacy = "no-network" if self.environment.allow_internet is False else "public"
        return (part.network_mode or self.environment.network_mode or legacy) == "public"

    def find_unsupported_keys(self) -> Iterator[str]:
        """Yield a reason for each setting that fairtrial cannot honour."""
        environment, verifier = self.environment, self.verifier
        is_separate = verifier.environment is not None or verifier.environment_mode == "separate"
        is_root = is_root_user(self.agent.user) and is_root_user(verifier.user)
        reasons = {
            "it is a multi-step task": self.steps,
            "it is not for Linux (environment.os)": environment.os.lower() != "linux",
            "it needs a GPU or a TPU": environment.gpus or environment.tpu,
            "it needs MCP servers (environment.mcp_servers)": environment.mcp_servers,
            "it gives the agent skills (environment.skills_dir)": environment.skills_dir,
            "it waits for a service (environment.healthcheck)": environment.healthcheck,
            "its tests run in a separate image (verifier.environment_mode)": is_separate,
            "it collects results from the agent's container (verifier.collect)": verifier.collect,
            "it runs as a user of its own (agent.user or verifier.user)": not is_root,
        }
        return (reason for reason, applies in reasons.items() if applies)


def is_harbor_task(folder: Path) -> bool:
    """Return whether a task's folder is in Harbor's format, by its task.toml or, in doubt, by its layout."""
    try:
        data = read_limited_file(folder / "task.toml", "", limits.CONFIG_BYTES)
        keys = tomllib.loads(decode_text_file(data, "")).keys()
    except (BadInput, ValueError, RecursionError):
        return False
    # The two kinds of task.toml share no top-level key, but an author's own key may be named like one of ours.
    harbor_keys, our_keys = keys & HarborTaskFile.model_fields.keys(), keys & TaskFile.model_fields.keys()
    if harbor_keys and not our_keys:
        return True
    if our_keys and not harbor_keys & {"version", "schema_version"}:
        return False
    has_layout = (folder / "environment").is_dir() and (folder / _TEST_SCRIPT).is_file()
    return has_layout and not any(folder.glob("references")) and (not keys or (folder / "solution").is_dir())


def unknown_key_warnings(design: Experiment, blobs: BlobStore) -> Iterator[StoredFinding]:
    """Warn of the keys in Harbor tasks that are ignored, starting with those that look like mistakes."""
    tasks: dict[str, list[str]] = {}
    hints: dict[str, str] = {}
    for task in design.tasks:
        if task.harbor and (blob := design.inputs.get(os.path.normpath(f"{task.folder}/task.toml"))):
            for key, near in parse_toml(blobs.read(blob), "task.toml", HarborTaskFile).find_unknown_keys():
                tasks.setdefault(key, []).append(task.name)
                if key == "checks":
                    hints[key] = "; a Harbor task takes its checks from [task_defaults.checks]"
                elif near:
                    hints[key] = f"; did you mean '{near}'?"
    if tasks:
        keys = sorted(tasks, key=lambda key: key not in hints)
        places = [f"'{shorten_to_line(key, 60)}' (in {join_names(tasks[key], 2)}{hints.get(key, '')})" for key in keys]
        yield StoredFinding(
            code="harbor-unknown-keys",
            message=f"fairtrial ignores {format_count(len(keys), 'key')} in task.toml that it does not know: "
            f"{join_names(places, max(10, len(hints)))}. Correct any that is misspelt. If a newer Harbor gives one a "
            "meaning, the scores may differ from Harbor's.",
        )


def load_harbor_task(folder: Path, sources: InputReader) -> Task:
    """Read a Harbor task's folder as a Task. Raise BadInput with every reason for which it cannot be used."""
    keys = parse_toml(sources.read_file(folder / "task.toml", limits.CONFIG_BYTES), "task.toml", HarborTaskFile)
    reasons = list(keys.find_unsupported_keys())
    if not keys.steps:
        reasons += _find_unsupported_files(folder)
    if reasons:
        raise BadInput("; ".join(reasons))
    instruction = sources.read_file(folder / "instruction.md", limits.INSTRUCTION_BYTES)
    stored = {sub: sources.store_folder(sub, folder, sub) for sub in HARBOR_TASK_FOLDERS if (folder / sub).exists()}
    downloads = _DOWNLOAD_COMMAND.search(read_limited_file(folder / _TEST_SCRIPT, _TEST_SCRIPT, limits.CONFIG_BYTES))
    path = sources.relative_name(folder)
    name = check_name(folder.name, path)
    return build_harbor_task(name, path, keys, instruction, stored, sources, downloads=bool(downloads))


def _find_unsupported_files(folder: Path) -> Iterator[str]:
    for script in (_TEST_SCRIPT, "solution/solve.sh"):
        if not (folder / script).is_file() or (folder / script).is_symlink():
            yield f"it has no {script}, so it cannot be calibrated"
    if any(folder.glob("environment/docker-compose.y*ml")):
        yield "it has a compose file, whose services and settings fairtrial does not apply"
    if (folder / "trajectory.json").exists():
        yield "it starts the agent in an earlier conversation (trajectory.json)"


def build_harbor_task(
    name: str,
    folder: str,
    keys: HarborTaskFile,
    instruction: bytes,
    stored: Mapping[str, str],
    sources: InputReader,
    *,
    downloads: bool,
) -> Task:
    """Build a Task from a Harbor task's keys and stored folders, reading no file that an export may withhold."""
    blobs, given, nothing = sources.blobs, keys.environment, store_tree({}, sources.blobs)
    image, dockerfile = _resolve_image(keys, stored.get("environment", nothing), sources)
    if dockerfile.refusals:
        raise BadInput("; ".join(dockerfile.refusals.values()))
    workdir = check_workdir(given.workdir or dockerfile.workdir) if given.workdir or dockerfile.workdir else None
    env, timeout = _resolve_env_defaults(given.env, "environment"), keys.verifier.timeout_sec
    verifier = experiment.HarborVerifier(env=_resolve_env_defaults(keys.verifier.env, "verifier"))
    if downloads and keys.has_network(keys.verifier):
        test_image = _image_with_test_downloads(image, stored["tests"], env | verifier.env, timeout, blobs)
        verifier = verifier.replace(image=test_image)
    solution = experiment.HarborSolution(
        folder=stored["solution"],
        env=_resolve_env_defaults(keys.solution.env, "solution"),
        timeout=keys.agent.timeout_sec or limits.SETUP_SECONDS,
        network=keys.has_network(keys.agent),
    )
    needs_engine = dockerfile.needs_engine or _why_workdir_needs_container(dockerfile, workdir)
    memory = given.memory_mb * limits.MB if given.memory_mb else given.memory
    return Task(
        name=name,
        folder=folder,
        instruction=blobs.put(_strip_canary_comments(decode_text_file(instruction, "instruction.md")).encode()),
        repo=nothing,
        env=env,
        suite=Suite(timeout=timeout, tests=stored["tests"], command="/tests/test.sh", verifier=verifier),
        references=(Reference(name="oracle", kind="correct", changes=nothing, solution=solution, pending=True),),
        environment=Environment(image=image, cpus=given.cpus, memory=memory),
        harbor=experiment.HarborSettings(
            workdir=workdir,
            needs_engine=needs_engine,
            env={} if needs_engine else dockerfile.env,
            timeout=keys.agent.timeout_sec,
            online=solution.network,
            pending=True,
        ),
    )


def _resolve_env_defaults(env: dict[str, str], table: str) -> dict[str, str]:
    """Replace each "${NAME:-default}" by its default. Reading the operator's value, as Harbor does, breaks replay."""
    found = {}
    for name, value in env.items():
        asked = _HOST_VARIABLE.fullmatch(value)
        if asked and asked[2] is None:
            raise BadInput(f"{table}.env.{name} reads the operator's variable {asked[1]}")
        found[name] = asked[2] if asked else value
    return check_env(found, f"{table}.env")


def _strip_canary_comments(text: str) -> str:
    lines = text.split("\n")
    first = next((at for at, line in enumerate(lines) if not _CANARY_COMMENT.fullmatch(line.strip())), len(lines))
    if not (text := "\n".join(lines[first:])).strip():
        raise BadInput("its instruction.md is empty")
    return re.sub(r"\A\s*\n", "", text)


def _resolve_image(keys: HarborTaskFile, context: str, sources: InputReader) -> tuple[ImageSource, ParsedDockerfile]:
    tree, name = load_tree(context, sources.blobs), keys.environment.docker_image
    if "Dockerfile" not in tree:
        if not name or tree:
            raise BadInput("its environment/ has no Dockerfile" if name else "it has no Dockerfile or docker_image")
        return ImageSource(name=name), ParsedDockerfile(needs_engine="it has a docker_image")
    image = image_from_dockerfile(context, "Dockerfile", sources)
    text = decode_text_file(sources.blobs.read(tree["Dockerfile"].blob), "environment/Dockerfile")
    found = parse_dockerfile(text, tree)
    if name:  # Harbor prefers it, and the Dockerfile only tells how it was made
        return ImageSource(name=name), ParsedDockerfile(needs_engine="it has a docker_image", refusals=found.refusals)
    return image, found


def check_workdir(path: str | None) -> str:
    """Return a task's working directory, normalised. Raise BadInput if it is relative or a system folder."""
    path = "/" + posixpath.normpath(path or "/").lstrip("/") if (path or "/").startswith("/") else path
    if not (path and path.startswith("/") and path.isprintable()) or _RESERVED_WORKDIR.fullmatch(path):
        raise BadInput(f"its working directory is {path}, and must be a folder of its own, such as /app")
    return path


def _why_workdir_needs_container(dockerfile: ParsedDockerfile, workdir: str | None) -> str:
    if workdir is None:
        return "only its image can tell its working directory"
    if workdir.split("/")[1] in ("usr", "etc", "bin", "sbin", "lib", "nix"):
        return f"its working directory, {workdir}, is in a system folder"
    files = (path for path, entry in dockerfile.files.items() if entry != EMPTY_FOLDER)
    outside = next((path for path in files if not path.startswith(f"{workdir}/")), None)
    return f"its Dockerfile copies {outside}, outside the working directory" if outside else ""


def _image_with_test_downloads(
    image: ImageSource, tests: str, env: dict[str, str], timeout: float, blobs: BlobStore
) -> ImageSource:
    """Return the task's image after one run of test.sh with the network, so that grading needs none.

    That keeps an outage from becoming a score. A script that stops when a download fails, as `set -e` with `curl` does,
    is refused.
    """
    context = dict(load_tree(image.context, blobs)) if image.context else {}
    start = decode_text_file(blobs.read(context["Dockerfile"].blob), "Dockerfile") if context else f"FROM {image.name}"
    settings = shlex.join(f"{name}={value}" for name, value in {"HOME": "/root", **env}.items())
    script = (
        "mkdir -p /logs/verifier; sed -i 's/\\r$//' /tests/*.sh; chmod +x /tests/test.sh; "
        f"env {settings} timeout {timeout:.0f} /tests/test.sh; rm -rf /tests /logs/verifier; chmod -R a+rwX /root"
    )
    text = f"{start}\n\nUSER root\nCOPY fairtrial-tests /tests\nRUN {json.dumps(['/bin/sh', '-c', script])}\n"
    context |= {f"fairtrial-tests/{path}": entry for path, entry in load_tree(tests, blobs).items()}
    return ImageSource(context=store_tree(context | {"Dockerfile": TreeEntry("file", blobs.put(text.encode()))}, blobs))


def with_starting_tree(task: Task, repo: str, workdir: str) -> Task:
    """Return a Harbor task with its starting tree and working directory filled in."""
    assert task.harbor
    environment = task.environment.replace(workdir=workdir)
    return task.replace(repo=repo, environment=environment, harbor=task.harbor.replace(pending=False))


def format_exclusion_hint(folders: Sequence[str]) -> str:
    """Return the sentence that tells the user how to leave these task folders out of the experiment."""
    patterns = (json.dumps("!" + re.sub(r"([*?\[])", r"[\1]", folder), ensure_ascii=False) for folder in folders)
    them = "it" if len(folders) == 1 else "them"
    return f'To leave {them} out, add to `tasks` in experiment.toml (by default ["tasks/*"]): {", ".join(patterns)}'
