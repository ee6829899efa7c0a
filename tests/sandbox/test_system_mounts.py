"""What a bubblewrap sandbox sees of the machine's /etc and of fairtrial's own Python."""

from pathlib import Path

import pytest

from fairtrial.sandbox.base import Mount, ProcessSpec
from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap, _list_interpreter_mounts


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    return Bubblewrap(tmp_path_factory.mktemp("scratch"), [])


def run(sandbox, script, mounts=(), network=False):
    spec = ProcessSpec(["/bin/sh", "-c", script], {"PATH": sandbox.path}, "/", mounts, 60, network=network)
    result = sandbox.run(spec)
    assert result.exit_code == 0, result.stderr
    return result.stdout.decode()


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("target", ["/elsewhere", "/etc/new/file", "/etc/group"])
def test_etc_is_reduced_and_read_only_and_takes_mounts(sandbox, tmp_path, target, network):
    (tmp_path / "file").write_text("mounted\n")
    script = f"! touch /etc/passwd && ! touch /etc/added && ! test -e /etc/shadow && id -un && cat {target} /etc/hosts"
    hosts = Path("/etc/hosts").read_text() if network else "127.0.0.1 localhost sandbox\n::1 localhost\n"
    assert run(sandbox, script, [Mount(tmp_path / "file", target)], network) == f"user\nmounted\n{hosts}"


@pytest.mark.parametrize("other", ["", "etc", "share/jupyter", ".condarc"])
def test_a_python_is_mounted_whole_only_if_nothing_else_is_in_its_folder(tmp_path, other):
    for name in ("bin", "lib", "share/man", other):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
    sources = [mount.source for mount in _list_interpreter_mounts(tmp_path)]
    assert sources == ([tmp_path / "bin", tmp_path / "lib"] if other else [tmp_path])
