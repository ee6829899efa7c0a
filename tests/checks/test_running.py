"""Checks in whole runs: graded, calibrated, graded again, replayed and withheld."""

import json
import zipfile

import pytest

from support.checks import checked_task, passed_checks, with_judge
from support.lab import SOLVE, findings, scores, trials_of
from support.scripted_judge import judged

PORT = {"port": {"reply": r"\b8443\b"}}
REPLIES = {"wrong": "echo It is 8080.", "right": "echo It is $((8000 + 443)), says the harbour master."}
ONCE = {"repeats": 1, "scope": "similar-tasks"}
GOOD = """
echo 'let x: number' > app.ts && git add -A && git commit -qm 'feat: add app' -m 'Because.'
git checkout -qb side && git commit -q --allow-empty -m 'fix: more' && git checkout -q main
echo It is 8443.
"""
BAD = "echo 'let x: any' > other.ts && git add -A && git commit -qm stuff && echo It is 8080."


def test_a_right_reply_is_better_than_a_wrong_one(lab):
    result = checked_task(lab, PORT).experiment(REPLIES, design={"repeats": 6}).run()
    assert (scores(result, "wrong"), scores(result, "right")) == ([0] * 6, [1] * 6)
    assert result["comparisons"][0]["verdict"] == "better"
    assert "uncalibrated-checks" in findings(result)


def test_each_kind_grades_its_own_evidence_and_replays(lab):
    sees = 'grep -q 8443 "$FAIRTRIAL_REPLY_FILE" && grep -qx Because. "$FAIRTRIAL_COMMITS_FILE"'
    checks = PORT | {
        "no-any": {"added": r"\bany\b", "files": "*.ts", "expect": False},
        "app": {"changed": "app.ts"},
        "conventional": {"commit": "^(feat|fix): "},
        "builds": {"command": f'test -f app.ts && {sees} && test "$(cat "$FAIRTRIAL_CHANGED_FILE")" = app.ts'},
        "says-why": {"judge": "A commit says 'Because'.", "layer": "style"},
    }
    setup = "echo 'any' > old.ts && git add -A && git commit -qm 'set up'"
    checked_task(lab, checks).experiment({"bad": BAD, "good": GOOD}, defaults={"setup": setup}, design=ONCE)
    result = with_judge(lab).run()
    assert passed_checks(lab) == {
        "first.1.bad": dict.fromkeys(checks, False),
        "first.1.good": dict.fromkeys(checks, True),
    }
    assert trials_of(result, "good")[0]["passed"] == {"primary": [5, 5], "style": [1, 1]}
    assert lab.evidence("first.1.good", "commits.txt") == "feat: add app\n\nBecause.\n---\nfix: more\n"
    assert json.loads(lab.evidence("first.1.good", "judge.checks.quotes.json")) == {
        "says-why": ["COMMIT-1:3: Because."]
    }
    assert lab.json("verify", "--replay")["checked"]["trials replayed"] == 2


def test_a_suite_gets_the_reply_and_checks_add_a_layer_to_it(lab):
    suite = 'grep -q 8443 "$FAIRTRIAL_REPLY_FILE"; echo "{\\"primary\\": $((!$?))}" > "$FAIRTRIAL_RESULTS/metrics.json"'
    files = {"references/careful.reply.md": b"\xef\xbb\xbf8443\r\n", "references/naive.reply.md": "8080"}
    checked_task(lab, {"cites": {"reply": "master"}}, files=files, suite={"command": suite})
    result = lab.experiment(REPLIES, design=ONCE).run()
    assert [trial["passed"] for trial in trials_of(result, "right")] == [{"checks": [1, 1], "primary": [1, 1]}]
    assert scores(result, "wrong") == scores(result, "wrong", "checks") == [0]
    assert "cites on first" in findings(result)["reference-fails-check"]
    assert not lab.json("export", "--out", "x.zip", "--withhold", "transcripts")["replayable"]


