"""End states that a command reports, as each form of the report counts them."""

import json
import re
import shlex

from support.lab import SOLVE


def reporting(metrics):
    return f'{SOLVE}; echo {shlex.quote(json.dumps(metrics))} > "$FAIRTRIAL_METRICS_FILE"'


def test_end_states_are_counted_by_step_and_arm(lab):
    done = {"ended.build.done": 1, "ended.build.stalled": 0, "ended.my.review.<b>clean": 1, "ended.nothing": 1}
    stalled = {"ended.build.done": 0, "ended.build.stalled": 1}
    lab.quick_task().quick_task("second").write({"tasks/second/repo/hard": ""})
    mixed = f"if test -e hard; then {reporting(stalled)}; else {reporting(done)}; fi"
    lab.experiment({"silent": SOLVE, "mixed": mixed}, design={"repeats": 1})
    table = lab.full("run").partition("End states\n")[2].partition("\n\n")[0]
    assert [re.split(r"\s\s+", line) for line in table.splitlines()[2:]] == [
        ["build", "silent", "not reported 2"],
        ["build", "mixed", "done 1, stalled 1"],
        ["my.review", "silent", "not reported 2"],
        ["my.review", "mixed", "<b>clean 1, not reported 1"],
    ]
    page = (lab.record / "report.html").read_text()
    assert "done 1, stalled 1" in page and "<b>clean" not in page
