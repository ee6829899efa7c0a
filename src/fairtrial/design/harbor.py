"""Reads a Harbor task's folder. Its starting tree and its reference stay pending: making them takes a sandbox."""

import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode
from fairtrial.design.environment import image_in
from fairtrial.design.harbor_dockerfile import Dockerfile, read_dockerfile
from fairtrial.design.harbor_keys import HarborFile, variables
from fairtrial.design.model import Environment, Harbor, Image, Reference, Solution, Suite, Task, Verifier
from fairtrial.design.names import check_name
from fairtrial.design.schema import TaskFile
from fairtrial.design.sources import Sources
from fairtrial.design.toml_file import parse_keys, read_file
from fairtrial.trees import tree as trees

FOLDERS = ("environment", "tests", "solution")
_SCRIPTS = ("tests/test.sh", "solution/solve.sh")
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)
_DOWNLOADS = re.compile(
    rb"^[^#\n]*\b(uvx|npx|uv +(add|pip|run|sync|tool)|(curl|wget)\b.*https://|apk +add"
    rb"|(apt|apt-get|dnf|yum|pip3?|npm|conda|gem|cargo|go)\b.* (install|ci)\b)",
    re.MULTILINE,
)
# A tree laid there would cover the system, or be covered by the sandbox's own folders.
_TAKEN = re.compile(
    r"/(usr(/local)?(/s?bin|/lib)?|etc|var|s?bin|lib\w*)?|/(tmp|proc|sys|dev|sandbox|tests|solution|logs)(/.*)?"
)


def is_harbor(folder: Path) -> bool:
    """The two kinds of task.toml share no top-level key. Only an empty one needs the folder to tell."""
    try:
        keys = tomllib.loads(decode(read_file(folder / "task.toml", "", limits.CONFIG_BYTES), "")).keys()
    except (BadInput, ValueError, RecursionError):
        return False
    if keys:
        return not keys.isdisjoint(HarborFile.model_fields) and keys.isdisjoint(TaskFile.model_fields)
    return (folder / "environment").is_dir() and (folder / _SCRIPTS[0]).is_file() and not any(folder.glob("references"))


def load_harbor_task(folder: Path, sources: Sources) -> Task:
    """Raises BadInput with every reason for which the task is refused."""
    keys = parse_keys(sources.file(folder / "task.toml", limits.CONFIG_BYTES), "task.toml", HarborFile)
    if reasons := [*keys.unsupported(), *(() if keys.steps else _unsupported_files(folder))]:
        raise BadInput("; ".join(reasons))
    instruction = sources.file(folder / "instruction.md", limits.INSTRUCTION_BYTES)
    stored = {name: sources.folder(name, folder, name) for name in FOLDERS if (folder / name).exists()}
    downloads = _DOWNLOADS.search(read_file(folder / _SCRIPTS[0], _SCRIPTS[0], limits.CONFIG_BYTES))
    name = check_name(folder.name, sources.name(folder))
    return harbor_task(name, sources.name(folder), keys, instruction, stored, sources, downloads=bool(downloads))


def _unsupported_files(folder: Path) -> Iterator[str]:
    for script in _SCRIPTS:
        if not (folder / script).is_file() or (folder / script).is_symlink():
            yield f"it has no {script}, so it cannot be calibrated"
    if any(folder.glob("environment/docker-compose.y*ml")):
        yield "it has a compose file, whose services and settings fairtrial does not apply"
    if (folder / "trajectory.json").exists():
        yield "it starts the agent in an earlier conversation (trajectory.json)"


def harbor_task(
    name: str,
    folder: str,
    keys: HarborFile,
    instruction: bytes,
    stored: Mapping[str, str],
    sources: Sources,
    *,
    downloads: bool,
) -> Task:
    """Reads no hidden file, so that `verify` can do the same from a record that withholds them."""
    blobs, given, nothing = sources.blobs, keys.environment, trees.store({}, sources.blobs)
    image, dockerfile = _image(keys, stored.get("environment", nothing), sources)
    if dockerfile.refusals:
        raise BadInput("; ".join(dockerfile.refusals.values()))
    workdir = check_workdir(given.workdir or dockerfile.workdir) if given.workdir or dockerfile.workdir else None
    env, verifier = variables(given.env, "environment"), Verifier(env=variables(keys.verifier.env, "verifier"))
    if downloads and keys.is_online(keys.verifier):
        timeout = keys.verifier.timeout_sec
        verifier = verifier.but(image=_with_tools(image, stored["tests"], env | verifier.env, timeout, sources))
    solution = Solution(
        folder=stored["solution"],
        env=variables(keys.solution.env, "solution"),
        timeout=keys.agent.timeout_sec or limits.SETUP_SECONDS,
        network=keys.is_online(keys.agent),
    )
    needs_engine = dockerfile.needs_engine or _beyond_workdir(dockerfile, workdir)
    memory = given.memory_mb * limits.MB if given.memory_mb else given.memory
    return Task(
        name=name,
        folder=folder,
        instruction=blobs.put(_without_canary(decode(instruction, "instruction.md")).encode()),
        repo=nothing,
        env=env,
        suite=Suite(
            timeout=keys.verifier.timeout_sec, tests=stored["tests"], command="/tests/test.sh", verifier=verifier
        ),
        references=(Reference(name="oracle", kind="correct", changes=nothing, solution=solution, pending=True),),
        environment=Environment(image=image, cpus=given.cpus, memory=memory),
        harbor=Harbor(
            workdir=workdir,
            needs_engine=needs_engine,
            env={} if needs_engine else dockerfile.env,
            timeout=keys.agent.timeout_sec,
            online=solution.network,
            pending=True,
        ),
    )


