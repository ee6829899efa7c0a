"""What the commands print of a result, and that the commands which it offers can be pasted."""

import os
import pty
import re
import shlex
import subprocess

import pytest

from support.lab import FAIL, FAIRTRIAL, SOLVE, Lab

FOLDER = "-my  experiment's"


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """A folder beside an experiment that was paused, resumed and found nothing, with what the two runs printed."""
    here = Lab(tmp_path_factory.mktemp("output") / "here").write({"follow-up/taken": ""})
    Lab(here.root / FOLDER).experiment({"plain": FAIL, "treated": SOLVE}, design={"repeats": 2})
    paused = here.cli("run", f"./{FOLDER}", "--record", "kept", "--trials", 2, "--jobs", 1, "--full", code=3).stdout
    return here, paused, paste(here, paused).stdout


def paste(lab, text):
    (command,) = re.findall(r"^    fairtrial (?!report).*", text, re.MULTILINE)
    return lab.cli(*shlex.split(command)[1:])


def test_a_paused_run_shows_no_score_and_its_command_resumes_it(outside):
    _, paused, finished = outside
    assert "2 of 4 trials graded" in paused and "%" not in paused and "--record kept --jobs 1\n" in paused
    assert "Mean primary: treated 100.0%, plain 0.0%." in finished
    assert len(finished.splitlines()) <= 24 and max(map(len, finished.splitlines())) <= 80 and "\x1b" not in finished


def test_the_follow_up_and_the_page_are_found_from_outside_the_folder(outside):
    here, _, finished = outside
    assert (here.root / finished.split()[-1]).name == "report.html" and (here.root / finished.split()[-1]).is_file()
    paste(here, finished)
    assert (here.root / "follow-up-2/experiment.toml").is_file()


@pytest.mark.parametrize(("env", "is_bold"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_its_own_width_and_bold_labels(outside, env, is_bold):
    reader, writer = pty.openpty()
    env = os.environ | {"COLUMNS": "60", "TERM": "xterm", "NO_COLOR": ""} | env
    command = [*FAIRTRIAL, "report", "kept"]
    subprocess.run(command, cwd=outside[0].root, stdout=writer, env=env, check=True, timeout=120)
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader), os.close(writer)
    assert ("\x1b[1mVerdict:\x1b[0m" in shown, "\x1b" in shown) == (is_bold, is_bold)
    assert max(map(len, re.sub(r"\x1b\[\dm", "", shown).splitlines())) <= 60


def test_analyze_answers_a_factorial_on_one_screen(lab):
    rows = [f"{a},{b},t{n},{int(a == 'big' and n > 1)},0.5" for a in ("big", "small") for b in "xy" for n in range(30)]
    lab.write({"r.csv": "model,method,task,score,cost_usd\n" + "\n".join(rows)})
    said = lab.cli("analyze", "r.csv", "--metric", "score", "--factor", "model", "--factor", "method").stdout
    assert "Factor model: its levels differ (big 93.3% and small 0.0%)." in said
    assert "Factor method: its levels were not shown to differ" in said and "it is unregistered" in said
    assert len(said.splitlines()) <= 24 and max(map(len, said.splitlines())) <= 80


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plain", "treated", "shown"), [(FAIL, SOLVE, "Wrote record.zip"), (SOLVE, FAIL, "first.1.treated")]
)
def test_the_command_after_a_verdict_works_from_outside_the_folder(lab, plain, treated, shown):
    Lab(lab.root / FOLDER).experiment({"plain": plain, "treated": treated}, design={"repeats": 5}, simulated=False)
    assert shown in paste(lab, lab.cli("run", f"./{FOLDER}", "--record", "kept").stdout).stdout
