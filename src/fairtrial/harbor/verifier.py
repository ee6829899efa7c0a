"""Runs a Harbor task's test.sh as Harbor does, though never with the network, and reads its reward."""

import codecs
import json
import math
import os
from contextlib import suppress
from pathlib import Path

from fairtrial.core import limits
from fairtrial.core.files import read_untrusted_file
from fairtrial.core.metrics import PRIMARY, parse_metrics
from fairtrial.grading.results import SuiteResults
from fairtrial.grading.sanitize import mount_agent_packages
from fairtrial.host.host import Host
from fairtrial.model.experiment import Task
from fairtrial.sandbox.base import ProcessResult
from fairtrial.sandbox.session import SandboxSession
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.tree import Tree, load_tree

# Where the image's own run of test.sh left its downloads, and what makes the installers use them.
_OFFLINE_INSTALLER_ENV = {"HOME": "/root", "UV_OFFLINE": "1", "npm_config_offline": "true", "PIP_RETRIES": "0"}


def run_verifier(
    task: Task, tree: Tree, packages: Tree, blobs: BlobStore, host: Host
) -> tuple[SuiteResults, ProcessResult]:
    """Run a Harbor task's tests/test.sh on a tree in a new sandbox. Return its reward and how it ended."""
    suite, task = task.suite, task.with_grading_image()
    assert suite and suite.verifier and suite.tests and suite.command
    with host.open_session(task) as session:
        host.checkout_tree(session, task, tree, blobs)
        mount_agent_packages(session, task, packages, blobs, host)
        mount_scripts(session, suite.tests, "tests", blobs)
        offline = _OFFLINE_INSTALLER_ENV if suite.verifier.image and session.sandbox.has_images else {}
        process = session.run(suite.command, timeout=suite.timeout, env=offline | task.env | suite.verifier.env)
        host.check_cache(session)
        return read_reward(session.folder / "logs/verifier"), process


def mount_scripts(session: SandboxSession, stored: str, name: str, blobs: BlobStore) -> None:
    """Mount a copy of a Harbor task's tests/ or solution/ where Harbor puts it, and the folders for logs."""
    tree = load_tree(stored, blobs)
    folder = checkout_tree(tree, session.folder / name, blobs)
    for script in (folder / path for path in tree if path.endswith(".sh") and tree[path].kind in ("file", "exec")):
        # A checkout on Windows changes every line ending, and no shell then runs the script.
        data = script.read_bytes().removeprefix(codecs.BOM_UTF8)
        script.write_bytes(data.replace(b"\r\n", b"\n") if data.count(b"\r\n") == data.count(b"\n") else data)
        script.chmod(0o755)
    session.mount(folder, f"/{name}", writable=True)
    for logs in ("logs/verifier", "logs/agent", "logs/artifacts"):
        (session.folder / logs).mkdir(parents=True)
        session.mount(session.folder / logs, f"/{logs}", writable=True)


def read_reward(folder: Path) -> SuiteResults:
    """Read the reward.json or reward.txt that a Harbor task's test.sh wrote, as the suite's metrics."""
    results = SuiteResults()
    folder.chmod(0o755)
    name = next((name for name in ("reward.json", "reward.txt") if os.path.lexists(folder / name)), None)
    if name is None:
        return results
    try:
        if (data := read_untrusted_file(folder / name, limits.METRICS_BYTES)) is None:
            raise ValueError("it is not a plain file, or is past the limit on size")
        results.raw[name] = data
        rewards = parse_metrics(data) if name == "reward.json" else {"reward": _parse_finite_number(data)}
        results.metrics = _rename_reward_to_primary(rewards)
        results.raw["metrics.json"] = json.dumps(results.metrics).encode()  # what `verify` scores again
    except ValueError as error:
        results.unreadable.append(f"{name} cannot be read: {error}")
    return results


def _parse_finite_number(data: bytes) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(data)):
            return number
    raise ValueError("it is not one finite number")


def _rename_reward_to_primary(rewards: dict[str, float]) -> dict[str, float]:
    if "reward" in rewards and rewards.setdefault(PRIMARY, rewards["reward"]) != rewards.pop("reward"):
        raise ValueError("its `reward` and its `primary` differ")
    if PRIMARY not in rewards:
        raise ValueError("it has neither `reward` nor `primary`")
    return rewards
