"""A small judged experiment, and a judge that thinks well of any line that says "careful"."""

import inspect
import json
import re

from support.lab import write_files

RUBRIC = """
[dimensions.quality]
description = "Is it careful?"
scale = [1, 5]

[requirements.starts]
description = "It starts."
"""
CAREFUL, SLOPPY = "echo 'careful = 1' > app.py", "echo 'sloppy = 1' > app.py"


def answer(prompt, generous=False):
    work = prompt.partition("<<<WORK")[2].partition("\n>>>WORK")[0]
    cited = [f"{path}:1" for path in re.findall(r"^=== FILE \w+ \(\w+\) (.*)", work, re.MULTILINE)[:1]]
    good = generous or "careful" in work
    grounds = {"reason": "It looks so.", "citations": cited}
    return json.dumps(
        {
            "dimensions": {"quality": grounds | {"score": 5 if good else 2}},
            "requirements": {"starts": grounds | {"verdict": "pass" if good else "fail"}},
            "architecture": "One file.",
        }
    )


def program(last_line="print(answer(prompt))"):
    """Return the source of the judge's script."""
    head = "#!/usr/bin/env python3\nimport json, os, re, sys\nprompt = sys.stdin.read()\n"
    return f"{head}{inspect.getsource(answer)}{last_line}\n"


def judged(lab, arms=None, *, last_line="print(answer(prompt))", **keys):
    """Write a one-task experiment that the scripted judge decides."""
    task = {
        "instruction.md": "Write app.py.\n",
        "repo/README.md": "A small project.\n",
        "references/careful/app.py": "careful = 1\n",
        "references/naive/app.py": "sloppy = 1\n",
    }
    write_files(lab.root / "tasks/first", task)
    lab.write({"rubric.toml": RUBRIC, "tools/judge": program(last_line)})
    arms = arms or {"plain": SLOPPY, "treated": CAREFUL}
    return lab.experiment(arms, judge={"command": "judge", "repeats": 1}, decision={"metric": "judge"}).change(**keys)
