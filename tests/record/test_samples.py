"""A record that any release wrote must open whole in every later one."""

import json
import tarfile
from pathlib import Path

import pytest

from fairtrial.record.entries import KINDS
from fairtrial.record.ledger import FORMAT

SAMPLES = Path(__file__).with_name("samples")


def holds(found, expected):
    """Later releases may add fields, and may change none."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == pytest.approx(expected)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_sample_of_each_format_opens_whole(lab, version):
    sample = SAMPLES / f"format-{version}.tar.gz"
    found, expected = lab.json("report", sample), json.loads((SAMPLES / f"format-{version}.json").read_text())
    assert [key for key in expected if not holds(found[key], expected[key])] == []
    assert lab.json("verify", sample, "--replay")["problems"] == []


def test_the_samples_hold_every_kind_of_entry():
    kinds = set()
    for sample in SAMPLES.glob("*.tar.gz"):
        with tarfile.open(sample) as archive:
            (ledger,) = (member for member in archive if member.name.endswith("ledger.jsonl"))
            kinds |= {json.loads(line)["kind"] for line in archive.extractfile(ledger)}
    assert kinds == set(KINDS)


def test_the_published_example_verifies(lab):
    assert lab.json("verify", SAMPLES.parents[2] / "examples/local-model")["problems"] == []
