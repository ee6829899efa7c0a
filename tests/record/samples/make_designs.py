"""Writes samples of a selection and an ablation, with their results. Once released, they are never written again.

Usage, from the project's root: PYTHONPATH=tests python tests/record/samples/make_designs.py
"""

import json
import tempfile
from pathlib import Path

from support.lab import FAIL, SOLVE, Lab

HERE = Path(__file__).resolve().parent
KEPT = ("decision", "comparisons", "selection", "sections", "trials")
DESIGN = {"stopping": "sequential", "repeats": 6}


def save(lab):
    result, archive = lab.run("--jobs", 1), HERE / f"{lab.root.name}.tar.gz"
    archive.unlink(missing_ok=True)
    lab.cli("export", "--out", archive)
    kept = ",\n".join(f" {json.dumps(key)}: {json.dumps(result[key])}" for key in KEPT)
    (HERE / f"{lab.root.name}.json").write_text(f"{{\n{kept}\n}}\n")


with tempfile.TemporaryDirectory() as folder:
    arms = {"plain": FAIL, "bad": "true", "good": SOLVE, "other": "echo other > answer.txt"}
    decision = {"asks": "gain", "pass_fail": True}
    save(Lab(Path(folder, "selection")).experiment(arms, design=DESIGN | {"select": "best"}, decision=decision))

    lab = Lab(Path(folder, "ablation")).write(
        {"treatment/AGENTS.md": "# Style\n\nBe brief.\n\n# Answers\n\nBe right.\n"}
    )
    obeys = {"command": f"if grep -q right AGENTS.md; then {SOLVE}; else {FAIL}; fi"}
    save(lab.experiment({}, defaults=obeys, ablation={"file": "treatment/AGENTS.md"}, design=DESIGN | {"repeats": 8}))
