"""Best of k in whole runs: the halvings, the fresh trials that decide, and what amendments and forgeries do to them."""

import csv
import io
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from fairtrial.analysis.from_record import build_table
from fairtrial.analysis.selection import compute_halving
from fairtrial.record.folder import open_frozen_record
from support.caller import REQUEST_USD, with_caller
from support.forger import data_of, lines_of, problems, rewrite
from support.lab import FAIL, SOLVE, Lab, findings, wait_until
from support.model_server import ModelServer

DESIGN = {"select": "best", "selection_repeats": 2, "repeats": 8, "stopping": "sequential"}
SMALL = {"select": "best", "repeats": 2}
GAIN = {"asks": "gain", "pass_fail": True, "margin": 0.3}


def solves(tenths, name=""):
    return f"if [ $((FAIRTRIAL_SEED % 10)) -lt {tenths} ]; then {SOLVE}; else {FAIL}; fi # {name}"


def best_of_four(root):
    arms = {"plain": solves(1), "a": solves(1, "a"), "b": solves(3), "good": solves(9), "d": solves(2)}
    return Lab(root).quick_task("one").quick_task("two").experiment(arms, design=DESIGN, decision=GAIN)


def best_of_three(lab, **keys):
    arms = {"plain": FAIL, "bad": f"{FAIL} # bad", "good": SOLVE, "other": "echo other > answer.txt"}
    return lab.experiment(arms, **{"design": SMALL} | keys)


def decided(result):
    """All that must not depend on the order in which trials end. Those past the deciding look may."""
    size = result["comparisons"][0]["looks"][-1]["size"]
    counted = [t for t in result["trials"] if t["stage"] == "selection" or t["repeat"] <= size]
    return result["selection"], result["comparisons"], [(t["id"], t["metrics"]["primary"]) for t in counted]


def started(lab):
    return [start["trial"] for start in lab.ledger("start")]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = best_of_four(tmp_path_factory.mktemp("best") / "lab")
    return lab, lab.run("--jobs", 1)


@pytest.fixture
def copied(finished, tmp_path):
    lab = Lab(tmp_path / "copy")
    shutil.copytree(finished[0].root, lab.root, dirs_exist_ok=True)
    lab.config = finished[0].config
    return lab


def test_best_of_four_picks_the_good_variant_and_confirms_it_on_fresh_trials(finished):
    lab, result = finished
    selection, (comparison,) = result["selection"], result["comparisons"]
    assert (selection["chosen"], sorted(selection["dropped"])) == ("good", ["a", "b", "d"])
    assert [len(halving["means"]) for halving in selection["halvings"]] == [4, 2]
    assert (comparison["arm"], comparison["verdict"], result["complete"]) == ("good", "better", True)
    assert comparison["p_adjusted"] == comparison["p"]

    graded = [t for t in result["trials"] if t["status"] == "graded"]
    choosing = Counter(t["arm"] for t in graded if t["stage"] == "selection")
    deciding = Counter(t["arm"] for t in graded if t["stage"] == "deciding")
    assert (sorted(choosing.values()), choosing["plain"], deciding.keys()) == ([4, 4, 8, 8], 0, {"plain", "good"})
    assert {arm["name"]: arm["trials"] for arm in result["arms"]} == deciding
    assert sorted(started(lab)) == sorted(t["id"] for t in graded)
    assert result["saved"]["trials"] == 32 - deciding.total() > 0
    assert lab.json("status").items() >= {"planned": 56, "graded": len(graded), "pending": 0}.items()

    size = comparison["looks"][-1]["size"]
    in_look = [t for t in graded if t["stage"] == "deciding" and t["repeat"] <= size]
    difference = sum(t["metrics"]["primary"] * (1 if t["arm"] == "good" else -1) for t in in_look)
    assert comparison["estimate"] == pytest.approx(difference / (2 * size))
    assert Counter(t["arm"] for t in in_look[::2]) == {"plain": size, "good": size}  # each goes first as often


def test_eight_jobs_and_a_killed_run_give_what_one_job_gives(finished, tmp_path):
    eight, killed = best_of_four(tmp_path / "eight"), best_of_four(tmp_path / "killed")
    assert decided(eight.run("--jobs", 8)) == decided(finished[1])
    assert sum(trial.startswith("selection.") for trial in started(eight)) == 24
    for ends in (5, 18):  # in the first halving, and in the second
        with killed.start("run", "--jobs", 2) as process:
            try:
                wait_until(lambda ends=ends: len(killed.ledger("end")) >= ends)
            finally:
                process.kill()
    assert not killed.json("report")["complete"]
    assert decided(killed.run()) == decided(finished[1])
    assert len(killed.ledger("halving")) == 2 and not problems(killed.root)


