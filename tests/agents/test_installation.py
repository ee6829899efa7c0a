"""Frozen copies, of made-up installations and from a made-up npm."""

import json
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fairtrial.agents.installation import install_on_host, locate_on_host
from fairtrial.agents.installation_recipe import FilesToCopy, run_isolated
from fairtrial.agents.installed import AgentPackage, InstalledAgent
from fairtrial.core.errors import BadInput
from support.lab import write_files

NPM = AgentPackage("npm", "@made/up", "madeup")
PYPI = AgentPackage("pypi", "made-up", "madeup")
FAKE_NPM = """
    #!/bin/sh
    echo installed >> "$HOME/log"
    mkdir -p node_modules/@made/up node_modules/.bin
    echo '{"version": "1.2.3"}' > node_modules/@made/up/package.json
    printf '#!/bin/sh\\necho published 1.2.3' > node_modules/@made/up/cli
    chmod +x node_modules/@made/up/cli
    ln -s ../@made/up/cli node_modules/.bin/madeup
"""


class Machine:
    def __init__(self, home):
        self.home, self.said = home, []
        self.environ = {"HOME": str(home), "PATH": str(home / "bin")}
        (home / "bin").mkdir(parents=True)
        for program in ("node", "mkdir", "chmod", "ln"):
            (home / "bin" / program).symlink_to(shutil.which(program))
        # Else the real npm would be found beside Node.js.
        write_files(home, {"bin/npm": "#!/bin/sh\necho No such release; exit 1"})

    def install(self, package=NPM, version=None):
        agent = SimpleNamespace(name="made-up", get_package=lambda args: package)
        return InstalledAgent.model_validate(
            install_on_host(agent, (), version, self.environ, self.said.append).to_json()
        )

    def output(self, installed):
        located = locate_on_host(installed, self.environ, self.said.append)
        return run_isolated([str(located.program)], located.folders[0]).strip()

    def native(self, version):
        write_files(self.home, {"bin/madeup": f"#!/bin/sh\necho native {version}$HOST_SECRET\n"})

    def npm(self, version):
        manifest = {"name": NPM.name, "version": version, "bin": {"madeup": "cli.js"}, "dependencies": {"word": "*"}}
        files = {
            "@made/up/package.json": json.dumps(manifest),
            "@made/up/cli.js": "#!/usr/bin/env node\nconsole.log(require('word'))",
            ".store/word/index.js": f"module.exports = 'npm {version}'",
            "unrelated/private.txt": "",
        }
        write_files(self.home / "lib/node_modules", files)
        if not (self.home / "bin/madeup").exists():
            (self.home / "lib/node_modules/word").symlink_to(".store/word")
            (self.home / "bin/madeup").symlink_to("../lib/node_modules/@made/up/cli.js")

    def python(self, version):
        venv = self.home / "tool"
        if not venv.exists():
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        files = {
            "made_up.py": f"import os, ssl\ndef main(): print('python {version}', os.getenv('LD_LIBRARY_PATH', ''))",
            "made_up.dist-info/METADATA": f"Name: made-up\nVersion: {version}\n",
            "made_up.dist-info/entry_points.txt": "[console_scripts]\nmadeup = made_up:main\n",
        }
        write_files(next(venv.glob("lib/*/site-packages")), files)
        write_files(self.home, {"bin/madeup": f"#!{venv}/bin/python\nfrom made_up import main\nmain()\n"})


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOST_SECRET", "leaked")
    yield Machine(tmp_path / "home")
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)  # it holds whole interpreters


@pytest.mark.parametrize(("kind", "package"), [("native", NPM), ("npm", NPM), ("python", PYPI)])
def test_an_update_changes_nothing_in_the_frozen_copy(machine, tmp_path, kind, package):
    getattr(machine, kind)("1.2.3")
    frozen = machine.install(package)
    assert frozen.version == "1.2.3"
    assert str(tmp_path) not in json.dumps(frozen.to_json())
    assert (machine.install(package), len(machine.said)) == (frozen, 1)
    getattr(machine, kind)("1.2.4")
    assert machine.output(frozen) == f"{kind} 1.2.3"
    assert machine.output(machine.install(package)) == f"{kind} 1.2.4"
    assert not list((tmp_path / "cache").rglob("private.txt"))


def test_a_lost_copy_comes_back_as_the_same_version_or_not_at_all(machine, tmp_path):
    machine.native("1.2.3")
    frozen = machine.install()
    shutil.rmtree(tmp_path / "cache/agents")
    assert machine.output(frozen) == "native 1.2.3"
    shutil.rmtree(tmp_path / "cache/agents")
    machine.native("1.2.4")
    with pytest.raises(BadInput, match="no other version"):
        machine.output(frozen)
    write_files(machine.home, {"bin/npm": FAKE_NPM})
    assert machine.output(frozen) == "published 1.2.3"


def test_a_version_is_installed_once_by_many_at_a_time(machine):
    write_files(machine.home, {"bin/npm": FAKE_NPM})
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: machine.install(version="1.2.3"), range(4)))) == 1
    assert (machine.home / "log").read_text() == "installed\n"


@pytest.mark.parametrize(
    ("package", "version", "words"),
    [
        (NPM, None, "not on PATH.*agent_version"),
        (NPM, "latest", "one release"),
        (NPM, "1.2", "npm chose 1.2.3"),
        (AgentPackage("npm", NPM.name, "madeup", node=999), "1.2.3", "needs Node.js 999"),
    ],
)
def test_what_cannot_be_had_is_refused_with_a_remedy(machine, package, version, words):
    write_files(machine.home, {"bin/npm": FAKE_NPM})
    with pytest.raises(BadInput, match=words):
        machine.install(package, version)


def test_a_wrapper_around_a_program_elsewhere_is_refused(machine):
    write_files(machine.home, {"real": "#!/bin/sh\necho 1.2.3", "bin/madeup": f"#!/bin/sh\nexec {machine.home}/real"})
    with pytest.raises(BadInput, match="agent_version"):
        machine.install()


def mach_o(*libraries):
    """The header of a macOS program that loads these libraries."""
    names = [name.encode().ljust(len(name) // 8 * 8 + 8, b"\0") for name in libraries]
    commands = b"".join(struct.pack("<6I", 0xC, 24 + len(name), 24, 0, 0, 0) + name for name in names)
    return struct.pack("<8I", 0xFEEDFACF, 0x0100000C, 0, 2, len(names), len(commands), 0, 0) + commands


def test_a_macos_runtime_is_copied_with_the_libraries_that_it_finds_beside_itself(tmp_path):
    files = {
        "bin/node": mach_o("@rpath/libnode.141.dylib", "/usr/lib/libSystem.B.dylib"),
        "lib/libnode.141.dylib": mach_o("@rpath/libnode.141.dylib", "@loader_path/libuv.1.dylib", "@rpath/gone.dylib"),
        "lib/libuv.1.dylib": mach_o(),
        "lib/unrelated.dylib": mach_o(),
    }
    write_files(tmp_path, files)
    (parts := FilesToCopy()).add_interpreter("node", tmp_path / "bin/node")
    assert sorted(parts.files) == ["node/bin/node", "node/lib/libnode.141.dylib", "node/lib/libuv.1.dylib"]