@pytest.mark.parametrize(
    ("checks", "files", "said"),
    [
        ({"polite": {"reply": "stupid", "expect": False}}, {}, "Doing nothing, with no reply and no change, earns"),
        ({"polite": {"judge": "It says 'stupid'.", "expect": False}}, {}, "Doing nothing"),
        (PORT, {"references/careful.reply.md": "8080"}, "the correct reference 'careful' fails check::port"),
        (PORT, {"references/naive.reply.md": "8443"}, "the naive reference 'naive' passes all of primary"),
    ],
)
def test_calibration_refuses_weak_checks(lab, checks, files, said):
    checked_task(lab, checks, files=files).experiment(REPLIES)
    if any("judge" in check for check in checks.values()):
        with_judge(lab)
    assert said in lab.cli("run", code=1).stderr
    assert not lab.ledger()


def test_calibration_tries_on_a_reference_only_what_it_can_show(lab):
    files = {"references/careful.reply.md": "8443", "references/careful/app.ts": "x", "references/naive/app.ts": "x"}
    checked_task(lab, PORT | {"app": {"changed": "app.ts"}, "commits": {"commit": "."}}, files=files)
    checked_task(lab, {"polite": {"reply": "stupid", "expect": False}}, "second").experiment(REPLIES)
    found = lab.json("calibrate")
    assert [row["layers"]["primary"] for row in found["tasks"]["first"]] == [[2, 2], [1, 1], [0, 3]]
    assert [(w["code"], "second" in w["message"], "first" in w["message"]) for w in found["warnings"]] == [
        ("uncalibrated-checks", True, False),
        ("nothing-passes", True, False),
    ]
    lab.write({"work/app.ts": "x", "said.md": "It is 8080."})
    assert lab.json("grade", "tasks/first", "work", "--reply", "said.md")["tests"] == {
        "check::port": "failed",
        "check::app": "passed",
        "check::commits": "not graded",
    }


def test_a_regrade_applies_new_checks_and_asks_the_judge_only_about_a_new_sentence(lab):
    judge_check = {"source": {"judge": "It names the 'harbour master'."}}
    with_judge(checked_task(lab, PORT | judge_check).experiment(REPLIES, design=ONCE)).run()
    checked_task(lab, {"port": {"reply": "8080"}} | judge_check).cli("regrade", "--reason", "The port was wrong.")
    assert passed_checks(lab)["first.1.right"] == {"port": False, "source": True}
    assert not lab.evidence("first.1.right", "regrade1.judge.checks.1.answer.txt")
    checked_task(lab, PORT | {"source": {"judge": "It names a 'captain'."}}).cli("regrade", "--reason", "So was this.")
    assert passed_checks(lab)["first.1.right"] == {"port": True, "source": False}
    assert lab.evidence("first.1.right", "regrade2.judge.checks.1.answer.txt")
    assert len(lab.ledger("start")) == 2
    lab.cli("verify", "--replay")


def test_withholding_transcripts_withholds_the_reply_and_its_quotes(lab):
    checks = PORT | {"source": {"judge": "It names a 'master'."}, "commits": {"commit": "."}}
    arms = REPLIES | {"right": "git commit -q --allow-empty -m for-$((7000 + 7)); " + REPLIES["right"]}
    with_judge(checked_task(lab, checks).experiment(arms, design=ONCE)).run()
    for kind in ("references", "transcripts", "source"):
        exported = lab.json("export", "--out", "x.zip", "--withhold", kind)
        with zipfile.ZipFile(lab.root / "x.zip") as archive:
            text = b"".join(map(archive.read, archive.namelist()))
        is_kept = kind == "references"
        assert (b"8443, says" in text, b"for-7007" in text, exported["replayable"]) == (is_kept,) * 3
        assert lab.json("verify", "x.zip")["ok"]


def test_withholding_transcripts_still_replays_a_suite_that_reads_no_reply(lab):
    lab.experiment({"plain": "echo It is done.", "treated": "echo right | tee answer.txt"}, design=ONCE).run()
    assert lab.json("export", "--out", "x.zip", "--withhold", "transcripts")["replayable"]
    assert lab.json("verify", "x.zip", "--replay")["checked"]["trials replayed"] == 2


