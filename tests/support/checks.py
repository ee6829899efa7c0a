"""Tasks that are graded by checks alone, and a scripted judge for them."""

import subprocess
import sys

import tomlkit

from support.model_server import Say

# A statement is true if the work holds the word that it quotes.
JUDGE = r"""#!/usr/bin/env python3
import json, re, sys
prompt = sys.stdin.read()
work, _, rest = prompt.partition("<<<WORK")[2].partition("\n>>>WORK")
lines, path = [], ""
for line in work.splitlines()[1:]:
    if head := re.match(r"=== FILE \w+ \(\w+\) (.*)", line):
        path = head[1]
    elif number := re.match(r"(\d+)[+|] ", line):
        lines.append((f"{path}:{number[1]}", line))
verdicts = {}
for name, word in re.findall(r"(?m)^- ([\w-]+): .*'(.*)'", rest):
    cited = [place for place, line in lines if word in line]
    verdicts[name] = {"reason": "I looked.", "citations": cited, "verdict": "pass" if cited else "fail"}
print(json.dumps({"dimensions": {}, "requirements": verdicts, "architecture": ""}))
"""


def checked_task(lab, checks, name="first", files=None, **keys):
    """Write a task with an instruction, checks and nothing else."""
    files = {"instruction.md": "Which port?\n", "task.toml": tomlkit.dumps({"checks": checks, **keys}), **(files or {})}
    return lab.write({f"tasks/{name}/{path}": content for path, content in files.items()})


def with_judge(lab, **keys):
    return lab.write({"tools/judge": JUDGE}).change(judge={"command": "judge", "repeats": 1, **keys})


def _strings(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def with_judge_model(script):
    """Returns a model's script that answers a judge's prompt as `JUDGE` does, and any other as `script` does."""

    def answer(seen):
        prompt = next((text for text in _strings(seen.body) if "<<<WORK" in text), None)
        if prompt is None:
            return script(seen)
        return Say(subprocess.run([sys.executable, "-c", JUDGE], input=prompt, capture_output=True, text=True).stdout)

    return answer


def passed_checks(lab):
    """Return, for each trial in the ledger, whether it passed each check."""
    grades = {end["trial"]: end["outcome"].get("grade") for end in lab.ledger("end")}
    for regrade in lab.ledger("regrade"):
        grades |= {each["trial"]: each["grade"] for each in regrade["grades"]}
    return {trial: {n: c["passed"] for n, c in grade["checks"].items()} for trial, grade in grades.items() if grade}
