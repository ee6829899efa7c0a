"""The demo, installed outside the checkout. These need a package index."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOBODY = 65534


def install(package, installer, python, folder):
    """Leaves the command in venv/bin, by pip or as the README says."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv", "install", "-q"]
    subprocess.run([*pip, package if installer == "pip" else installer], check=True)
    if installer != "pip":
        command = {"uv": "uv tool install", "pipx": "pipx install"}[installer]
        assert f"{command} git+URL" in (ROOT / "README.md").read_text()
        places = dict.fromkeys(("UV_TOOL_DIR", "PIPX_HOME", "PIPX_MAN_DIR"), str(folder / "tools"))
        places |= dict.fromkeys(("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"), str(folder / "venv/bin"))
        program, *words = command.split()
        argv = [folder / "venv/bin" / program, *words, "--python", python, package]
        subprocess.run(argv, env=os.environ | places, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "installer", "user"),
    [("wheel", "pip", None), ("wheel", "pip", NOBODY), ("git", "uv", None), ("git", "pipx", NOBODY)],
)
def test_the_installed_demo_gives_a_verdict(source, installer, user):
    if user and os.geteuid() != 0:
        pytest.skip("only root can become another user, and this user is already an ordinary one")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (home := folder / "home").mkdir()
        home.chmod(0o777)
        # Another user cannot reach a Python in this one's home.
        python = "/usr/bin/python3" if user else sys.executable
        package = f"git+file://{ROOT}"
        if source == "wheel":
            subprocess.run([sys.executable, "-m", "build", "--wheel", "-n", "-o", folder, ROOT], check=True)
            (package,) = folder.glob("*.whl")
        install(package, installer, python, folder)
        output = subprocess.check_output(
            [folder / "venv/bin/fairtrial", "demo", "--format", "json"],
            cwd=home,
            env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
            **({"user": user, "group": user, "extra_groups": []} if user else {}),
        )
    assert json.loads(output)["comparisons"][0]["verdict"] == "better"
