import subprocess
import sys
from pathlib import Path


def run(*args: str, script: str = "") -> subprocess.CompletedProcess[str]:
    command = [sys.executable, str(Path(__file__).parent.parent / "outline.py"), *args]
    return subprocess.run(command, input=script, capture_output=True, text=True)


def test_a_script_runs_whole_or_not_at_all(tmp_path: Path) -> None:
    path = str(tmp_path / "trip.outline")
    run("new", path)
    assert run("edit", path, script="add under 0 Tent\nadd under 0 Pack\nmove 1 under 2\n").returncode == 0
    assert run("edit", path, script="done 1\ndone 9\n").returncode == 2
    assert run("show", path).stdout == "[ ] Pack (2)\n  [ ] Tent (1)\n"
