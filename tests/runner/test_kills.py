"""kill -9 at random moments of freeze, run, amend and regrade.

An experiment with two tasks, two arms and two paid phases goes through `freeze`, `run`, `amend`, `run` and `regrade`,
with one job or two. The model server is the witness: the work that counts must be the last that it saw for each trial
and phase. Scores, costs and verdicts must equal those of an undisturbed run, and no process or temporary file may be
left.

Of the kills that docs/record.md reports, 137 came at a random write to the record and 102 after a random delay. There
were 45 in `freeze`, 150 in `run`, 21 in `amend` and 23 in `regrade`. An open attempt was left by 123, a draft file by
69, and an outdated ledger.head by 43. Other tests cut an `end` line at every byte, and run each command on a 64 MB disk
with ever more free space.
"""

import random
import shutil
import signal
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from fairtrial.workflows.project import ExperimentPaths
from fairtrial.workflows.status import read_status
from support.caller import REQUEST_USD
from support.forger import problems
from support.killer import Life, Moment, adopting_orphans
from support.model_server import ModelServer, Say
from support.story import STEPS, Story, undisturbed


@pytest.fixture
def temporary():
    """Short enough to hold the gateway's sockets, which tmp_path is not."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def disturbed(story, draw, lives, most, wait_for_orphans):
    """Kills each step up to `most` times, then lets it finish. Returns where the kills landed."""
    landed = Counter()
    for step, calm in zip(STEPS, lives, strict=True):
        story.prepare(step)
        share = 1 / min(most + 1, 3) if step == ("run",) else 1
        for _ in range(most):
            if draw.random() < 0.6:
                moment, how = Moment(writes=draw.randint(1, int(calm.writes * share))), "on a write"
            else:
                moment, how = Moment(seconds=draw.uniform(0, calm.seconds * share * 0.8)), "on a timer"
            life = story.live(step, moment)
            assert life.code in (0, -signal.SIGKILL), life.said
            wait_for_orphans()
            story.check()
            if life.code:
                landed.update(["kills", f"in {step[0]}", how, *(f"left {sign}" for sign in story.leftovers())])
            if story.is_done(step):
                break
        life = story.live(step)
        assert life.code == 0, life.said
        wait_for_orphans()
        story.check()
        assert not story.leftovers()
    story.check_witness()
    paid, logged = len(story.server.requests), len(story.lab.ledger("usage"))
    # A request is logged when its answer ends, so one that is in flight at a kill cannot be.
    assert 0 <= paid - logged <= paid - len(story.finished) <= story.jobs * landed["in run"]
    assert read_status(ExperimentPaths.from_folder(story.lab.root))["spend_usd"] == pytest.approx(logged * REQUEST_USD)
    assert story.lab.ledger("stop")[-1]["standings"]
    assert "case does not matter" in (story.lab.record / "report.html").read_text()
    assert not problems(story.lab.root)
    return landed + Counter({"requests": paid, "repeated": paid - len(story.finished), "unlogged": paid - logged})


def soak(root, temporary, seed, kills):
    draw, landed = random.Random(seed), Counter()
    with ModelServer(lambda _: Say("Yes.")) as server, adopting_orphans() as wait_for_orphans:
        lives, expected = undisturbed(Story(root / "calm", temporary, server))
        while landed["kills"] < kills:
            story = Story(root / "stormy", temporary, server, jobs=draw.choice([1, 2]))
            landed += disturbed(story, draw, lives, min(kills, 5), wait_for_orphans)
            assert story.result() == expected
            shutil.rmtree(root / "stormy")
            print(f"seed {seed}: {dict(sorted(landed.items()))}", flush=True)


def test_a_kill_in_each_command_loses_nothing(tmp_path, temporary):
    lives = [Life(code=0, writes=writes, seconds=0.3, said="") for writes in (20, 100, 12, 40, 20)]
    with ModelServer(lambda _: Say("Yes.")) as server, adopting_orphans() as wait_for_orphans:
        story = Story(tmp_path / "experiment", temporary, server, repeats=1)
        assert disturbed(story, random.Random(1), lives, 1, wait_for_orphans)["kills"] >= 3
    trials, _, amendments = story.result()
    assert {name: metrics[0] for name, _, metrics in trials} == {
        "first.1.plain": 0,
        "first.1.loud": 1,
        "second.1.plain": 0,
        "second.1.loud": 0,
    }
    assert amendments == [("a new edition", 2, None), ("case does not matter", 0, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_fifty_random_kills_lose_nothing(tmp_path, temporary, seed):
    soak(tmp_path, temporary, seed, 50)
