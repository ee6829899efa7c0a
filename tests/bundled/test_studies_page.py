import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_holds_what_its_command_prints():
    table = subprocess.check_output([sys.executable, ROOT / "examples/studies/conclude.py"], text=True)
    assert "spec-cycle 43/44, OpenSpec 42/44 | inconclusive" in table
    assert table in (ROOT / "docs/studies.md").read_text()


def test_the_readme_quotes_the_committed_result(lab):
    verdict = lab.cli("report", ROOT / "examples/local-model").stdout.split("\n\n")[1]
    assert verdict.startswith("Verdict:") and "Difference:" in verdict
    assert verdict in (ROOT / "README.md").read_text()
