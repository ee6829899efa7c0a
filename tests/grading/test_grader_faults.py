"""A broken grader gives a fault, never a score. With no sandbox, a suite can keep a log and be told how to fail."""

import pytest

from support.cluster import Cluster
from support.lab import FAIL, SOLVE, findings, scores, trials_of

# Each run logs whose tree it grades, and then runs and uses up the first line of the file named for that tree.
SUITE = """
who=$(cat who 2>/dev/null || echo task); echo $who >> "$STATE/log"
grep -qx right answer.txt && n=1 || n=0
step=$(head -n 1 "$STATE/$who" 2>/dev/null); sed -i 1d "$STATE/$who" 2>/dev/null
eval "$step"
echo "{\\"primary\\": $n}" > "$FAIRTRIAL_RESULTS/metrics.json"
"""
HANG, EMPTY, GARBLED = "sleep 600", "exit", 'echo { > "$FAIRTRIAL_RESULTS/metrics.json"; exit'


class Suite:
    def __init__(self, lab, state, timeout="1m"):
        self.state = state
        state.mkdir()
        lab.quick_task(suite={"command": SUITE, "timeout": timeout}, env={"STATE": str(state)})
        lab.write({"tasks/first/references/careful/who": "reference\n"})
        arms = {"plain": FAIL, "treated": SOLVE}
        arms = {name: f'{command}; echo {name} | tee who >> "$STATE/bought"' for name, command in arms.items()}
        lab.experiment(arms, sandbox="none", limits={"jobs": 1})

    def will(self, **steps):
        for who, lines in steps.items():
            (self.state / who).write_text("".join(f"{line}\n" for line in lines))
        (self.state / "log").write_text("")

    def count(self, who, log="log"):
        return (self.state / log).read_text().split().count(who)


@pytest.fixture
def suite(lab, tmp_path):
    return Suite(lab, tmp_path / "state")


def faults(lab):
    return [end["outcome"]["fault"]["kind"] for end in lab.ledger("end") if "fault" in end["outcome"]]


@pytest.mark.slow
def test_a_healthy_trial_is_graded_once_and_a_later_run_checks_the_reference_once(lab, suite):
    lab.run("--trials", 2, code=3)
    assert (suite.count("plain"), suite.count("treated"), suite.count("reference")) == (1, 1, 3)
    suite.will()
    lab.run()
    assert (suite.count("plain"), suite.count("treated"), suite.count("reference")) == (1, 1, 1)


def test_a_suite_that_is_slowed_past_its_timeout_once_is_run_again(lab, tmp_path):
    suite = Suite(lab, tmp_path / "state", timeout="4s")
    suite.will(treated=[f"echo slowed; {HANG}"])
    result = lab.run()
    first, second = trials_of(result, "treated")
    assert scores(result, "treated") == [1, 1]
    assert (suite.count("plain"), suite.count("treated")) == (2, 3)
    assert (first["flags"], first["attempts"], second["flags"]) == (["unsteady-grade"], 1, [])
    assert "1 of treated's 2" in findings(result)["unsteady-grade"]
    assert lab.evidence(first["id"], "suite.other-run.stdout.txt") == "slowed\n"
    assert lab.json("verify")["ok"]


@pytest.mark.parametrize("failure", [EMPTY, GARBLED])
@pytest.mark.slow
def test_a_grader_that_fails_its_reference_is_a_fault_and_the_work_is_not_bought_again(lab, suite, failure):
    suite.will(treated=[failure], reference=[":", ":", ":", failure])
    result = lab.run()
    assert (scores(result, "treated"), faults(lab), suite.count("treated", "bought")) == ([1, 1], ["grader"], 2)
    assert "first" in findings(result)["unsteady-grader"]
    assert lab.json("verify")["ok"]


@pytest.mark.slow
def test_a_grader_that_stays_unwell_buys_no_work_and_gives_no_score(lab, suite):
    lab.cli("freeze")
    suite.will(reference=["n=0"] * 20)
    result = lab.change(limits={"attempts": 1}).run(code=3)
    assert {trial["status"] for trial in result["trials"]} == {"faulted"}
    assert not (suite.state / "bought").exists()


@pytest.mark.slow
def test_work_that_always_ends_the_suite_scores_0_and_the_finding_names_its_arm(lab, suite):
    suite.will(treated=[EMPTY] * 4)
    result = lab.run()
    assert [(t["metrics"]["primary"], t["flags"]) for t in trials_of(result, "treated")] == [(0, ["no-result"])] * 2
    assert "2 of treated's 2" in findings(result)["no-result"]
    assert "on one arm only" in findings(result)["no-result"]


def test_the_same_work_with_two_grades_is_a_finding(lab, suite):
    suite.will(treated=["n=0"])
    result = lab.run()
    said = findings(result)["unsteady-grader"]
    assert all(trial["id"] in said for trial in trials_of(result, "treated"))


@pytest.mark.slow
def test_a_regrade_and_a_replay_are_held_to_the_same_rule(lab, suite):
    lab.run()
    suite.will(treated=[EMPTY])
    verified = lab.json("verify", "--replay", "--sandbox", "none")
    assert verified["ok"]
    assert any("two different grades" in note for note in verified["notes"])

    suite.will(treated=[EMPTY] * 20, reference=[EMPTY] * 20)
    assert "no longer passes" in lab.cli("verify", "--replay", "--sandbox", "none", code=3).stderr
    assert "no longer passes" in lab.cli("regrade", "--reason", "Unwell.", code=3).stderr
    assert lab.ledger("regrade") == []

    suite.will(treated=[EMPTY], reference=[EMPTY])
    lab.cli("regrade", "--reason", "Passing trouble.")
    assert scores(lab.json("report"), "treated") == [1, 1]

    suite.will(plain=["n=1", "n=1"])
    lab.cli("regrade", "--reason", "The suite is as it was.")
    assert "2 of plain's 2" in findings(lab.json("report"))["unsteady-grade"]


@pytest.mark.slow
def test_a_worker_is_held_to_the_same_rule_and_sends_back_added_packages(lab, suite, tmp_path):
    adds = "mkdir -p node_modules/new; echo right > node_modules/new/answer; ln -s node_modules/new/answer answer.txt"
    lab.change(arms={"treated": {"command": f'{adds}; echo treated | tee who >> "$STATE/bought"'}}).cli("freeze")
    suite.will(treated=[EMPTY], reference=[":", EMPTY])  # the worker first proves the task
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers(1)
        result = lab.run("--cluster", cluster.address)
    assert (scores(result, "treated"), faults(lab), suite.count("treated", "bought")) == ([1, 1], ["grader"], 2)
    assert lab.json("verify", "--replay", "--sandbox", "none")["ok"]


@pytest.mark.slow
def test_each_way_for_a_phase_to_cost_a_score_has_a_finding_that_says_where_it_fell(lab):
    arms = {"plain": "exit 1", "slow": {"phases": ["wait"]}, "forgetful": {"phases": ["plan"]}}
    phases = {
        "wait": {"command": "sleep 600", "timeout": "1s"},
        "plan": {"command": f"{FAIL}; exit 1", "produces": ["PLAN.md"]},
    }
    found = findings(lab.experiment(arms, phases=phases).run())
    assert "2 of slow's 2" in found["timeout"]
    assert "on one arm only" in found["timeout"]
    assert "on one arm only" in found["missing-product"]
    assert "on some arms, and not on slow" in found["exit"]
    assert "on some arms, and not on forgetful" in found["no-change"]
