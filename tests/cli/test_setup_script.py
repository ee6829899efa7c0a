import shutil
import subprocess
from pathlib import Path

import pytest

from support.lab import write_files

SETUP = Path(__file__).parents[2] / "scripts/setup"


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap puts the stand-in in the system Python's place")
def test_a_mac_with_an_old_python_is_told_which_it_needs(tmp_path):
    old = '#!/bin/sh\ntest "$1" = --version && echo Python 3.9.6\n'
    write_files(tmp_path, {"scripts/setup": SETUP.read_bytes(), "bin/python3": old})
    for program in ("dirname", "grep", "git"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    system = Path("/usr/bin/python3")
    covered = ["--ro-bind", tmp_path / "bin/python3", system.resolve()] if system.exists() else []
    script = ["/bin/bash", "-c", 'OSTYPE=darwin24; source "$0" demo', tmp_path / "scripts/setup"]
    command = [shutil.which("bwrap"), "--dev-bind", "/", "/", *covered, *script]
    done = subprocess.run(command, env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True)
    assert done.returncode == 1
    assert [words for words in ("3.11 or later", "3.9.6", "brew install") if words not in done.stderr] == []
