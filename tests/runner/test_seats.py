"""Seats, their quota and their checks, and faults at the provider."""

import itertools
import threading
import time
from collections import Counter, defaultdict

import pytest

from support.caller import fault_kinds, seat_of, with_caller
from support.lab import Lab, findings, wait_until
from support.model_server import ModelServer, Say


def primary(result):
    return {trial["id"]: trial["metrics"]["primary"] for trial in result["trials"]}


@pytest.mark.slow
def test_a_spent_seat_and_one_failure_in_ten_change_no_score(tmp_path):
    numbers, kinds = itertools.count(1), itertools.cycle(["500", "drop", "529", "eof"])
    used = Counter()

    def trouble(seen):
        used[seat_of(seen)] += 1
        if seat_of(seen) == "two" and used["two"] > 100:
            return "quota"
        return next(kinds) if next(numbers) % 10 == 0 else None

    results = {}
    for name, fail in (("clean", None), ("troubled", trouble)):
        lab = Lab(tmp_path / name)
        with ModelServer(lambda _: Say("Yes."), fail) as server:
            arms = {"plain": "ask 30", "treated": "ask 31"}
            env = with_caller(lab, server, arms, ("one", "two", "three"), design={"repeats": 20}, limits={"jobs": 3})
            results[name] = lab.run(env=env)
    clean, troubled = results.values()
    assert primary(troubled) == primary(clean)
    assert set(primary(clean).values()) == {0, 1}
    assert len(primary(clean)) == 40
    assert [arm["means"]["cost_usd"] for arm in troubled["arms"]] == [arm["means"]["cost_usd"] for arm in clean["arms"]]
    assert set(fault_kinds(lab)) == {"no-quota"}
    assert sum(sum(seat["failed_tries"].values()) for seat in troubled["seats"]) > 100
    assert troubled["spend"]["usd"] > clean["spend"]["usd"]


def test_a_block_shares_a_seat_seats_rotate_and_a_phase_may_pin_one(lab):
    phases = {"plan": {"command": "ask 1 plan.md", "seats": ["gold"]}, "build": {}}
    arms = {"plain": "ask 1", "treated": {"command": "ask 1", "phases": ["plan", "build"]}}
    with ModelServer() as server:
        env = with_caller(lab, server, arms, ("one", "two", "gold"), phases=phases, design={"repeats": 4})
        result = lab.change(defaults={"seats": ["one", "two"]}).run(env=env)
    by_block = defaultdict(set)
    for trial in result["trials"]:
        by_block[trial["repeat"]].add(trial["seats"].get("build") or trial["seats"]["main"])
    assert list(by_block.values()) == [{"one"}, {"two"}, {"one"}, {"two"}]
    assert Counter(map(seat_of, server.requests)) == {"one": 4, "two": 4, "gold": 4}
    assert {seat["name"]: seat["trials"] for seat in result["seats"]}["gold"] == {"treated": 4}
    assert "split-seats" not in findings(result)


def test_a_seat_never_has_more_trials_than_its_jobs(lab):
    inside, most, lock = Counter(), Counter(), threading.Lock()

    def slow(seen):
        with lock:
            inside[seat_of(seen)] += 1
            most[seat_of(seen)] = max(most[seat_of(seen)], inside[seat_of(seen)])
        time.sleep(0.4)
        inside[seat_of(seen)] -= 1
        return Say("Yes.")

    with ModelServer(slow) as server:
        env = with_caller(lab, server)
        lab.change(seats={"one": {"jobs": 1}}).run("--jobs", 4, env=env)
    assert most == {"one": 1}


def test_with_no_quota_anywhere_a_run_stops_and_with_wait_it_sleeps(lab):
    with ModelServer(fail=lambda _: "quota") as server:
        env = with_caller(lab, server, limits={"jobs": 1})
        stopped = lab.run(env=env, code=3)
        assert "no seat has quota left (one)" in stopped["stopped"]
        assert {trial["status"] for trial in stopped["trials"]} == {"pending"}
        refusals = iter(["quota"])
        server.fail = lambda _: next(refusals, None)
        assert lab.run("--wait", env=env)["complete"]


def test_a_seat_is_checked_through_the_agent_before_a_trial_uses_it(lab):
    with ModelServer(lambda _: Say("OK"), lambda seen: "quota" if seat_of(seen) == "two" else None) as server:
        arms = {"plain": {"agent": "chat"}, "treated": {"agent": "chat", "prompt_suffix": "Please."}}
        result = lab.run(env=with_caller(lab, server, arms, ("one", "two")))
    (on_two,) = [seen for seen in server.requests if seat_of(seen) == "two"]
    assert "Reply with the word OK" in on_two.text
    assert [(trial["attempts"], trial["seats"]) for trial in result["trials"]] == [(1, {"main": "one"})] * 4
    assert result["spend"]["requests"] == 6


