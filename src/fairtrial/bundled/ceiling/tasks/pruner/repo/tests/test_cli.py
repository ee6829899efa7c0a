import subprocess
import sys
from pathlib import Path


def test_unused_code_goes(tmp_path: Path) -> None:
    source, output = tmp_path / "source", tmp_path / "output"
    source.mkdir()
    (source / "main.py").write_text("from text import shout, whisper\nprint(shout('hi'))\n")
    (source / "text.py").write_text("def whisper(s): return s.lower()\ndef shout(s): return s.upper()\n")
    subprocess.run([sys.executable, "-m", "pruner", source, output, "--entry", "main"], check=True)
    assert "whisper" not in (output / "text.py").read_text()
    assert subprocess.check_output([sys.executable, "-m", "main"], cwd=output) == b"HI\n"