def test_an_export_verifies_and_every_format_holds_the_selection_trials(copied, finished):
    copied.cli("export", "--out", "out.tar.gz")
    verified = copied.json("verify", "out.tar.gz")
    assert (verified["problems"], verified["checked"]["halvings"]) == ([], 2)
    assert copied.json("report", "out.tar.gz")["selection"] == finished[1]["selection"]
    assert len(list(csv.DictReader(io.StringIO(copied.cli("report", "--format", "csv").stdout)))) == 56


def keep_a_loser(lines):
    last = [line["data"] for line in lines if line["kind"] == "halving"][-1]
    last["kept"] = [arm for arm in last["means"] if arm not in last["kept"]]


def halve_early(lines):
    at = next(index for index, line in enumerate(lines) if line["kind"] == "halving")
    lines.insert(at - 2, lines.pop(at))


def drop_halvings(lines):
    lines[:] = [line for line in lines if line["kind"] != "halving"]


@pytest.mark.parametrize(
    ("forge", "expected"),
    [
        (keep_a_loser, "but the trials keep good"),
        (halve_early, "was taken without the trials that it needs"),
        (drop_halvings, "though the halvings before it do not call for it"),
        (lambda lines: data_of(lines, "halving")["means"].update(a=0.123), "are not those of its trials"),
        (lambda lines: data_of(lines, "halving").update(kept=["good"]), "does not keep half"),
        (lambda lines: data_of(lines, "stop")["standings"].append({"arm": "b", "verdict": "better"}), "a verdict on b"),
    ],
)
def test_verify_catches_a_forged_selection(copied, forge, expected):
    forge(lines := lines_of(copied))
    rewrite(copied, lines)
    assert expected in problems(copied.root)


def test_a_paused_selection_has_no_comparison_and_counts_the_trials_to_come(lab):
    assert best_of_three(lab).json("status")["planned"] == 9
    result = lab.run("--trials", 4, code=3)  # one more than the first halving
    assert (result["selection"]["chosen"], len(result["selection"]["dropped"])) == (None, 1)
    assert (result["comparisons"], result["complete"], len(started(lab))) == ([], False, 4)
    assert lab.json("status").items() >= {"planned": 9, "graded": 4, "pending": 5}.items()
    lab.change(limits={"jobs": 1})  # an amendment that is logged by itself must not undo the halving
    assert lab.run()["selection"]["chosen"] == "good"
    assert (len(started(lab)), len(lab.ledger("halving"))) == (9, 2)


def test_removing_a_dropped_variant_keeps_the_verdict_and_removing_the_chosen_one_chooses_again(copied, finished):
    before, first_out = len(started(copied)), finished[1]["selection"]["dropped"][0]
    amendment = copied.change(arms={first_out: None}).json("amend", "--reason", "It lost.")
    assert {trial.rpartition(".")[2] for trial in amendment["set_aside"]} == {first_out}
    result = copied.run()
    assert (result["comparisons"], len(started(copied))) == (finished[1]["comparisons"], before)
    assert "post-hoc" in findings(result)

    amendment = copied.change(arms={"good": None}).json("amend", "--reason", "It cannot ship.")
    assert {"one.1.plain", "one.1.good"} <= set(amendment["set_aside"])
    result = copied.run("--trials", 1, code=3)
    assert result["selection"]["chosen"] in {"a", "b", "d"} - {first_out}
    assert not started(copied)[-1].startswith("selection.")  # the first halving's trials still count
    assert sum(arm["trials"] for arm in result["arms"]) == 1 and not problems(copied.root)


@pytest.mark.slow
def test_a_new_variant_starts_the_selection_again(copied):
    amendment = copied.change(arms={"new": {"command": SOLVE}}).json("amend", "--reason", "One more.")
    assert sorted(amendment["set_aside"]) == sorted(started(copied))
    assert copied.json("report")["selection"] == {"chosen": None, "dropped": [], "halvings": []}
    assert copied.json("status")["pending"] == (5 + 3 + 2) * 4 + 32 and not problems(copied.root)


