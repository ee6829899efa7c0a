"""Small Harbor tasks."""

import tomlkit

from support.lab import merged, write_files

FROM = "FROM docker.io/library/debian:12\n"
SOLVE = "echo right > /app/answer.txt; rm /app/old.txt"
CHECK = "r=0; grep -qx right /app/answer.txt && test ! -e old.txt && test -e kept.txt && r=1\n"
REWARD = "echo $r > /logs/verifier/reward.txt\n"


def harbor_task(lab, name="first", files=None, **keys):
    """Write a Harbor task that SOLVE solves. A file whose content is None is left out."""
    usual = {
        "task.toml": tomlkit.dumps(merged({"version": "1.0"}, keys)),
        "instruction.md": "Write the answer, and remove old.txt.\n",
        "environment/Dockerfile": f"{FROM}WORKDIR /app\nCOPY project/ .\n",
        "environment/project/old.txt": "An old file, long enough to be withheld.\n",
        "environment/project/kept.txt": "The source of the project, which may be private.\n",
        "solution/solve.sh": f"#!/bin/bash\n{SOLVE}\n",
        "tests/test.sh": f"#!/bin/bash\n{CHECK}{REWARD}",
    }
    write_files(lab.root / "tasks" / name, {k: v for k, v in (usual | (files or {})).items() if v is not None})


def harbor_experiment(lab, sandbox="bubblewrap", **keys):
    """Write an experiment with one arm that does nothing and one that solves the task."""
    return lab.experiment({"nop": "true", "oracle": SOLVE}, sandbox=sandbox, **keys)
