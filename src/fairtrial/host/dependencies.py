"""Provides what a task needs to run: the cached result of its `setup`, and the operator's programs, such as uv.

`setup` gets the operator's proxy and registry variables, such as HTTPS_PROXY, PIP_INDEX_URL and SSL_CERT_FILE. A trial
can read anything that it wrote in the tree or the home. In a container, programs come from the image and `programs` is
not used. For Rust, see rustup.py.

Tasks share a build if they have the same command, `env` and image, and `setup` sees the same files. A lost or damaged
build is made again and checked against the reference (finding and flag `rebuilt`). A phase or a suite that may have met
the damage is run again (fault `damaged-cache`). Damage to a container's image or volume shows only when the reference
fails.
"""

import json
import os
import re
import shlex
import shutil
import sys
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.cache import Inventory, ensure_cache_folder, load_or_build
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.files import overwrite_untrusted_path, read_untrusted_file, remove_folder
from fairtrial.core.globs import matching_paths
from fairtrial.core.hashing import digest_json
from fairtrial.core.text import output_tail
from fairtrial.host import rustup
from fairtrial.model.experiment import Task
from fairtrial.sandbox.base import Sandbox
from fairtrial.sandbox.session import SandboxSession
from fairtrial.trees.checkout import TreeCache, checkout_tree, copy_folder
from fairtrial.trees.tree import EMPTY_FOLDER, Tree, implied_folders

# Where the operator's packages come from. Only `setup` is told.
_REGISTRY_VARIABLES = re.compile(
    r"(https?|no)_proxy|pip_(extra_)?index_url|uv_(default_|extra_)?index(_url)?|(corepack_npm|npm_config)_registry"
    r"|go(proxy|sumdb|nosumdb|private)",
    re.IGNORECASE,
)
# Download caches are pointed at TMPDIR, since they would only make every trial's home larger.
_SHAREABLE_CACHE_VARIABLES = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache")  # safe for two installs at once
_CACHE_VARIABLES = (*_SHAREABLE_CACHE_VARIABLES, "YARN_CACHE_FOLDER", "POETRY_CACHE_DIR")
TOOLS_FOLDER = ".toolchain/bin"  # in the home: where `setup` puts programs that are no part of the project
_EXIT_COMMAND_NOT_FOUND = 127
# What lies beside `bin` in a toolchain's own folder, and not in a shared one such as ~/.local or ~/.cargo.
_TOOLCHAIN_MARKS = (
    *("include/node", "pkg/tool", "conda-meta", "release", "lib/rustlib", "package.json"),
    *("bin/m2.conf", "init.d/readme.txt"),  # Maven's and Gradle's
)


class SetupFailed(CheckFailed):
    """Raised when a task's `setup` command fails, or its result cannot be cached."""


@dataclass(frozen=True)
class Dependencies:
    """What a task's `setup` command added to the tree and the home, as it lies in the cache."""

    folder: Path  # holds work/ and home/
    build_id: str
    added: tuple[str, ...]  # the highest paths that `setup` added to the tree
    built_in: str  # without a sandbox, the folder that paths in these files name
    to_relocate: tuple[str, ...]
    inventory: Inventory
    has_saved_inventory: bool  # False for an earlier release's build, whose inventory is only of what was found there

    def discard(self) -> None:
        """Mark this cached build as unusable, so that the next session builds it again."""
        (self.folder / "build.json").unlink(missing_ok=True)

    def add_to_session(self, session: SandboxSession) -> None:
        """Add the cached files to a session's tree and home, and put their programs on its PATH."""
        for place in (session.tree, session.home):
            if not any((layer := self.folder / place.name).iterdir()):
                continue
            if session.sandbox.has_overlays:
                session.add_lower_layer(place, layer)
            else:
                _copy_missing(layer, place)
        rewrite_paths(session.folder, self.to_relocate, self.built_in)
        if (self.folder / "home" / TOOLS_FOLDER).is_dir():
            session.path.insert(0, f"{session.env['HOME']}/{TOOLS_FOLDER}")
        if (self.folder / "home/.cargo/registry").is_dir():  # an image may name a folder of its own
            session.env["CARGO_HOME"] = f"{session.env['HOME']}/.cargo"
        for programs in ("node_modules/.bin", ".venv/bin"):
            if (self.folder / "work" / programs).is_dir():
                session.path.insert(0, f"{session.cwd}/{programs}")
        if self.venv_python(session):
            session.env["VIRTUAL_ENV"] = f"{session.cwd}/.venv"
        session.env |= {"UV_NO_SYNC": "1"}  # or `uv run` would ask the network, and reinstall

    def venv_python(self, session: SandboxSession) -> str | None:
        """Return the session's path to the Python of the task's `.venv`, or None if `setup` made none."""
        return f"{session.cwd}/.venv/bin/python" if (self.folder / "work/.venv/pyvenv.cfg").is_file() else None

    def hide_from_git(self, session: SandboxSession) -> None:
        """List the added paths in the session's .git/info/exclude, so that `git status` is clean."""
        lines = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) + "\n" for path in self.added if "\n" not in path)
        overwrite_untrusted_path(session.tree, ".git/info/exclude", os.fsencode("".join(lines)))