def _without_canary(text: str) -> str:
    lines = text.split("\n")
    first = next((at for at, line in enumerate(lines) if not _CANARY.fullmatch(line.strip())), len(lines))
    if not (text := "\n".join(lines[first:])).strip():
        raise BadInput("its instruction.md is empty")
    return re.sub(r"\A\s*\n", "", text)


def _image(keys: HarborFile, context: str, sources: Sources) -> tuple[Image, Dockerfile]:
    tree, name = trees.load(context, sources.blobs), keys.environment.docker_image
    if "Dockerfile" not in tree:
        if not name or tree:
            raise BadInput("its environment/ has no Dockerfile" if name else "it has no Dockerfile or docker_image")
        return Image(name=name), Dockerfile(needs_engine="it has a docker_image")
    image = image_in(context, "Dockerfile", sources)
    found = read_dockerfile(decode(sources.blobs.read(tree["Dockerfile"].blob), "environment/Dockerfile"), tree)
    if name:  # Harbor prefers it, and the Dockerfile only tells how it was made
        return Image(name=name), Dockerfile(needs_engine="it has a docker_image", refusals=found.refusals)
    return image, found


def check_workdir(path: str | None) -> str:
    path = "/" + posixpath.normpath(path or "/").lstrip("/") if (path or "/").startswith("/") else path
    if not (path and path.startswith("/") and path.isprintable()) or _TAKEN.fullmatch(path):
        raise BadInput(f"its working directory is {path}, and must be a folder of its own, such as /app")
    return path


def _beyond_workdir(dockerfile: Dockerfile, workdir: str | None) -> str:
    if workdir is None:
        return "only its image can tell its working directory"
    if workdir.split("/")[1] in ("usr", "etc", "bin", "sbin", "lib", "nix"):
        return f"its working directory, {workdir}, is in a system folder"
    files = (path for path, entry in dockerfile.files.items() if entry != trees.EMPTY_FOLDER)
    outside = next((path for path in files if not path.startswith(f"{workdir}/")), None)
    return f"its Dockerfile copies {outside}, outside the working directory" if outside else ""


def _with_tools(image: Image, tests: str, env: dict[str, str], timeout: float, sources: Sources) -> Image:
    """The task's image after one run of test.sh with the network, so that grading needs none."""
    blobs = sources.blobs
    context = dict(trees.load(image.context, blobs)) if image.context else {}
    start = decode(blobs.read(context["Dockerfile"].blob), "Dockerfile") if context else f"FROM {image.name}"
    settings = shlex.join(f"{name}={value}" for name, value in {"HOME": "/root", **env}.items())
    script = (
        "mkdir -p /logs/verifier; sed -i 's/\\r$//' /tests/*.sh; chmod +x /tests/test.sh; "
        f"env {settings} timeout {timeout:.0f} /tests/test.sh; rm -rf /tests /logs/verifier; chmod -R a+rwX /root"
    )
    text = f"{start}\n\nUSER root\nCOPY fairtrial-tests /tests\nRUN {json.dumps(['/bin/sh', '-c', script])}\n"
    context |= {f"fairtrial-tests/{path}": entry for path, entry in trees.load(tests, blobs).items()}
    return Image(context=trees.store(context | {"Dockerfile": trees.Entry("file", blobs.put(text.encode()))}, blobs))


def with_registered(task: Task, registered: Task | None) -> Task:
    """A pending task, with whatever was made for the registered one from the same files."""
    if not (task.harbor and registered and registered.harbor):
        return task
    if (task.environment.image, task.harbor.workdir) != (registered.environment.image, registered.harbor.workdir):
        return task
    task = with_start(task, registered.repo, registered.environment.workdir)
    same = task.env == registered.env and task.references[0].solution == registered.references[0].solution
    return task.but(references=registered.references) if same else task


def with_start(task: Task, repo: str, workdir: str) -> Task:
    assert task.harbor
    return task.but(repo=repo, environment=task.environment.but(workdir=workdir), harbor=task.harbor.but(pending=False))


def how_to_leave_out(folders: Sequence[str]) -> str:
    patterns = (json.dumps("!" + re.sub(r"([*?\[])", r"[\1]", folder), ensure_ascii=False) for folder in folders)
    them = "it" if len(folders) == 1 else "them"
    return f'To leave {them} out, add to `tasks` in experiment.toml (by default ["tasks/*"]): {", ".join(patterns)}'
