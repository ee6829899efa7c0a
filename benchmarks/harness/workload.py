"""The work that is measured, how a command is timed, and how a measure is stated."""

import json
import os
import random
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

FAIRTRIAL = [str(Path(sys.executable).with_name("fairtrial"))]
MODULE = "".join(f"def step_{n}(value):\n    return value + {n}\n\n\n" for n in range(12))
# It makes a different change each time, so that trials share no evidence.
SOLVE = 'for f in {}; do echo "ANSWER = $FAIRTRIAL_SEED" >> $f; done'
CHECK = "grep -q ANSWER src/0/m0.py"


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float  # with those of its children
    megabytes: float


class Row(NamedTuple):
    what: str
    ratio: float
    sign: str
    target: float
    detail: str

    @property
    def is_met(self) -> bool:
        return self.ratio <= self.target if self.sign == "<=" else self.ratio >= self.target


def files(count: int) -> dict[str, str]:
    return {f"src/{n // 100}/m{n}.py": f"# {n}\n{MODULE}" for n in range(count)}


def write_task(root: Path, count: int, extension: str = ".py") -> None:
    suite = f'{CHECK} && n=1 || n=0; echo "{{\\"primary\\": $n}}" > "$FAIRTRIAL_RESULTS/metrics.json"'
    content = {f"repo/{path}": text for path, text in files(count).items()} | {
        "instruction.md": "Add the answer.\n",
        "task.toml": f"suite.command = {json.dumps(suite)}\n",
        "references/careful/src/0/m0.py": "ANSWER = 1\n",
    }
    for name, text in content.items():
        path = root / "tasks/one" / name.replace(".py", extension)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(".py", extension))


def write_experiment(root: Path, trials: int, *, changed: int = 1, before: str = "", extension: str = ".py") -> None:
    command = before + SOLVE.format(" ".join(files(changed))).replace(".py", extension)
    (root / "experiment.toml").write_text(
        f"""name = "benchmark"
question = "What does a trial cost?"
simulated = true
sandbox = "bubblewrap"
design = {{ control = "a", repeats = {trials // 2}, stopping = "fixed", seed = 1, a_a = true }}
limits.rehearsal = false
defaults.command = {json.dumps(command)}
arms = {{ a = {{}}, b = {{}} }}
"""
    )


def write_table(path: Path, arms: int, tasks: int, fractions: bool) -> None:
    """Write 100,000 rows of results for `analyze`, as CSV or JSON lines. With `fractions`, scores are not 0 or 1."""
    draw = random.Random(1)
    with path.open("w") as file:
        for number in range(100_000):
            arm, task = number % arms, number // arms % tasks
            row = {
                "arm": f"a{arm}",
                "left": arm % 2,
                "right": arm // 2,
                "task": f"task-{task}",
                "score": round(draw.random(), 4) if fractions else int(draw.random() < 0.5),
                "cost_usd": round(draw.lognormvariate(0, 0.7), 4),
            }
            if path.suffix == ".jsonl":
                print(json.dumps(row), file=file)
                continue
            if not number:
                print(*row, sep=",", file=file)
            print(*row.values(), sep=",", file=file)


def timed(argv: list[object], cwd: Path) -> Timing:
    os.sync()  # or the command before would be writing its files during this one
    with (cwd / "output.txt").open("w") as output:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, argv)), cwd=cwd, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{argv} failed:\n{(cwd / 'output.txt').read_text()[-2000:]}")
    megabytes = usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)
    return Timing(seconds, usage.ru_utime + usage.ru_stime, megabytes)


def trial_seconds(record: Path, trials: int) -> float:
    """From the first trial's start to the last one's end, once every one is known to have been solved."""
    times, solved = [], 0
    with (record / "ledger.jsonl").open() as ledger:
        for line in map(json.loads, ledger):
            if line["kind"] in ("start", "end"):
                times.append(datetime.fromisoformat(line["time"]))
                solved += line["kind"] == "end" and line["data"]["outcome"].get("metrics", {}).get("primary") == 1
    if solved != trials:
        sys.exit(f"Only {solved} of {trials} trials in {record} were solved.")
    return (times[-1] - times[0]).total_seconds()