@pytest.mark.slow
def test_keeping_only_the_control_and_the_chosen_arm_keeps_their_trials(copied, finished):
    copied.change(arms=dict.fromkeys("abd"), design={"select": None, "selection_repeats": None})
    copied.cli("amend", "--reason", "Only these two matter.")
    result = copied.json("report")
    assert (result["selection"], result["comparisons"]) == (None, finished[1]["comparisons"])


def test_a_regrade_that_favours_a_dropped_variant_leaves_the_choice_and_says_so(lab):
    best_of_three(lab).run()
    task = lab.root / "tasks/first/task.toml"
    task.write_text(task.read_text().replace("-qx right", "-qx other"))
    lab.write({"tasks/first/references/careful/answer.txt": "other\n"})
    result = lab.json("regrade", "--reason", "The expected answer was wrong.")
    (comparison,) = result["comparisons"]
    assert (comparison["arm"], comparison["estimate"]) == ("good", 0)
    assert "it would have kept" in findings(result)["selection-outdated"]
    assert "other" in findings(result)["selection-outdated"]
    assert lab.run()["complete"] and len(started(lab)) == 9 and not problems(lab.root)


@pytest.mark.slow
def test_a_cost_is_compared_in_logs_and_one_that_is_unknown_stops_the_selection(lab):
    def size(value):
        return f'echo "{{\\"size\\": {value}}}" > "$FAIRTRIAL_METRICS_FILE"'

    lab.quick_task("small").quick_task("large").write({"tasks/large/repo/large": ""})
    # "uneven" has the higher mean, and the lower geometric mean.
    arms = {"plain": size(50), "even": size(20), "uneven": size("$(test -f large && echo 100 || echo 1)")}
    keys = {"design": SMALL, "decision": {"metric": "size"}, "metrics": {"size": {"better": "lower"}}}
    (halving,) = lab.experiment(arms, **keys).run()["selection"]["halvings"]
    assert halving == {"means": {"even": pytest.approx(20), "uneven": pytest.approx(10)}, "kept": ["uneven"]}
    lab.change(arms={"even": {"command": "true"}}).cli("amend", "--reason", "It reports nothing.")
    result = lab.run(code=3)
    assert result["selection"]["chosen"] is None and "no value for size" in result["stopped"]
    assert findings(result)["unknown-metric"].startswith("Among the selection trials")


@pytest.mark.slow
def test_trouble_in_a_dropped_variant_is_reported_and_spend_and_the_budget_count_its_trials(lab):
    arms = {"plain": f"ask 1; {FAIL}", "crashes": f"ask 1; {FAIL}; exit 1", "good": f"ask 1; {SOLVE}"}
    with ModelServer() as server:
        env = with_caller(lab, server, arms, design=SMALL)
        result = lab.run("--budget", 4.5 * REQUEST_USD, env=env, code=3)
        assert (len(server.requests), result["selection"]["chosen"]) == (4, "good")
        result = lab.run(env=env)
    assert result["spend"]["usd"] == pytest.approx(6 * REQUEST_USD)
    assert sum((Counter(seat["trials"]) for seat in result["seats"]), Counter()) == {
        "plain": 2,
        "crashes": 1,
        "good": 3,
    }
    assert findings(result)["exit"].startswith("Among the selection trials: Some trials had a phase end in failure")


@pytest.mark.slow
def test_a_halving_waits_for_a_trial_that_was_given_up(lab):
    best_of_three(lab, limits={"attempts": 1}).change(arms={"bad": {"command": "exit 75"}})
    result = lab.run(code=3)
    assert (result["selection"]["halvings"], len(started(lab))) == ([], 3)
    assert lab.json("status").items() >= {"planned": 9, "graded": 2, "faulted": 1}.items()


def test_the_seed_and_not_the_order_of_the_arms_breaks_a_tie(finished):
    table = build_table(open_frozen_record(finished[0].record).history).selection_table
    tied = replace(table, trials=tuple(replace(trial, metrics={"primary": 1}) for trial in table.trials))
    kept = Counter()
    for seed in range(100):
        seeded = replace(tied, rule=replace(tied.rule, seed=seed))
        one, other = (compute_halving(seeded, arms, 1).kept for arms in (table.arms, table.arms[::-1]))
        assert one == other[::-1]
        kept.update(one)
    assert all(35 <= kept[arm] <= 65 for arm in table.arms)
