"""Rust's programs, where those on PATH are rustup's proxies."""

import os
import shutil

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.host import rustup
from support.lab import write_files

STABLE, OLD = "stable-x86_64-unknown-linux-gnu", "1.70.0-x86_64-unknown-linux-gnu"


@pytest.fixture
def home(tmp_path):
    """A home as rustup leaves it, with scripts for programs."""
    files = {".cargo/bin/rustup": "#!/bin/sh\nexit 9\n", ".rustup/settings.toml": f'default_toolchain = "{STABLE}"\n'}
    for name in (STABLE, OLD, "nightly-2020-01-01-x86_64-unknown-linux-gnu"):
        files[f".rustup/toolchains/{name}/lib/rustlib/components"] = ""
        files[f".rustup/toolchains/{name}/bin/cargo"] = "#!/bin/sh\nrustc\n"
        files[f".rustup/toolchains/{name}/bin/rustc"] = f"#!/bin/sh\necho {name}\n"
    write_files(tmp_path / "home", files)
    (tmp_path / "home/.cargo/bin/cargo").symlink_to("rustup")
    return tmp_path / "home"


def test_a_sandbox_gets_the_real_toolchain_and_no_other(lab, home):
    lab.quick_task(programs=["cargo"]).experiment({"only": f"cargo; ls -A {home} {home}/.rustup/*"})
    env = {"PATH": f"{home}/.cargo/bin:{os.environ['PATH']}", "RUSTUP_HOME": f"{home}/.rustup", "RUSTUP_TOOLCHAIN": ""}
    lab.run(env=env)
    said = lab.evidence("first.1.only", "1-main.stdout.txt")
    assert [word for word in said.split() if not word.endswith(":")] == [STABLE, ".rustup", STABLE]


def test_a_proxy_may_be_a_link_or_a_copy(home):
    shutil.copy(home / ".cargo/bin/rustup", home / ".cargo/bin/rustc")
    write_files(home, {".cargo/bin/rustfmt": "#!/bin/sh\necho installed by cargo\n"})
    found = [rustup.is_proxy(home / ".cargo/bin" / name) for name in ("cargo", "rustc", "rustfmt", "rustup")]
    assert found == [True, True, False, False]


def test_a_task_may_name_an_installed_toolchain(home):
    environ = {"HOME": str(home), "RUSTUP_TOOLCHAIN": "stable"}
    assert rustup.resolve_proxy("cargo", {"RUSTUP_TOOLCHAIN": "1.70"}, environ).parts[-3] == OLD
    for missing in ("1.7", "nightly"):
        with pytest.raises(BadInput, match="is not installed"):
            rustup.resolve_proxy("cargo", {"RUSTUP_TOOLCHAIN": missing}, environ)
    with pytest.raises(BadInput, match="has no `cargo-clippy`"):
        rustup.resolve_proxy("cargo-clippy", {}, environ)
