import shutil
from pathlib import Path

import pytest

from fairtrial.core.errors import CheckFailed
from fairtrial.core.hashing import digest
from fairtrial.publishing.verify import verify
from fairtrial.record import plausibility
from fairtrial.workflows.project import ExperimentPaths
from fairtrial.workflows.report import open_record
from support.forger import data_of, git, lines_of, problems, rewrite

LOSER = "first.1.plain"


def test_a_clone_verifies_and_replays(copy, tmp_path):
    git(copy.root, "init", "-q")
    git(copy.root, "add", ".")
    git(copy.root, "commit", "-qm", "Publish")
    git(tmp_path, "clone", "-q", copy.root, "elsewhere")
    found = copy.json("verify", tmp_path / "elsewhere", "--replay")
    assert (found["ok"], found["problems"], found["unchecked"]) == (True, [], {})
    assert found["head"] == lines_of(copy)[-1]["hash"]
    counts = {"grades": 4, "trials replayed": 4, "requests of graded trials": 6, "verdicts": 1}
    assert counts.items() <= found["checked"].items()
    assert problems(tmp_path / "elsewhere/record") == ""


@pytest.mark.slow
def test_the_committed_example_replays():
    result = verify(ExperimentPaths.from_folder(Path(__file__).parents[2] / "examples/local-model"), replay_in="auto")
    assert list(result.problems) == []
    assert result.checked["trials replayed"] == result.checked["grades"] - 2 > 0  # less the rehearsal


def raise_score(lines):
    outcome = data_of(lines, "end", LOSER)["outcome"]
    outcome["grade"]["layers"]["primary"], outcome["metrics"]["primary"] = [1, 1], 1.0
    return outcome


def test_every_mismatch_is_named_in_json(copy):
    lines = lines_of(copy)
    raise_score(lines)
    rewrite(copy, lines, mend=False)
    (copy.record / "trials/first.2.plain/attempt-1/delivered.diff").write_text("other")
    (copy.record / "trials/first.2.plain/attempt-1/\x1b[2J").write_text("new")
    (copy.record / "PREREGISTRATION.md").write_text("other")
    (copy.record / "trials/first.2.treated/attempt-1/delivered.diff").unlink()
    readme = digest((copy.root / "tasks/first/repo/README.md").read_bytes())
    (copy.record / "blobs" / readme[:2] / readme).write_text("other")
    copy.write({"tasks/first/tests/check.sh": "true"})
    found = copy.json("verify", code=1)
    assert found["ok"] is False
    for named in (
        f"(end of {LOSER}) was changed",
        f"The score of {LOSER}",
        "but the trials give",
        "first.2.plain/attempt-1/delivered.diff was changed",
        "first.2.treated/attempt-1/delivered.diff is missing",
        "\\x1b[2J is not evidence",
        "PREREGISTRATION.md was changed",
        "(a file in tasks/first/repo/) was changed",
        "tasks/first/tests/check.sh, beside the record",
    ):
        assert named in "\n".join(found["problems"])


def registration(lines):
    return data_of(lines, "freeze")["registration"]


@pytest.mark.parametrize(
    ("forge", "named"),
    [
        (raise_score, f"The score of {LOSER}, attempt 1 is not what its suite's output gives"),
        (lambda ls: data_of(ls, "end", LOSER)["outcome"]["metrics"].update(primary=1), f"A metric of {LOSER}"),
        (lambda ls: data_of(ls, "end", LOSER)["outcome"]["phases"][0].update(reported={"x": 1}), "main reported"),
        (lambda ls: data_of(ls, "usage", LOSER)["request"].update(tokens=[1, 0, 0, 1, 0]), f"The tokens of {LOSER}"),
        (lambda ls: data_of(ls, "stop")["standings"][0].update(verdict="worse"), "says that treated is worse"),
        (lambda ls: data_of(ls, "start", LOSER).update(basis="0" * 64), "registration in force"),
        (lambda ls: data_of(ls, "start", LOSER).update(purpose="rehearsal"), "does not plan"),
        (lambda ls: registration(ls)["experiment"]["decision"].update(margin=0.5), "decision.margin is 0.5, not 0.1"),
        (lambda ls: registration(ls)["experiment"]["tasks"][0]["suite"].update(command="true"), "first.command"),
        (lambda ls: registration(ls).update(looks=[[2, 0.1, 0.9]]), "looks' boundaries"),
        (lambda ls: registration(ls)["experiment"]["design"].update(repeats=10**12), "number of trials"),
        (lambda ls: ls.remove(next(line for line in ls if line["kind"] == "end")), "has no end"),
    ],
)
def test_a_mended_chain_hides_nothing(copy, forge, named):
    lines = lines_of(copy)
    forge(lines)
    rewrite(copy, lines)
    assert named in problems(copy.root)


@pytest.mark.parametrize("order", [lambda ls: ls[:1] + ls[2:], lambda ls: [ls[0], ls[2], ls[1], *ls[3:]]])
def test_a_removed_or_moved_line_is_named(copy, order):
    rewrite(copy, order(lines_of(copy)), mend=False)
    assert "line 2 (start of first.1." in problems(copy.root)