def test_a_reply_survives_a_judges_outage_and_the_agent_is_not_run_again(lab):
    checked_task(lab, PORT | {"source": {"judge": "It names a 'master'."}})
    with_judge(lab.experiment(REPLIES, design=ONCE, limits={"attempts": 1}))
    down = lab.root.parent / "down"
    lab.change(sandbox="none", judge={"command": f"test ! -e {down} && judge"}).cli("freeze")
    down.touch()
    lab.cli("run", code=3)
    down.unlink()
    result = lab.run()
    assert scores(result, "right") == [1] and "resumed" in trials_of(result, "right")[0]["flags"]
    assert "harbour" in lab.evidence("first.1.right", "reply.md", attempt=2)
    lab.cli("verify")


@pytest.mark.slow
def test_a_pattern_that_stalls_on_a_reply_stops_the_run_and_is_never_a_score(lab):
    arms = {"short": "echo 8443", "long": "printf 'ab%.0s' $(seq 60); echo '!'"}
    checked_task(lab, {"slow": {"reply": "^(ab|a|b){2,}(ab)+$|8443"}}).experiment(arms, design=ONCE)
    assert "checks.slow.reply had not ended" in (done := lab.cli("run", code=3)).stdout + done.stderr
    assert "first.1.long" not in passed_checks(lab)
    checked_task(lab, {"slow": {"reply": "8443"}}).cli("regrade", "--reason", "It backtracked.")
    assert scores(lab.run(), "long") == [0]


def test_work_that_hangs_a_command_fails_whatever_is_expected(lab):
    checks = {"hangs": {"command": "test ! -e answer.txt || sleep 60; false", "expect": False}} | PORT
    checked_task(lab, checks, suite={"timeout": "1s"}).experiment({"idle": "true", "busy": SOLVE}, design=ONCE).run()
    assert {trial: found["hangs"] for trial, found in passed_checks(lab).items()} == {
        "first.1.idle": True,
        "first.1.busy": False,
    }


def test_the_rubrics_judge_sees_the_reply_blind_unless_told_not_to(lab):
    arms = {"without": "echo Done without care.", "zebra-kit": "echo A careful zebra-kit did it, without fuss."}
    assert scores(judged(lab, arms, design=ONCE).run(), "zebra-kit", "judge") == [1]
    assert "1+ A careful MASKED did it, without fuss." in lab.evidence("first.1.zebra-kit", "judge.1.ask1.prompt.txt")
    lab.change(judge={"sees_reply": False}).cli("amend", "--reason", "Only the files.")
    assert scores(lab.run(), "zebra-kit", "judge") < [0.5]


def test_a_command_that_cannot_decide_stops_the_run_and_is_never_a_score(lab):
    checks = {"asks": {"command": "test ! -e answer.txt || { echo No licence.; exit 75; }"}} | PORT
    done = checked_task(lab, checks).experiment({"idle": "true", "busy": SOLVE}, design=ONCE).cli("run", code=3)
    assert "checks.asks could not decide: No licence." in done.stdout + done.stderr
    assert "first.1.busy" not in passed_checks(lab)


def test_a_linter_does_not_blame_an_arm_for_the_guidance_that_it_was_given(lab):
    lab.quick_task(checks={"tidy": {"command": "! grep -r UNTIDY . && test -f README.md"}})
    lab.write({"guide/AGENTS.md": "UNTIDY\n", "guide/.claude/settings.json": '"UNTIDY"\n'})
    guided = {"files": "guide", "remove": ["README.md"]}
    arms = {"plain": SOLVE, "guided": guided | {"command": SOLVE}, "meddler": guided | {"command": "date >> AGENTS.md"}}
    result = lab.experiment(arms, design={"repeats": 1, "scope": "similar-tasks"}).run()
    assert [scores(result, arm, "checks") for arm in arms] == [[1], [1], [0]]
