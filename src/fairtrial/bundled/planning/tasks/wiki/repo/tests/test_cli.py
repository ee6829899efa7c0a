import subprocess
import sys
from pathlib import Path


def wiki(root: Path, *args: str, text: str = "") -> tuple[int, str]:
    command = [sys.executable, str(Path(__file__).parent.parent / "wiki.py"), "--root", str(root), *args]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    return done.returncode, done.stdout


def test_edit_and_show(tmp_path: Path) -> None:
    wiki(tmp_path, "edit", "home", text="[[Plan]]")
    assert wiki(tmp_path, "show") == (0, '<h1>Home</h1>\n<a href="/Plan.html" class="missing">Plan</a>')


def test_access(tmp_path: Path) -> None:
    wiki(tmp_path, "--user", "admin", "allow", "Plan", "write", "ann")
    assert wiki(tmp_path, "edit", "Plan") == (3, "")