@pytest.mark.parametrize("head", ["kept", "mended", "deleted"])
def test_a_removed_last_trial_is_named(copy, head):
    lines = lines_of(copy)
    last = max(at for at, line in enumerate(lines) if line["kind"] == "start")
    rewrite(copy, lines[:last], mend=head == "mended")
    if head == "deleted":
        (copy.record / "ledger.head").unlink()
    assert f"trials/{lines[last]['data']['trial']}/attempt-1 holds evidence" in problems(copy.root)


def test_a_crash_is_not_tampering(copy):
    lines = lines_of(copy)
    rewrite(copy, lines[: max(at for at, line in enumerate(lines) if line["kind"] == "end")])
    with (copy.record / "ledger.jsonl").open("a") as ledger:
        ledger.write('{"n":')
    result = verify(ExperimentPaths.from_folder(copy.root))
    assert not result.problems
    assert "torn" in str(result.notes)
    assert "has no end" in str(result.notes)


def test_only_a_replay_catches_forged_suite_output(copy):
    lines, forged = lines_of(copy), b'{"primary": 1}\n'
    raise_score(lines)["files"]["suite.metrics.json"] = digest(forged)
    (copy.record / f"trials/{LOSER}/attempt-1/suite.metrics.json").write_bytes(forged)
    del data_of(lines, "stop")["standings"]
    rewrite(copy, lines)
    assert problems(copy.root) == ""
    assert f"The score of {LOSER} is not what a replay gives" in problems(copy.root, replay_in="auto")


def test_a_record_cannot_choose_to_be_replayed_outside_a_sandbox(lab, tmp_path):
    mark = tmp_path / "mark"
    lab.quick_task()
    lab.write(
        {
            "tasks/first/task.toml": (lab.root / "tasks/first/task.toml")
            .read_text()
            .replace("grep", f"touch {mark}; grep")
        }
    )
    lab.experiment(sandbox="none").run()
    mark.unlink()
    assert problems(lab.root, replay_in="auto") == ""
    assert not mark.exists()
    assert problems(lab.root, replay_in="none") == ""
    assert mark.exists()


def test_a_nul_never_reaches_the_sandbox(copy):
    lines = lines_of(copy)
    registration(lines)["experiment"]["tasks"][0]["env"] = {"A": "b\0c"}
    rewrite(copy, lines)
    assert "hold a NUL" in problems(copy.root, replay_in="auto")


def test_a_link_is_not_followed(copy, tmp_path):
    shutil.move(copy.record / "trials" / LOSER, tmp_path / "moved")
    (copy.record / "trials" / LOSER).symlink_to(tmp_path / "moved")
    assert f"trials/{LOSER} is a link" in problems(copy.root)


@pytest.mark.parametrize(("pattern", "named"), [("(", "not a regular expression"), ("(a*)*b", "took more than")])
def test_a_price_pattern_cannot_hang_a_reader(copy, monkeypatch, pattern, named):
    monkeypatch.setattr(plausibility, "PATTERN_SECONDS", 0.2)
    lines = lines_of(copy)
    registration(lines)["prices"] = [{"model": "m", "pattern": pattern, "tiers": [[0, {"input": 1, "output": 1}]]}]
    data_of(lines, "usage")["request"]["served"] = "a" * 100
    rewrite(copy, lines)
    assert named in problems(copy.root)
    with pytest.raises(CheckFailed, match=named), open_record(ExperimentPaths.from_folder(copy.root)):
        pass


def test_a_regrade_and_an_amendment_verify_unless_forged(copy):
    with (copy.root / "tasks/first/tests/check.sh").open("a") as suite:
        suite.write("# fixed\n")
    copy.cli("regrade", "--reason", "A fix.")
    assert problems(copy.root, replay_in="auto") == ""
    copy.change(decision={"margin": 0.3}).cli("amend", "--reason", "Wider.")
    assert problems(copy.root) == ""
    lines = lines_of(copy)
    del data_of(lines, "amend")["amendment"]["post_hoc"]
    data_of(lines, "regrade")["grades"].pop()
    rewrite(copy, lines)
    assert "post_hoc is ()" in problems(copy.root)
    assert "with the old suite's grade" in problems(copy.root)


def test_a_tag_touches_nothing_and_catches_a_fresh_start(lab, tmp_path):
    assert "git repository" in lab.experiment().cli("freeze", "--tag", code=2).stderr
    git(lab.root, "init", "-q")
    git(lab.root, "config", "user.name", "Someone")
    git(lab.root, "config", "user.email", "someone@example.invalid")
    git(tmp_path, "init", "-q", "--bare", "remote")
    git(lab.root, "remote", "add", "origin", tmp_path / "remote")
    made = lab.json("freeze", "--tag")
    git(lab.root, *made["push"].split()[1:])
    assert lines_of(lab)[-1]["hash"] in git(tmp_path / "remote", "cat-file", "tag", made["tag"])
    assert git(lab.root, "ls-files") == git(lab.root, "branch") == ""
    lab.run()
    assert verify(ExperimentPaths.from_folder(lab.root)).checked["git tags"] == 1
    assert "already run" in lab.cli("freeze", "--tag", code=2).stderr
    lines = lines_of(lab)
    lines[0]["time"] = "2020-01-01T00:00:00.000Z"
    rewrite(lab, lines)
    assert f"The git tag {made['tag']}" in problems(lab.root)
