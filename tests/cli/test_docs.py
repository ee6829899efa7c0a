import re
from pathlib import Path

import typer

from fairtrial.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    pages = [*PAGES, ROOT / "AGENTS.md", *ROOT.glob("examples/*/README.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())]
    assert len(links) > 100
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((page.name, link))
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_command_is_listed():
    listed = set(re.findall(r"(?m)^\| `([a-z-]+) ", (ROOT / "docs/commands.md").read_text()))
    assert listed == set(typer.main.get_command(app).commands)


def test_every_finding_is_explained_on_one_page():
    source = "".join(path.read_text() for path in (ROOT / "src/fairtrial").rglob("*.py"))
    codes, docs = set(re.findall(r'code="([a-z-]+)"', source)), (ROOT / "docs/results.md").read_text()
    assert len(codes) > 20
    assert [code for code in codes if f"`{code}`" not in docs] == []
