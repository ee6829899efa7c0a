"""Makes the operator's own programs available to a task, such as a uv or a Node.js in their home folder."""

import shlex
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from fairtrial.core.errors import BadInput
from fairtrial.model.experiment import Task
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.session import SandboxSession

# What lies beside `bin` in a toolchain's own folder, and not in a shared one such as ~/.local or ~/.cargo.
_TOOLCHAIN_MARKS = ("include/node", "pkg/tool", "conda-meta", "release", "lib/rustlib", "package.json")


def find_programs(task: Task, environ: Mapping[str, str]) -> dict[str, Path]:
    """Return the paths of the task's `programs` and of its `setup` program, less those that a sandbox has anyway."""
    found = {}
    for name in dict.fromkeys([*task.environment.programs, *_setup_program(task)]):
        place = shutil.which(name, path=environ.get("PATH"))
        if place is None and name in task.environment.programs:
            raise BadInput(f"The task {task.name} needs the program `{name}`, which is not on PATH. Install it.")
        usual = shutil.which(name, path=Sandbox.path)
        if place and not (usual and Path(usual).resolve() == Path(place).resolve() and _is_system_program(Path(usual))):
            found[name] = Path(place).resolve()
    return found


def mount_programs(session: SandboxSession, programs: Mapping[str, Path], hidden: Collection[Path]) -> None:
    """Mount the given programs and their toolchain folders into a session, and put them first on its PATH."""
    if not programs or not session.sandbox.isolated:
        return
    links = session.folder / "programs"
    links.mkdir()
    for name, program in programs.items():
        (links / name).symlink_to(program)
        if not _is_system_program(program):
            session.mount(installation := _toolchain_folder(program, hidden), str(installation))
    session.path.insert(0, session.mount(links, "/sandbox/bin"))


def _setup_program(task: Task) -> list[str]:
    setup, words = task.environment.setup or (), []
    with suppress(ValueError):
        words = shlex.split(setup) if isinstance(setup, str) else list(setup)
    # The sandbox has a Python of its own, and the operator's would bring their packages with it.
    return [word for word in words[:1] if "/" not in word and not word.startswith(("python", "pip", "pytest"))]


def _is_system_program(program: Path) -> bool:
    return program.resolve().parts[1] in ("usr", "bin", "sbin", "nix")


def _toolchain_folder(program: Path, hidden: Collection[Path]) -> Path:
    """Return the folder of the toolchain that `program` belongs to, or the program itself if there is none."""
    # Never a hidden folder itself: a checkout with a `bin` and a package.json looks just like a toolchain.
    barred = {path.resolve() for path in hidden}
    folders = (f for f in program.parents[:2] if f not in barred and not Path.home().is_relative_to(f))
    return next((f for f in folders if any((f / mark).exists() for mark in _TOOLCHAIN_MARKS)), program)