class DependencyBuilder:
    """Runs a task's `setup` command and caches the result, or finds it in the cache.

    `setup` sees nothing that the cache key does not cover, so tasks that share a key learn nothing from each other.
    """

    def __init__(
        self, task: Task, sandbox: Sandbox, programs: Mapping[str, Path], trees: TreeCache, environ: Mapping[str, str]
    ) -> None:
        self._task, self._tree_cache, self._environ = task, trees, environ
        environment, repo = task.environment, trees.tree(task.repo)
        seen = repo if environment.setup_files is None else matching_paths(environment.setup_files, repo)
        self._tree = {path: repo[path] for path in sorted(seen)}
        machine = [sandbox.name, sandbox.image_id, sys.version, sandbox.python.folder.name]
        tools = {name: str(path) for name, path in programs.items()}
        key = digest_json([environment.setup, environment.workdir, task.env, self._tree, machine, tools])
        self._folder = ensure_cache_folder() / "dependencies" / key[:32]

    def load_cached(self) -> Dependencies | None:
        """Return the build in the cache, or None if it is absent or damaged."""
        try:
            note = json.loads((self._folder / "build.json").read_bytes())
            has_inventory = "listed" in note
            inventory = Inventory.load_if_intact(self._folder) if has_inventory else Inventory.scan(self._folder)
            if inventory is None or not {"work", "home"} <= inventory.items.keys():
                return None
            added, relocated = tuple(note["added"]), tuple(note["relocate"])
            return Dependencies(self._folder, note["build"], added, note["in"], relocated, inventory, has_inventory)
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def build(
        self, new_session: AbstractContextManager[SandboxSession], say: Callable[[str], None], downloads: Path | None
    ) -> Dependencies:
        """Run `setup` in `new_session` and cache the result, unless another process has just done so.

        `downloads` is a folder in which the set-ups of one repository may keep what they fetch for each other.
        """
        again = " again, since their copy in the cache is damaged" if self._folder.exists() else ""

        def run_and_keep(draft: Path) -> None:
            say(f"Building the dependencies of {self._task.name}{again}.")
            with new_session as session:
                self._run_setup(session, downloads)
                self._save_build(session, draft)

        if found := load_or_build(self._folder, lambda _: self.load_cached(), run_and_keep):
            return found
        raise SetupFailed(f"{self._task.name}: {self._folder} is damaged, and could not be replaced. Delete it.")

    def _run_setup(self, session: SandboxSession, downloads: Path | None) -> None:
        task = self._task
        assert task.environment.setup
        checkout_tree(self._tree, session.tree, self._tree_cache.blobs)
        session.mount_certificates(self._environ)
        env = {name: value for name, value in self._environ.items() if _REGISTRY_VARIABLES.fullmatch(name)}
        env |= {name: f"{session.env['TMPDIR']}/{name.lower()}" for name in _CACHE_VARIABLES}
        # One that sees the whole tree could leave a later commit's source there.
        if downloads and task.environment.setup_files is not None and not session.sandbox.has_images:
            shared = env["FAIRTRIAL_DOWNLOADS"] = session.mount(downloads, "/sandbox/downloads", writable=True)
            env |= {name: f"{shared}/{name.lower()}" for name in _SHAREABLE_CACHE_VARIABLES}
        env |= {"UV_LINK_MODE": "copy", "CI": "true", **task.env}
        result = session.run(task.environment.setup, timeout=limits.SETUP_SECONDS, env=env, network=True)
        if result.exit_code != 0:
            how = "timed out" if result.timed_out else f"exited {result.exit_code}"
            remedy = "Fix `setup` in task.toml."
            if result.exit_code == _EXIT_COMMAND_NOT_FOUND:
                remedy = "Put the missing program in the task's image or, with no image, list it in `programs`."
            said = re.sub(r"//[^/\s]*@", "//", output_tail(result.stdout, result.stderr, lines=12))  # no passwords
            raise SetupFailed("\n    | ".join([f"{task.name}: setup {how}. {remedy}", *said.splitlines()]))

    def _save_build(self, session: SandboxSession, draft: Path) -> None:
        added = sorted(_remove_tree_files(session.tree, "", self._tree, implied_folders(self._tree)))
        for place in (session.tree, session.home):
            shutil.move(place, draft / place.name)
        relocated = [] if session.sandbox.isolated else list(_files_naming_path(draft, str(session.folder)))
        note = {"build": uuid.uuid4().hex, "added": added, "in": str(session.folder), "relocate": relocated}
        (draft / "build.json").write_text(json.dumps(note | {"listed": True}))
        Inventory.scan(draft).save()
        os.sync()  # a power cut must not leave a whole-looking folder of empty files


