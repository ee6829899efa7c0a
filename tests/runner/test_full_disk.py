"""A full disk exits 3, costs no score and as little work as can be, and resumes. The scenes are in small_disk.py."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.small_disk import SIZE


def play(*scene):
    with tempfile.TemporaryDirectory() as folder:
        small, roomy = Path(folder, "s"), Path(folder, "r")
        small.mkdir()
        roomy.mkdir()
        mount = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--size", str(SIZE), "--tmpfs", small]
        paths = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
        program = [sys.executable, "-m", "support.small_disk", small, roomy, *scene]
        done = subprocess.run(
            [*mount, *program], env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    print(done.stdout)


def test_a_paid_trial_that_ends_as_the_records_disk_fills_is_kept():
    play("record_fills_as_a_paid_trial_ends")


def test_a_trial_gets_no_score_if_the_temporary_disk_was_full_for_a_moment():
    play("temporary_is_full_for_a_moment")


@pytest.mark.slow
def test_a_suite_that_found_no_room_is_not_believed():
    play("suite_finds_no_room")


@pytest.mark.slow
def test_evidence_that_outgrows_the_reserve_costs_only_its_own_phase():
    play("evidence_outgrows_the_reserve")


@pytest.mark.slow
@pytest.mark.parametrize("which", ["record", "temporary", "both"])
def test_every_command_resumes_from_every_fill_level(which):
    play("every_level", which)