@pytest.mark.parametrize(
    ("server_keys", "kind"),
    [({"fail": lambda _: "401"}, "revoked-key"), ({"served": lambda _: "another-model"}, "wrong-model")],
)
def test_a_wrong_model_or_a_dead_key_stops_the_run_and_names_the_seat(lab, server_keys, kind):
    with ModelServer(**server_keys) as server:
        result = lab.run(env=with_caller(lab, server), code=3)
    assert f"{kind} on the seat one" in result["stopped"]
    assert {trial["status"] for trial in result["trials"]} == {"pending"}


def test_a_new_attempt_starts_from_the_last_finished_phase(lab):
    phases = {
        "plan": {"command": "ask 3 plan.md && rm README.md && ln -s plan.md link && mkdir -p a/empty"},
        "build": {"command": "test -L link -a -d a/empty -a ! -e README.md && ask 1 x && echo right > answer.txt"},
    }
    arms = {"plain": "echo none", "treated": {"command": "true", "phases": ["plan", "build"]}}
    with ModelServer(fail=lambda _: "401" if len(server.requests) > 3 else None) as server:
        env = with_caller(lab, server, arms, phases=phases, limits={"jobs": 1})
        lab.run(env=env, code=3)
        server.fail = lambda _: None
        result = lab.run(env=env)
    (resumed,) = [trial for trial in result["trials"] if "resumed" in trial["flags"]]
    assert sum(not seen.failure for seen in server.requests) == 8  # no plan was bought twice
    assert (resumed["metrics"]["primary"], resumed["attempts"]) == (1, 2)
    assert (resumed["metrics"]["plan.output_tokens"], resumed["metrics"]["output_tokens"]) == (60, 80)


def test_a_paid_phase_survives_kill_9(lab):
    release = threading.Event()
    phases = {"plan": {"command": "ask 1 plan.md"}, "build": {"command": "test -f plan.md && ask 1"}}

    def script(_):
        if len(server.requests) == 2:
            release.wait(60)
        return Say("Yes.")

    with ModelServer(script) as server:
        arms = {name: {"phases": ["plan", "build"], "prompt_suffix": name} for name in ("a", "b")}
        env = with_caller(lab, server, arms, phases=phases, limits={"jobs": 1})
        with lab.start("run", env=env) as driver:
            wait_until(lambda: len(server.requests) == 2)
            driver.kill()
        release.set()
        result = lab.run(env=env)
    assert len(server.requests) == 9
    assert [trial["flags"].count("resumed") for trial in result["trials"]] == [1, 0, 0, 0]


def test_waiting_on_the_provider_is_not_charged_to_the_arm(lab):
    refusals = iter(["rate"] * 5)  # with this backoff, the waits between them pass the timeout
    with ModelServer(fail=lambda _: next(refusals, None)) as server:
        result = lab.run("--trials", 1, env=with_caller(lab, server, limits={"timeout": "4s", "backoff": "8s"}), code=3)
    assert (result["trials"][0]["status"], result["trials"][0]["flags"]) == ("graded", [])
    assert lab.ledger("end")[0]["outcome"]["phases"][0]["waited"] >= 5


def test_an_arm_with_many_more_faults_is_a_finding(lab):
    result = lab.experiment({"plain": "true", "treated": "exit 75"}).run(code=3)
    assert "treated met 8 faults and plain met 0" in findings(result)["uneven-faults"]


def test_a_phase_that_times_out_on_a_silent_provider_is_a_fault_and_a_slow_agent_is_not(lab):
    over = threading.Event()

    def script(seen):
        over.wait(60 * (seat_of(seen) == "mute"))
        return Say("Yes.")

    with ModelServer(script) as server:
        arms = {"plain": "ask 1; sleep 600", "treated": {"command": "ask 2", "seats": ["mute"]}}
        limits = {"timeout": "6s", "attempts": 1}
        env = with_caller(lab, server, arms, ("one", "mute"), limits=limits, design={"repeats": 1})
        result = lab.change(defaults={"seats": ["one"]}).run(env=env, code=3)
        over.set()
    assert {trial["arm"]: trial["status"] for trial in result["trials"]} == {"plain": "graded", "treated": "faulted"}
    assert "the provider was silent for" in result["stopped"]
