"""The judge, through the real command line."""

import pytest

from support.agents import KEY, MODELS, VERSIONS, installed, operator
from support.caller import PRICES, fault_kinds
from support.forger import data_of, lines_of, problems, rewrite
from support.lab import findings, scores, trials_of
from support.model_server import ModelServer, Say
from support.scripted_judge import CAREFUL, RUBRIC, SLOPPY, answer, judged


def test_a_judge_decides_with_no_suite_and_its_record_holds(lab, tmp_path):
    result = judged(lab, judge={"repeats": 2}).run()
    assert (scores(result, "plain", "judge"), scores(result, "treated", "judge.quality")) == ([0.125] * 2, [1, 1])
    assert result["model_judged"] == ["judge", "judge.quality"]
    trial = trials_of(result, "treated")[0]
    assert (trial["judged"]["agreement"], trial["judged"]["architecture"]) == (1, "One file.")
    assert trial["judged"]["reasons"][0]["citations"] == ["README.md:1-1"]
    assert trial["metrics"]["code.lines"] == 1

    lab.cli("note", trial["id"], "--text", "Too kind, I think.", "--about", "quality")
    assert "model-judged" in lab.cli("note", "nobody", "--text", "x", code=2).stderr
    assert lab.json("report")["comparisons"] == result["comparisons"]
    text = lab.full("report")
    assert "Too kind, I think." in text
    assert "judge (model-judged)" in text
    assert problems(lab.root) == ""

    exported = lab.json("export", "--out", tmp_path / "out.zip", "--withhold", "source")
    checked = lab.json("verify", exported["out"])
    assert any("judge.1.ask1.prompt.txt" in path for path in checked["withheld_files"])

    lines = lines_of(lab)
    outcome = data_of(lines, "end", trials_of(result, "plain")[0]["id"])["outcome"]
    outcome["judgement"]["reasons"][0]["given"] = 5
    rewrite(lab, lines)
    assert "not what its repeats give" in problems(lab.root)
    assert "not what the judge's answer 1 says" in problems(lab.root)


def test_a_judge_that_gives_everything_full_marks_fails_calibration(lab):
    judged(lab, last_line="print(answer(prompt, generous=True))")
    for command in ("calibrate", "freeze"):
        assert "does not rank careful above naive" in lab.cli(command, code=1).stderr
    assert lab.ledger() == []


def test_a_judge_may_not_decide_without_a_naive_reference(lab):
    judged(lab).write({"tasks/first/task.toml": '[references]\ncorrect = ["careful", "naive"]\n'})
    assert "Add references/naive/" in lab.cli("calibrate", code=1).stderr


def test_a_judge_that_passes_a_program_which_crashes_at_start_disagrees_with_the_tests(lab):
    crashing = "echo 'careful = 1 / 0' > app.py"
    test = "import runpy\ndef test_starts():\n    assert 'careful' in runpy.run_path('app.py')\n"
    judged(lab, {"plain": CAREFUL, "treated": crashing}, design={"repeats": 1})
    lab.write({"tasks/first/tests/test_app.py": test, "rubric.toml": RUBRIC + 'tests = ["*test_starts"]\n'})
    result = lab.run()
    sound, broken = (trials_of(result, arm)[0]["judged"] for arm in ("plain", "treated"))
    assert (sound["tested"], sound["disagrees"]) == ({"starts": "pass"}, [])
    assert (broken["tested"], broken["disagrees"]) == ({"starts": "fail"}, ["starts"])
    assert "it passed starts where the tests failed" in findings(result)["judge-disagrees"]

    lab.write({"tasks/first/tests/test_app.py": test + "def test_more():\n    pass\n"})
    again = lab.json("regrade", "--reason", "One more test.")
    assert trials_of(again, "treated")[0]["judged"] == broken
    assert scores(again, "treated", "judge") == [1]
    assert problems(lab.root) == ""


def test_the_judge_is_blind_and_starts_in_an_empty_folder(lab):
    lab.write({"extra/GUIDE.md": "Secret treatment.\n"})
    work = "echo 'careful = 1  # by Wizard_Kit' > app.py; echo more >> GUIDE.md"
    arms = {"plain": {"command": SLOPPY, "remove": "*.md"}}
    arms["wizard-kit"] = {"command": f"{work}; echo kept > new.md", "files": "extra", "setup": "echo tooling > made"}
    last_line = "assert os.listdir() == ['.git'], os.listdir(); print(answer(prompt))"
    trial = trials_of(judged(lab, arms, last_line=last_line, design={"repeats": 1}).run(), "wizard-kit")[0]
    prompt = lab.evidence(trial["id"], "judge.1.ask1.prompt.txt")
    assert "1+ careful = 1  # by MASKED\n" in prompt
    assert "1+ kept\n" in prompt
    assert not [word for word in ("wizard", "readme", "guide", "secret", "tooling") if word in prompt.lower()]


