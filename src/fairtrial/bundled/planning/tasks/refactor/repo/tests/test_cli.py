from pathlib import Path

from reshape.cli import build_parser, run


def test_rename_and_undo(tmp_path: Path) -> None:
    path, text = tmp_path / "m.py", "def f(a):\n    n = a\n    return [n for _ in a]\n"
    path.write_text(text)
    assert run(build_parser(), f"rename {path} f n a") == 1
    assert run(build_parser(), f"rename {path} f n k") == 0
    assert path.read_text() == "def f(a):\n    k = a\n    return [k for _ in a]\n"
    assert run(build_parser(), f"undo {path}") == 0
    assert path.read_text() == text
