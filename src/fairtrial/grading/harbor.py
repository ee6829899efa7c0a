"""Runs a Harbor task's test.sh as Harbor does, though never with the network, and reads its reward."""

import codecs
import json
import math
import os
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted
from fairtrial.core.metrics import PRIMARY, parse_metrics
from fairtrial.design.model import Task
from fairtrial.environments.bench import Host
from fairtrial.grading.packages import lay_packages
from fairtrial.grading.results import Results
from fairtrial.sandbox.base import Ending
from fairtrial.sandbox.room import Room
from fairtrial.trees import tree as trees
from fairtrial.trees.blobs import Blobs
from fairtrial.trees.build import build

# Where the image's own run of test.sh left its downloads, and what makes the installers use them.
_WITH_TOOLS = {"HOME": "/root", "UV_OFFLINE": "1", "npm_config_offline": "true", "PIP_RETRIES": "0"}


def run_verifier(
    task: Task, tree: trees.Tree, packages: trees.Tree, blobs: Blobs, bench: Host
) -> tuple[Results, Ending]:
    suite, task = task.suite, task.as_graded()
    assert suite and suite.verifier and suite.tests and suite.command
    with bench.room(task) as room:
        bench.lay_tree(room, task, tree, blobs)
        lay_packages(room, task, packages, blobs, bench)
        lay_scripts(room, suite.tests, "tests", blobs)
        tools = _WITH_TOOLS if suite.verifier.image and room.sandbox.has_images else {}
        ending = room.run(suite.command, timeout=suite.timeout, env=tools | task.env | suite.verifier.env)
        bench.check_cache(room)
        return read_reward(room.folder / "logs/verifier"), ending


def lay_scripts(room: Room, stored: str, name: str, blobs: Blobs) -> None:
    """Show a copy of tests/ or solution/ where Harbor puts it, and the folders for logs."""
    tree = trees.load(stored, blobs)
    folder = build(tree, room.folder / name, blobs)
    for script in (folder / path for path in tree if path.endswith(".sh") and tree[path].kind in ("file", "exec")):
        # A checkout on Windows changes every line ending, and no shell then runs the script.
        data = script.read_bytes().removeprefix(codecs.BOM_UTF8)
        script.write_bytes(data.replace(b"\r\n", b"\n") if data.count(b"\r\n") == data.count(b"\n") else data)
        script.chmod(0o755)
    room.mount(folder, f"/{name}", writable=True)
    for logs in ("logs/verifier", "logs/agent", "logs/artifacts"):
        (room.folder / logs).mkdir(parents=True)
        room.mount(room.folder / logs, f"/{logs}", writable=True)


def read_reward(folder: Path) -> Results:
    results = Results()
    folder.chmod(0o755)
    name = next((name for name in ("reward.json", "reward.txt") if os.path.lexists(folder / name)), None)
    if name is None:
        return results
    try:
        if (data := read_untrusted(folder / name, limits.METRICS_BYTES)) is None:
            raise ValueError("it is not a plain file, or is past the limit on size")
        results.raw[name] = data
        results.metrics = _named(parse_metrics(data) if name == "reward.json" else {"reward": _number(data)})
        results.raw["metrics.json"] = json.dumps(results.metrics).encode()  # what `verify` scores again
    except ValueError as error:
        results.unreadable.append(f"{name} cannot be read: {error}")
    return results


def _number(data: bytes) -> float:
    try:
        if math.isfinite(number := float(data)):
            return number
    except ValueError:
        pass
    raise ValueError("it is not one finite number")


def _named(rewards: dict[str, float]) -> dict[str, float]:
    if "reward" in rewards and rewards.setdefault(PRIMARY, rewards["reward"]) != rewards.pop("reward"):
        raise ValueError("its `reward` and its `primary` differ")
    if PRIMARY not in rewards:
        raise ValueError("it has neither `reward` nor `primary`")
    return rewards
