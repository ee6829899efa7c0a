import subprocess
import sys
from pathlib import Path


def build(site: Path, files: dict[str, str]) -> list[str]:
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    command = [sys.executable, "-m", "quire", "build", str(site)]
    return subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).splitlines()


SITE = {
    "site.toml": 'theme = "plain"',
    "themes/plain/page.html": "{{ content }}{% include footer.html %}",
    "themes/plain/footer.html": "theme",
    "content/a.md": "See [[b]]",
    "content/b.md": "Bee",
}


def test_renders_only_what_changed(tmp_path: Path) -> None:
    assert build(tmp_path, SITE) == ["rendered a", "rendered b"]
    assert build(tmp_path, {}) == []
    assert build(tmp_path, {"content/b.md": "Wasp"}) == ["rendered b"]


def test_own_footer(tmp_path: Path) -> None:
    build(tmp_path, SITE | {"templates/footer.html": "ours"})
    assert (tmp_path / "public/b/index.html").read_text() == "<p>Bee</p>ours"
