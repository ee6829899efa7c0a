"""Reads a Harbor task's folder. Its starting tree and its reference stay pending: making them takes a sandbox."""

import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fairtrial.config.names import check_name
from fairtrial.config.schema import TaskFile
from fairtrial.config.sources import InputReader
from fairtrial.config.tasks__1_environment import image_from_dockerfile
from fairtrial.config.toml_file import parse_toml, read_limited_file
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file
from fairtrial.harbor.dockerfile import ParsedDockerfile, parse_dockerfile
from fairtrial.harbor.load import HarborTaskFile, _resolve_env_defaults
from fairtrial.model.experiment import (
    Environment,
    HarborSettings,
    HarborSolution,
    HarborVerifier,
    ImageSource,
    Reference,
    Suite,
    Task,
)
from fairtrial.trees import tree as trees

HARBOR_TASK_FOLDERS = ("environment", "tests", "solution")
_REQUIRED_SCRIPTS = ("tests/test.sh", "solution/solve.sh")
_CANARY_COMMENT = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)
_DOWNLOAD_COMMAND = re.compile(
    rb"^[^#\n]*\b(uvx|npx|uv +(add|pip|run|sync|tool)|(curl|wget)\b.*https://|apk +add"
    rb"|(apt|apt-get|dnf|yum|pip3?|npm|conda|gem|cargo|go)\b.* (install|ci)\b)",
    re.MULTILINE,
)
# A tree laid there would cover the system, or be covered by the sandbox's own folders.
_RESERVED_WORKDIR = re.compile(
    r"/(usr(/local)?(/s?bin|/lib)?|etc|var|s?bin|lib\w*)?|/(tmp|proc|sys|dev|sandbox|tests|solution|logs)(/.*)?"
)


def is_harbor_task(folder: Path) -> bool:
    """The two kinds of task.toml share no top-level key. Only an empty one needs the folder to tell."""
    try:
        keys = tomllib.loads(
            decode_text_file(read_limited_file(folder / "task.toml", "", limits.CONFIG_BYTES), "")
        ).keys()
    except (BadInput, ValueError, RecursionError):
        return False
    if keys:
        return not keys.isdisjoint(HarborTaskFile.model_fields) and keys.isdisjoint(TaskFile.model_fields)
    return (
        (folder / "environment").is_dir()
        and (folder / _REQUIRED_SCRIPTS[0]).is_file()
        and not any(folder.glob("references"))
    )


def load_harbor_task(folder: Path, sources: InputReader) -> Task:
    """Raises BadInput with every reason for which the task is refused."""
    keys = parse_toml(sources.read_file(folder / "task.toml", limits.CONFIG_BYTES), "task.toml", HarborTaskFile)
    if reasons := [*keys.find_unsupported_keys(), *(() if keys.steps else _find_unsupported_files(folder))]:
        raise BadInput("; ".join(reasons))
    instruction = sources.read_file(folder / "instruction.md", limits.INSTRUCTION_BYTES)
    stored = {
        name: sources.store_folder(name, folder, name) for name in HARBOR_TASK_FOLDERS if (folder / name).exists()
    }
    downloads = _DOWNLOAD_COMMAND.search(
        read_limited_file(folder / _REQUIRED_SCRIPTS[0], _REQUIRED_SCRIPTS[0], limits.CONFIG_BYTES)
    )
    name = check_name(folder.name, sources.relative_name(folder))
    return build_harbor_task(
        name, sources.relative_name(folder), keys, instruction, stored, sources, downloads=bool(downloads)
    )


def _find_unsupported_files(folder: Path) -> Iterator[str]:
    for script in _REQUIRED_SCRIPTS:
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
    """Reads no hidden file, so that `verify` can do the same from a record that withholds them."""
    blobs, given, nothing = sources.blobs, keys.environment, trees.store_tree({}, sources.blobs)
    image, dockerfile = _resolve_image(keys, stored.get("environment", nothing), sources)
    if dockerfile.refusals:
        raise BadInput("; ".join(dockerfile.refusals.values()))
    workdir = check_workdir(given.workdir or dockerfile.workdir) if given.workdir or dockerfile.workdir else None
    env, verifier = (
        _resolve_env_defaults(given.env, "environment"),
        HarborVerifier(env=_resolve_env_defaults(keys.verifier.env, "verifier")),
    )
    if downloads and keys.has_network(keys.verifier):
        timeout = keys.verifier.timeout_sec
        verifier = verifier.replace(
            image=_image_with_test_downloads(image, stored["tests"], env | verifier.env, timeout, sources)
        )
    solution = HarborSolution(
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
        suite=Suite(
            timeout=keys.verifier.timeout_sec, tests=stored["tests"], command="/tests/test.sh", verifier=verifier
        ),
        references=(Reference(name="oracle", kind="correct", changes=nothing, solution=solution, pending=True),),
        environment=Environment(image=image, cpus=given.cpus, memory=memory),
        harbor=HarborSettings(
            workdir=workdir,
            needs_engine=needs_engine,
            env={} if needs_engine else dockerfile.env,
            timeout=keys.agent.timeout_sec,
            online=solution.network,
            pending=True,
        ),
    )


