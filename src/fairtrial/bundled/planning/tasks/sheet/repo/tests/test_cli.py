import subprocess
import sys
from pathlib import Path


def run(folder: Path, *script: str) -> tuple[int, list[str]]:
    command = [sys.executable, "-m", "sheet", str(folder / "book.json")]
    top = Path(__file__).parents[1]
    done = subprocess.run(command, input="\n".join(script), cwd=top, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()


def test_values_are_saved(tmp_path: Path) -> None:
    run(tmp_path, "set A1 20", "set B1 =A1*2+1")
    assert run(tmp_path, "get A1:B1") == (0, ["20\t41"])


def test_undo(tmp_path: Path) -> None:
    assert run(tmp_path, "set A1 1", "set A1 2", "undo", "get A1") == (0, ["1"])


def test_a_script_outlives_a_refusal(tmp_path: Path) -> None:
    assert run(tmp_path, "set A1 1", "set A1 =1+", "get A1") == (1, ["1"])
