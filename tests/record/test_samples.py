"""A record that any release wrote must open whole in every later one."""

import json
import tarfile
from pathlib import Path

import pytest

from fairtrial.record.entries import ENTRY_TYPES
from fairtrial.record.folder import open_frozen_record
from fairtrial.record.ledger import FORMAT
from fairtrial.trees import tree
from fairtrial.trees.checkout import checkout_tree
from support.lab import findings

SAMPLES = Path(__file__).with_name("samples")


def holds(found, expected):
    """Later releases may add fields, and may change none."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == pytest.approx(expected)


@pytest.mark.parametrize("name", [*(f"format-{n}" for n in range(1, FORMAT + 1)), "selection", "ablation"])
def test_a_sample_of_each_format_and_design_opens_whole(lab, name):
    sample = SAMPLES / f"{name}.tar.gz"
    found, expected = lab.json("report", sample), json.loads((SAMPLES / f"{name}.json").read_text())
    assert [key for key in expected if not holds(found[key], expected[key])] == []
    assert lab.json("verify", sample, "--replay")["problems"] == []


def test_the_samples_hold_every_kind_of_entry():
    kinds = set()
    for sample in SAMPLES.glob("*.tar.gz"):
        with tarfile.open(sample) as archive:
            (ledger,) = (member for member in archive if member.name.endswith("ledger.jsonl"))
            kinds |= {json.loads(line)["kind"] for line in archive.extractfile(ledger)}
    assert kinds == set(ENTRY_TYPES)


def test_the_published_example_verifies(lab):
    assert lab.json("verify", SAMPLES.parents[2] / "examples/local-model")["problems"] == []


def cost_ratio(result):
    return next(other["estimate"] for other in result["secondary"] if other["metric"] == "cost_usd")


def test_a_record_with_the_first_releases_faults_keeps_its_figures_and_gains_findings(lab):
    result = lab.json("report", SAMPLES / "odd-finished.tar.gz")
    assert cost_ratio(result) == pytest.approx(0.006248589517456085)  # as that release gave it
    assert {"zero-cost", "alias-changed"} <= findings(result).keys()
    assert "alias-changed" in result["unpublishable_because"]
    assert lab.json("verify", SAMPLES / "odd-finished.tar.gz")["problems"] == []


def test_a_run_that_the_first_release_left_with_no_verdict_resumes_to_one(lab):
    with tarfile.open(SAMPLES / "odd-stuck.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (lab.root / member.name).parent.mkdir(parents=True, exist_ok=True)
            (lab.root / member.name).write_bytes(archive.extractfile(member).read())
    record = open_frozen_record(lab.record)
    for name, content in record.history.registration.experiment.inputs.items():
        (lab.root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (lab.root / name).mkdir(exist_ok=True)
            checkout_tree(tree.load_tree(content, record.blobs), lab.root / name, record.blobs)
        else:
            (lab.root / name).write_bytes(record.blobs.read(content))
    assert lab.json("verify")["problems"] == [] and not lab.json("report")["complete"]
    bought = len(lab.ledger("start"))
    result = lab.run(env={"KEY_ONE": "made-up-key-of-one"})
    # The abandoned request is taken to cost what the trial's other one did.
    assert result["complete"] and cost_ratio(result) == pytest.approx(2) and "cost-estimated" in findings(result)
    assert len(lab.ledger("start")) == bought and lab.json("verify")["problems"] == []
