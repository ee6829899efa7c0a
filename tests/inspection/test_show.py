"""`fairtrial show`."""

import json
from pathlib import Path

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.core.hashing import derive_seed
from fairtrial.inspection.details import read_recorded_trial
from fairtrial.inspection.rendering import build_trial_document, render_parts
from fairtrial.workflows.project import ExperimentPaths
from support.caller import with_caller
from support.lab import SOLVE, trials_of
from support.model_server import ModelServer, Say, Shell, Use

SAMPLES = Path(__file__).parents[1] / "record/samples"


def shown(folder, trial, form="text", full=False):
    details, _ = read_recorded_trial(ExperimentPaths.from_folder(folder), trial)
    return render_parts(build_trial_document(details, trial, full=full), form)


def test_it_prints_the_prompt_steps_diff_and_each_test(finished):
    text = shown(finished[0].root, "first.1.plain")
    expected = ["SIMULATED", "Write the answer to answer.txt.", "+wrong", "the suite spoke", "failed  a::answers"]
    expected += ["passed  a::starts", "failed  names-the-port", "primary: 1/2", "the arm's cost: $0.32"]
    assert sorted(expected, key=text.index) == expected


def test_its_json_is_the_results_trial_with_the_evidence(finished):
    lab, result, _, _ = finished
    found, (trial,) = lab.json("show", "first.1.treated"), trials_of(result, "treated")
    assert {key: found[key] for key in trial} == trial
    assert (found["tests"], found["reply"][:9]) == ({"a::answers": "passed", "a::starts": "passed"}, "Port 8443")
    assert "+250\n" in found["diff"] and found["steps"][0]["kind"] == "prompt"


def test_an_agents_text_stays_text_and_a_long_diff_is_cut(finished):
    root = finished[0].root
    text, markdown = shown(root, "first.1.treated"), shown(root, "first.1.treated", "md")
    assert r"Port 8443 \x1b[2J\u202e" in text and not {"\x1b", "\u202e"} & set(text + markdown)
    assert "\n````text\nPort 8443" in markdown
    assert "+250\n" not in text and "lines left out" in text
    assert "+250\n" in shown(root, "first.1.treated", full=True)


def test_a_file_that_was_changed_is_not_shown_and_is_not_taken_for_no_work(finished):
    lab = finished[0]
    (lab.record / "trials/first.1.plain/attempt-1/delivered.diff").write_text("+forged\n")
    text = shown(lab.root, "first.1.plain")
    assert "forged" not in text and "changed no file" not in text and "withheld or changed" in text


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("treated", "nearest: first.1.treated. `fairtrial report"),
        ("frist.1.plain", "nearest: first.1.plain"),
        ("../x", "An ID is TASK.REPEAT.ARM"),
        ("rehearsal.plain", "has not run"),
    ],
)
def test_a_wrong_id_gets_advice(finished, name, advice):
    with pytest.raises(BadInput, match=advice):
        shown(finished[0].root, name)


@pytest.mark.parametrize("name", ["format-1", "ablation"])
def test_it_reads_an_export_of_any_release(name):
    trials = json.loads((SAMPLES / f"{name}.json").read_text())["trials"]
    trial = next(each for each in trials if each["status"] == "graded")
    text = shown(SAMPLES / f"{name}.tar.gz", trial["id"])
    assert "primary: {:g}/{:g}".format(*trial["passed"]["primary"]) in text and "answer.txt" in text
    assert ("The sections that it had" in text) == (name == "ablation")


@pytest.mark.slow
def test_it_shows_the_last_rehearsal_a_fault_and_that_a_run_is_unfinished(lab):
    lab.experiment({"plain": SOLVE, "treated": "echo broken >&2; exit 9"}, limits={"rehearsal": True, "attempts": 1})
    lab.cli("run", code=1)
    assert "! broken" in shown(lab.root, "rehearsal.treated")
    lab.change(
        arms={"treated": {"command": "test $FAIRTRIAL_SEED = $(cat /sandbox/tools/seed) || exit 75; echo mended"}}
    )
    lab.write({"tools/seed": str(derive_seed(1, "rehearsal.treated"))}).cli("amend", "--reason", "Mended.")
    lab.cli("run", code=3)
    assert "mended" in (text := shown(lab.root, "rehearsal.treated")) and "broken" not in text
    text = lab.cli("show", "first.1.treated").stdout
    assert "exit-75" in text and "No score" in text and "primary" not in text and "not finished" in text


AGENT = """#!/usr/bin/env python3
import json, os, urllib.request
messages = [{"role": "user", "content": "Go."}]
while True:
    body = json.dumps({"model": "lab-model", "messages": messages, "tools": [{"name": "Bash"}, {"name": "Write"}]})
    url, headers = os.environ["FAIRTRIAL_BASE_URL"] + "/v1/messages", {"x-api-key": os.environ["FAIRTRIAL_API_KEY"]}
    content = json.load(urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)))["content"]
    if content[-1]["type"] != "tool_use":
        break
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "it worked"}
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
"""


@pytest.mark.slow
def test_a_transcript_is_one_line_for_each_call_with_its_result(lab):
    steps = [Shell("pytest -q"), Use("Write", {"file_path": "big.py", "content": "x = 1\n" * 900}), Say("All done.")]
    with ModelServer(lambda seen: steps[seen.turn]) as server:
        env = with_caller(lab.write({"tools/agent": AGENT}), server, {"only": "agent"}, design={"repeats": 1})
        lab.run(env=env)
    expected = ["> Bash pytest -q", "    it worked", "> Write big.py", "    it worked", "| All done."]
    assert "\n  ".join(expected) in shown(lab.root, "first.1.only")
