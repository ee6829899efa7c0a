import subprocess
import sys

import pytest

import fairtrial
from support.lab import findings, scores


def test_reading_a_folder_that_is_no_experiment_does_not_advise_running_it(lab):
    assert "Name an experiment's folder" in lab.cli("report", code=2).stderr
    assert "Make one with: fairtrial run" in lab.experiment().cli("report", code=2).stderr


def test_the_demo_gives_a_verdict_and_says_simulated_everywhere(lab):
    result = lab.json("demo", ".")
    assert (result["simulated"], result["publishable"], result["complete"]) == (True, False, True)
    assert (result["comparisons"][0]["verdict"], result["comparisons"][0]["stopped_early"]) == ("better", "decided")
    outputs = [
        lab.cli(*command).stdout for command in (["report"], ["report", "--format", "md"], ["status"], ["demo", "."])
    ]
    assert all("simulated" in text for text in [*outputs, (lab.record / "PREREGISTRATION.md").read_text()])
    for calibration in lab.ledger("freeze")[0]["registration"]["calibrations"].values():
        whole = {row["name"]: [n for n, (got, of) in row["layers"].items() if got == of] for row in calibration["rows"]}
        assert whole["careful"] == ["base", "primary", "robustness"]
        assert whole["naive"] == ["base", "robustness"]


def test_init_makes_an_experiment_that_runs_and_never_overwrites(lab):
    lab.cli("init")
    assert "already holds" in lab.cli("init", code=2).stderr
    assert lab.json("status")["pending"] == 20
    assert len(scores(lab.run("--trials", 2, code=3), "plain")) == 10
    status = lab.json("status")
    assert (status["planned"], status["graded"], status["pending"]) == (20, 2, 18)


def test_report_needs_only_the_record(lab, tmp_path):
    elsewhere = tmp_path / "kept"
    result = lab.experiment().run("--record", elsewhere)
    assert not lab.record.exists()
    (lab.root / "experiment.toml").unlink()
    assert lab.json("report", "--record", elsewhere) == result
    lab.cli("report", "--record", elsewhere, "--format", "md", "--out", "out.md")
    assert (lab.root / "out.md").read_text().startswith("# lab\n")


@pytest.mark.parametrize("command", ["run", "calibrate", "freeze", "status", "report"])
def test_an_empty_folder_gets_a_remedy_and_is_left_empty(lab, command):
    assert "fairtrial " in lab.cli(command, code=2).stderr.removeprefix("fairtrial:")
    assert list(lab.root.iterdir()) == []


def test_doctor_says_what_to_do_next(lab):
    assert "Next: Try `fairtrial demo`" in lab.cli("doctor").stdout
    assert "apt-get install bubblewrap" in lab.cli("doctor", env={"PATH": "/nowhere"}).stdout


def test_the_command_line_starts_without_heavy_imports():
    code = "import sys, fairtrial.cli; print(*{'numpy', 'pydantic', 'aiohttp', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_python_api_loads_calibrates_and_runs(lab):
    experiment = fairtrial.load(lab.experiment().root)
    assert (experiment.arms, experiment.tasks) == (("plain", "treated"), ("first",))
    assert fairtrial.calibrate(experiment).ok
    assert not fairtrial.run(experiment, trials=1).complete
    result = fairtrial.run(experiment)
    assert result.comparisons[0].estimate == 1
    assert result.to_dict() == lab.json("report")
    with pytest.raises(fairtrial.FairtrialError, match=r"no experiment\.toml"):
        fairtrial.load(lab.root / "tasks")


def test_doubtful_designs_and_second_tries_become_findings(lab):
    lab.experiment(phases={"p": {"prompt": "Go."}}, defaults={"phases": ["p"]}).run()
    lab.change(arms={"treated": {"prompt_suffix": "Please."}}).cli("amend", "--reason", "tuned")
    assert {"no-instruction", "amended-after-data"} <= findings(lab.run()).keys()
    lab.cli("report", "--out", "result.json")
    assert (lab.root / "result.json").read_text().startswith("{")


def test_a_tool_that_cannot_run_is_caught_before_the_freeze(lab):
    lab.experiment().write({"tools/agent": "#!/bin/sh\n"})
    (lab.root / "tools/agent").chmod(0o644)
    assert "chmod +x" in lab.cli("run", code=2).stderr