def test_an_outage_is_a_fault_and_the_retry_runs_only_the_judge(lab):
    down = [True]

    def script(seen):
        return Say(f"Let me see.\n```json\n{answer(seen.body['messages'][0]['content'])}\n```")

    with ModelServer(script, fail=lambda seen: "500" if down[0] and "late" in seen.text else None) as server:
        judge = {"command": None, "agent": "chat", "model": "lab-model", "seats": ["own"]}
        arms = {"plain": SLOPPY, "treated": "echo 'careful = \"late\"' > app.py"}
        judged(lab, arms, design={"repeats": 1}, limits={"attempts": 1}, prices=PRICES).change(
            judge=judge, seats={"own": {"base_url": f"{server.url}/v1"}}
        )
        stopped = lab.run(code=3)
        assert [(t["status"], t["metrics"]) for t in trials_of(stopped, "treated")] == [("faulted", {})]
        assert fault_kinds(lab) == {"overload": 1}
        down[0] = False
        result = lab.run()
    (trial,) = trials_of(result, "treated")
    assert (trial["metrics"]["judge"], trial["metrics"]["cost_usd"], trial["usage"]) == (1, None, [])
    assert lab.evidence(trial["id"], "1-main.prompt.txt", attempt=2) == ""
    answered = sum(seen.failure is None for seen in server.requests)
    assert round(result["spend"]["known_usd"], 6) == round(answered * 0.304, 6)  # its calibration too
    assert result["seats"][0]["name"] == "own"
    assert problems(lab.root) == ""


def test_an_answer_that_cites_what_is_not_there_is_asked_again_and_then_is_a_fault(lab):
    wrong = "'never' in prompt.lower().partition('<<<work ')[2].partition('===')[2] or 'was refused' not in prompt"
    judged(
        lab,
        {"plain": SLOPPY, "treated": "echo 'never = 1' > app.py"},
        last_line=f"print(answer(prompt).replace(':1', ':99') if {wrong} else answer(prompt))",
        design={"repeats": 1},
        limits={"attempts": 1},
    )
    result = lab.run(code=3)
    assert (scores(result, "plain", "judge"), scores(result, "treated", "judge")) == ([0.125], [None])
    assert fault_kinds(lab) == {"no-judgement": 1}


def test_a_changed_rubric_sets_every_judgement_aside(lab):
    judged(lab, design={"repeats": 1}).run()
    lab.write({"rubric.toml": RUBRIC.replace("careful?", "very careful?")})
    assert "rubric.toml" in lab.cli("run", code=1).stderr
    assert "the judge or its rubric" in lab.cli("regrade", "--reason", "Sharper.", code=1).stderr
    amendment = lab.json("amend", "--reason", "Sharper.")
    assert (len(amendment["set_aside"]), amendment["post_hoc"]) == (2, ["the judge"])
    assert problems(lab.root) == ""


def test_a_deciding_code_measure_is_computed_again_by_verify(lab):
    arms = {"plain": "echo a > app.sh", "treated": "seq 3 > app.sh"}
    metrics = {"code.lines": {"better": "lower"}}
    result = lab.experiment(arms, decision={"metric": "code.lines"}, metrics=metrics, design={"repeats": 1}).run()
    assert scores(result, "treated", "code.lines") == [3]
    assert problems(lab.root) == ""
    lines = lines_of(lab)
    outcome = data_of(lines, "end")["outcome"]
    outcome["code"]["code.lines"] = outcome["metrics"]["code.lines"] = 2
    rewrite(lab, lines)
    assert "not what its code gives" in problems(lab.root)


@pytest.mark.slow
def test_a_real_agent_can_be_the_judge(lab, tmp_path):
    installed(name := "claude-code")

    def script(seen):
        texts = [part["text"] for part in seen.body["messages"][0]["content"] if "text" in part]
        return Say(answer("\n".join(texts)))

    with ModelServer(script) as server:
        judge = {"command": None, "agent": name, "agent_version": VERSIONS[name], "model": MODELS[name]}
        judged(lab, design={"repeats": 1}).change(judge=judge | {"base_url": server.url, "api_key_env": "JUDGE_KEY"})
        result = lab.run(env=operator(tmp_path / "home", JUDGE_KEY=KEY))
    assert (scores(result, "plain", "judge"), scores(result, "treated", "judge")) == ([0.125], [1])
    assert problems(lab.root) == ""


def test_a_rubric_inside_an_arms_files_is_not_taken_for_a_change(lab):
    judged(lab).write({"given/rubric.toml": RUBRIC, "given/NOTES.md": "Be careful.\n"})
    lab.change(judge={"rubric": "given/rubric.toml"}, arms={"treated": {"files": "given"}}).cli("freeze")
    assert lab.json("verify")["problems"] == []
