"""Podman and Docker for tests: each has a store of its own, with stand-ins for public images made from this machine.

Ask for the `engine` fixture to run on Podman and, among the slow tests, on Docker too. `BASE_IMAGE` is a small image
that has a shell and git, and no Python.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from fairtrial.agents.package_managers import find_or_install_node
from fairtrial.core.hashing import digest_json
from fairtrial.sandbox.base import SandboxUnavailable
from fairtrial.sandbox.containers.engine import DEFAULT_IMAGE, ContainerEngine, node_image

ENGINES = ("podman", "docker")
BASE_IMAGE = "docker.io/library/debian:12"
_STORE = Path(tempfile.gettempdir(), f"fairtrial-test-images-{os.getuid()}")
_PROGRAMS = """
    [ awk base64 basename bash cat chmod chown cmp cp cut date dd diff dirname du echo env expr false find git grep gzip
    head id install ldd ln ls mkdir mkfifo mktemp mv nproc od printf pwd readlink realpath rm rmdir sed seq setsid sh
    sha256sum sleep sort stat sync tail tar tee test timeout touch tr true uname uniq wc whoami xargs yes
"""
# Debian's image has these, and agents need them though none of the programs does.
_LIBRARIES = ["libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0", "librt.so.1", "libstdc++.so.6"]
_OWN_FILES = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/bash\n",
    "etc/group": "root:x:0:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_SITE_PACKAGES = """
import os, site, sys
if sys.prefix == sys.base_prefix:
    site.addsitedir(os.path.join(os.path.dirname(os.__file__), "site-packages"))
"""
_NOT_NEEDED = {"site-packages", "dist-packages", "test", "idlelib", "__pycache__", "lib2to3", "tkinter", "pydoc_data"}


@pytest.fixture(scope="session")
def podman():
    """Points Podman at the tests' store, for this process and all that it starts."""
    if sys.platform != "linux":
        pytest.skip("the stand-in images are made from a Linux machine's files")
    _STORE.mkdir(exist_ok=True)
    with FileLock(_STORE / "lock"):
        if not (settings := _STORE / "storage.conf").exists():
            places = {"graphroot": "images", "rootless_storage_path": "images", "runroot": "run"}
            lines = (f'{key} = "{_STORE / name}"\n' for key, name in places.items())
            settings.write_text('[storage]\ndriver = "overlay"\n' + "".join(lines))
        os.environ["CONTAINERS_STORAGE_CONF"] = str(settings)
        try:
            started = ContainerEngine("podman")
        except SandboxUnavailable as error:
            pytest.skip(str(error))
    return _with_images(started)


@pytest.fixture(scope="module")
def docker(docker_daemon):
    """Points Docker at the tests' engine for one module, so that no other module finds an engine there."""
    _STORE.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in docker_daemon.items():
            patch.setenv(name, value)
        yield _with_images(ContainerEngine("docker"))


@pytest.fixture(scope="module", params=["podman", pytest.param("docker", marks=pytest.mark.slow)])
def engine(request):
    return request.getfixturevalue(request.param)


def engine_for(request, sandbox):
    """Prepares the engine of a sandbox and returns it, or returns None for a sandbox that has none."""
    return request.getfixturevalue(sandbox) if sandbox in ENGINES else None


def usable(request, sandbox):
    engine_for(request, sandbox)
    return sandbox


def provide_node(engine):
    """Returns an image with no Node.js, in which the stand-in's starts: unlike the public one, it shares libraries."""
    _provide(engine, node_image(), _node)
    _provide(engine, name := "localhost/node-libraries:1", _node_libraries, _LIBRARIES)
    return name


def has_controllers(engine, *names):
    """Without root, Podman has only the controllers of cgroups v2 that are delegated to it."""
    if not engine.is_podman:
        return True
    host = json.loads(engine.run_cli("info", "--format", "{{json .Host}}").stdout)
    return not host["security"]["rootless"] or set(names) <= set(host["cgroupControllers"] or ())


def need_limits(engine):
    if not has_controllers(engine, "cpu", "memory"):
        pytest.skip("without root, limits need cgroups v2 with the cpu and memory controllers delegated")


def containers(engine):
    """The engine's own words about every container in the tests' store."""
    names = engine.run_cli("ps", "--all", "--quiet").stdout.decode().split()
    return "".join(engine.run_cli("container", "inspect", name).stdout.decode() for name in names)


def _with_images(engine):
    _provide(engine, BASE_IMAGE, _libraries, _LIBRARIES)
    _provide(engine, DEFAULT_IMAGE, _python)
    return engine


def _libraries():
    folder = next(path.parent for path in _needed_by(["/bin/sh"]).values() if path.name.startswith("libc.so"))
    return {f"{str(folder)[1:]}/{name}": folder / name for name in _LIBRARIES if (folder / name).exists()}


def _python():
    library = Path(sysconfig.get_path("stdlib"))
    files = {"usr/local/bin/python3": Path(sys._base_executable).resolve()}
    for path in library.iterdir():
        if path.name not in _NOT_NEEDED and not path.name.startswith("config-"):
            found = (each for each in (path, *path.rglob("*")) if each.is_file() and "__pycache__" not in each.parts)
            files |= {f"usr/local/lib/{library.name}/{each.relative_to(library)}": each for each in found}
    if "dist-packages" in (library / "site.py").read_text():  # Debian's Python differs from the public image's
        (patch := _STORE / "sitecustomize.py").write_text(_SITE_PACKAGES)
        files[f"usr/local/lib/{library.name}/sitecustomize.py"] = patch
        files |= {str(wheel)[1:]: wheel for wheel in Path("/usr/share/python-wheels").glob("*.whl")}
    return files


def _node_program():
    environ = os.environ | {"PATH": f"{sys.prefix}/node/node_modules/node-22/bin:{os.environ['PATH']}"}  # scripts/setup
    return find_or_install_node(22, environ, print)


def _node_libraries():
    own = _needed_by([_node_program()])
    names = {path.name for path in own.values()}
    return own | {place: path for place, path in _libraries().items() if path.name not in names}


def _needed_by(programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    return {
        path[1:] if path.startswith(("/lib", "/usr/lib")) else f"usr/lib/{Path(path).name}": Path(path)
        for path in re.findall(r"(/\S+) \(0x", listing)
    }


def _node():
    npm = Path(shutil.which("npm")).resolve().parents[1]
    files = {"usr/local/bin/node": _node_program()}
    # Debian's npm keeps its dependencies beside it.
    top = npm.parent if npm.parent.name == "nodejs" else npm
    for folder, _, names in os.walk(top, followlinks=True):
        files |= {f"{folder[1:]}/{name}": Path(folder, name) for name in names if Path(folder, name).is_file()}
    return files | {"usr/local/bin/npm": str(npm / "bin/npm-cli.js")}


def _provide(engine, name, more, *settings):
    """`more` gives further files by their places: a Path to copy, or the text of a link."""
    stamp = digest_json([_PROGRAMS, _OWN_FILES, sorted(_NOT_NEEDED), 1, *settings])
    with FileLock(_STORE / "lock"):
        if (((engine.inspect_image(name) or {}).get("Config") or {}).get("Labels") or {}).get("stamp") == stamp:
            return
        files = {f"usr/bin/{word}": Path(shutil.which(word, path="/usr/bin:/bin")) for word in _PROGRAMS.split()}
        files |= more()
        binaries = [path for place, path in files.items() if re.match(r"usr(/local)?/bin/|.*\.so$", place)]
        files = _needed_by(binaries) | files
        files["bin"] = "usr/bin"
        changes = [f"--change=LABEL stamp={stamp}", "--change=ENV PATH=/usr/local/bin:/usr/bin:/bin"]
        with tempfile.TemporaryDirectory() as folder:
            _archive(files, Path(folder))
            done = engine.run_cli("import", *changes, f"{folder}/image.tar", name)
        assert done.returncode == 0, done.stderr


def _archive(files, folder):
    for number, (place, text) in enumerate(_OWN_FILES.items()):
        files[place] = folder / str(number)
        files[place].write_text(text)
    with tarfile.open(folder / "image.tar", "w", dereference=True) as archive:
        for place, mode in (("tmp", 0o1777), ("root", 0o700)):
            entry = tarfile.TarInfo(place)
            entry.type, entry.mode = tarfile.DIRTYPE, mode
            archive.addfile(entry)
        for place, source in files.items():
            if isinstance(source, Path):
                archive.add(source, place, filter=_as_root)
            else:
                entry = tarfile.TarInfo(place)
                entry.type, entry.linkname = tarfile.SYMTYPE, source
                archive.addfile(entry)


def _as_root(entry):
    entry.uid = entry.gid = 0
    return entry