def _strip_canary_comments(text: str) -> str:
    lines = text.split("\n")
    first = next((at for at, line in enumerate(lines) if not _CANARY_COMMENT.fullmatch(line.strip())), len(lines))
    if not (text := "\n".join(lines[first:])).strip():
        raise BadInput("its instruction.md is empty")
    return re.sub(r"\A\s*\n", "", text)


def _resolve_image(keys: HarborTaskFile, context: str, sources: InputReader) -> tuple[ImageSource, ParsedDockerfile]:
    tree, name = trees.load_tree(context, sources.blobs), keys.environment.docker_image
    if "Dockerfile" not in tree:
        if not name or tree:
            raise BadInput("its environment/ has no Dockerfile" if name else "it has no Dockerfile or docker_image")
        return ImageSource(name=name), ParsedDockerfile(needs_engine="it has a docker_image")
    image = image_from_dockerfile(context, "Dockerfile", sources)
    found = parse_dockerfile(
        decode_text_file(sources.blobs.read(tree["Dockerfile"].blob), "environment/Dockerfile"), tree
    )
    if name:  # Harbor prefers it, and the Dockerfile only tells how it was made
        return ImageSource(name=name), ParsedDockerfile(needs_engine="it has a docker_image", refusals=found.refusals)
    return image, found


def check_workdir(path: str | None) -> str:
    path = "/" + posixpath.normpath(path or "/").lstrip("/") if (path or "/").startswith("/") else path
    if not (path and path.startswith("/") and path.isprintable()) or _RESERVED_WORKDIR.fullmatch(path):
        raise BadInput(f"its working directory is {path}, and must be a folder of its own, such as /app")
    return path


def _why_workdir_needs_container(dockerfile: ParsedDockerfile, workdir: str | None) -> str:
    if workdir is None:
        return "only its image can tell its working directory"
    if workdir.split("/")[1] in ("usr", "etc", "bin", "sbin", "lib", "nix"):
        return f"its working directory, {workdir}, is in a system folder"
    files = (path for path, entry in dockerfile.files.items() if entry != trees.EMPTY_FOLDER)
    outside = next((path for path in files if not path.startswith(f"{workdir}/")), None)
    return f"its Dockerfile copies {outside}, outside the working directory" if outside else ""


def _image_with_test_downloads(
    image: ImageSource, tests: str, env: dict[str, str], timeout: float, sources: InputReader
) -> ImageSource:
    """The task's image after one run of test.sh with the network, so that grading needs none."""
    blobs = sources.blobs
    context = dict(trees.load_tree(image.context, blobs)) if image.context else {}
    start = decode_text_file(blobs.read(context["Dockerfile"].blob), "Dockerfile") if context else f"FROM {image.name}"
    settings = shlex.join(f"{name}={value}" for name, value in {"HOME": "/root", **env}.items())
    script = (
        "mkdir -p /logs/verifier; sed -i 's/\\r$//' /tests/*.sh; chmod +x /tests/test.sh; "
        f"env {settings} timeout {timeout:.0f} /tests/test.sh; rm -rf /tests /logs/verifier; chmod -R a+rwX /root"
    )
    text = f"{start}\n\nUSER root\nCOPY fairtrial-tests /tests\nRUN {json.dumps(['/bin/sh', '-c', script])}\n"
    context |= {f"fairtrial-tests/{path}": entry for path, entry in trees.load_tree(tests, blobs).items()}
    return ImageSource(
        context=trees.store_tree(context | {"Dockerfile": trees.TreeEntry("file", blobs.put(text.encode()))}, blobs)
    )


def _reuse_registered_task(task: Task, registered: Task | None) -> Task:
    """A pending task, with whatever was made for the registered one from the same files."""
    if not (task.harbor and registered and registered.harbor):
        return task
    if (task.environment.image, task.harbor.workdir) != (registered.environment.image, registered.harbor.workdir):
        return task
    task = with_starting_tree(task, registered.repo, registered.environment.workdir)
    same = task.env == registered.env and task.references[0].solution == registered.references[0].solution
    return task.replace(references=registered.references) if same else task


def with_starting_tree(task: Task, repo: str, workdir: str) -> Task:
    assert task.harbor
    return task.replace(
        repo=repo, environment=task.environment.replace(workdir=workdir), harbor=task.harbor.replace(pending=False)
    )


def format_exclusion_hint(folders: Sequence[str]) -> str:
    patterns = (json.dumps("!" + re.sub(r"([*?\[])", r"[\1]", folder), ensure_ascii=False) for folder in folders)
    them = "it" if len(folders) == 1 else "them"
    return f'To leave {them} out, add to `tasks` in experiment.toml (by default ["tasks/*"]): {", ".join(patterns)}'
