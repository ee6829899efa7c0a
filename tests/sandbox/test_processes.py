"""Nothing that a trial started outlives it, however it ends."""

import signal
import uuid
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from fairtrial.sandbox.base import ProcessSpec
from fairtrial.sandbox.kinds.bubblewrap import Bubblewrap
from support.containers import ENGINES, containers, engine_for, usable
from support.lab import FAIL, SOLVE, findings, scores, trials_of, wait_until


class Strays:
    """Detached children that ignore TERM, each with this test's random word in its command line."""

    def __init__(self):
        self.word = uuid.uuid4().hex

    def command(self, work):
        loop = f'trap "" TERM HUP; touch "$HOME/up"; while :; do {work}; sleep 0.1; done'
        return f"(setsid sh -c '{loop}' {self.word} &); until test -e ~/up; do sleep 0.01; done"

    def alive(self, *, detached=False):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                words = process.cmdline()
                if self.word in (words if detached else " ".join(words)):
                    found.append(process)
        return found


@pytest.fixture
def strays():
    strays = Strays()
    yield strays
    for process in strays.alive():
        with suppress(psutil.Error):
            process.kill()


@pytest.mark.parametrize(
    "sandbox", ["bubblewrap", "none", *(pytest.param(name, marks=pytest.mark.slow) for name in ENGINES)]
)
def test_detached_children_end_with_their_phase(request, lab, strays, sandbox):
    usable(request, sandbox)
    # The child would fix the answer if it lived to see the next phase.
    leave = f"{FAIL}; " + strays.command(f"test -e next && {SOLVE}")
    lab.experiment(
        {"exits": {"phases": ["leave", "next"]}, "hangs": {"phases": ["hang", "next"]}},
        sandbox=sandbox,
        phases={
            "leave": {"command": leave},
            "hang": {"command": f"{leave}; trap '' TERM; sleep 600", "timeout": "1s", "continue_on_failure": True},
            "next": {"command": "touch next; sleep 0.4"},
        },
    )
    result = lab.run("--jobs", 4)
    assert not strays.alive()
    assert scores(result, "exits") == scores(result, "hangs") == [0, 0]
    assert [trial["flags"] for trial in trials_of(result, "hangs")] == [["timeout"]] * 2
    assert [trial["flags"] for trial in trials_of(result, "exits")] == [[]] * 2
    assert ("unisolated" in findings(result)) == (sandbox == "none")


@pytest.mark.parametrize(
    ("sandbox", "how", "code"),
    [
        ("bubblewrap", signal.SIGKILL, -9),
        ("none", signal.SIGKILL, -9),
        ("bubblewrap", signal.SIGINT, 3),
        *(pytest.param(name, signal.SIGKILL, -9, marks=pytest.mark.slow) for name in ENGINES),
        *(pytest.param(name, signal.SIGINT, 3, marks=pytest.mark.slow) for name in ENGINES),
    ],
)
def test_a_stopped_driver_resumes_and_counts_each_trial_once(request, lab, tmp_path, strays, sandbox, how, code):
    engine = engine_for(request, sandbox)
    (gate := tmp_path / "gate").mkdir()
    held = f"{FAIL}; test -e {gate}/go || {{ {strays.command(':')}; sleep 600; }}; {SOLVE}"
    lab.experiment({"fails": FAIL, "held": {"command": held, "mounts": [str(gate)]}}, sandbox=sandbox)
    with lab.start("run") as driver:
        try:
            wait_until(lambda: lab.ledger("end") and strays.alive(detached=True))
            assert "Another fairtrial" in lab.cli("run", code=3).stderr
            driver.send_signal(how)
            driver.communicate(timeout=90)
        finally:
            driver.kill()
    assert driver.returncode == code
    wait_until(lambda: not strays.alive(), seconds=30)
    if engine:
        wait_until(lambda: str(gate) not in containers(engine), seconds=30)
    finished = [end["trial"] for end in lab.ledger("end") if "fault" not in end["outcome"]]
    assert finished
    assert all(trial.endswith(".fails") for trial in finished)

    (gate / "go").touch()
    result = lab.run()
    assert (scores(result, "fails"), scores(result, "held")) == ([0, 0], [1, 1])
    starts = Counter(start["trial"] for start in lab.ledger("start"))
    assert {starts[trial] for trial in finished} == {1}
    assert starts == Counter(end["trial"] for end in lab.ledger("end"))
    graded = [end["trial"] for end in lab.ledger("end") if "fault" not in end["outcome"]]
    assert sorted(graded) == sorted(trial["id"] for trial in result["trials"])


def test_another_thread_may_still_ask_for_the_statistics_of_a_command_that_has_ended(tmp_path):
    seen = []
    spec = ProcessSpec(["/bin/sleep", "0.3"], {}, "/", (), 60, is_over_limit=lambda stats: bool(seen.append(stats)))
    assert Bubblewrap(tmp_path, ()).run(spec).exit_code == 0
    assert seen[-1].tmpfs_bytes() == 0