def _remove_tree_files(root: Path, folder: str, tree: Tree, folders: set[str]) -> Iterator[str]:
    """Delete the tree's own files from `root`, changed or not, and yield the highest paths that are left."""
    for name in os.listdir(root / folder):
        path = f"{folder}/{name}" if folder else name
        is_folder = (root / path).is_dir() and not (root / path).is_symlink()
        if is_folder and (path in folders or tree.get(path) == EMPTY_FOLDER):
            yield from _remove_tree_files(root, path, tree, folders)
            with suppress(OSError):
                (root / path).rmdir()
        elif path in tree or path in folders or name in (".git", "__pycache__"):
            if is_folder:
                remove_folder(root / path)
            else:
                (root / path).unlink()
        else:
            yield path


def _copy_missing(layer: Path, place: Path) -> None:
    """Copy `layer` into `place`, but keep whatever `place` already has, as an overlay would."""
    for source in layer.iterdir():
        target, is_folder = place / source.name, source.is_dir() and not source.is_symlink()
        if os.path.lexists(target):
            if is_folder and target.is_dir() and not target.is_symlink():
                _copy_missing(source, target)
        elif is_folder:
            target.mkdir()
            copy_folder(source, target)
        else:
            shutil.copy2(source, target, follow_symlinks=False)


def _files_naming_path(root: Path, place: str) -> Iterator[str]:
    """Yield the text files and links under `root` that contain the path `place`."""
    wanted = os.fsencode(place)
    for folder, subfolders, names in os.walk(root):
        for path in (Path(folder, name) for name in (*subfolders, *names)):
            content = os.fsencode(os.readlink(path)) if path.is_symlink() else read_untrusted_file(path, limits.MB)
            if content and wanted in content and b"\0" not in content:
                yield str(path.relative_to(root))


def rewrite_paths(root: Path, paths: Iterable[str], place: str) -> None:
    """Replace the path `place` by `root` in the given files and links under `root`."""
    # Without a sandbox each session has a path of its own, so an editable install must be pointed at it.
    for path in (root / name for name in paths):
        if not path.parent.resolve().is_relative_to(root):  # the work has put a link in its way
            continue
        if path.is_symlink():
            target = os.readlink(path).replace(place, str(root))
            path.unlink()
            path.symlink_to(target)
        elif path.is_file():
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(path.read_bytes().replace(os.fsencode(place), os.fsencode(root)))


def find_programs(task: Task, environ: Mapping[str, str]) -> dict[str, Path]:
    """Return the paths of the task's `programs` and of its `setup` program, less those that a sandbox has anyway."""
    found, names = {}, dict.fromkeys([*task.environment.programs, *_setup_program(task)])
    for name in names:
        place = shutil.which(name, path=environ.get("PATH"))
        if place is None and name in task.environment.programs:
            raise BadInput(f"The task {task.name} needs the program `{name}`, which is not on PATH. Install it.")
        usual = shutil.which(name, path=Sandbox.path)
        # rustup keeps its toolchains in the home, which no sandbox has. A task that asks for rustup brings its own.
        if place and "rustup" not in names and rustup.is_proxy(Path(place)):
            found[name] = rustup.resolve_proxy(name, task.env, environ)
        elif place and not (
            usual and Path(usual).resolve() == Path(place).resolve() and _is_system_program(Path(usual))
        ):
            found[name] = Path(place).resolve()
    return found


def mount_programs(session: SandboxSession, programs: Mapping[str, Path], hidden: Collection[Path]) -> None:
    """Mount the given programs and their toolchain folders into a session, and put them first on its PATH."""
    companions = rustup.list_companions(programs["cargo"]) if "cargo" in programs else {}
    # Without a sandbox, PATH is the operator's. But rustup's proxies on it would find no toolchain in the new home.
    if not programs or not (session.sandbox.isolated or companions):
        return
    links = session.folder / "programs"
    links.mkdir()
    for name, program in {**companions, **programs}.items():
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
