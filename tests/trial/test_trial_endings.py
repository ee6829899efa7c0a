"""What one trial is given, and how each way of ending is scored."""

import hashlib

import pytest

from support.lab import FAIL, SOLVE, Lab, scores, trials_of

SECRET = "sk-0123456789-very-secret"
PROMPT = "é $(touch spliced) `x` '\" {model} \\n\n" * 60_000


def report(numbers):
    return f"{FAIL}; echo '{numbers}' > $FAIRTRIAL_METRICS_FILE"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("trials") / "experiment").quick_task(env={"FROM_TASK": "yes"})
    lab.write({"tools/solve": f"#!/bin/sh\n{SOLVE}\n", "extra/GUIDE.md": "guide", "tasks/first/repo/old.cfg": "old"})
    phases = {
        "big": {"prompt": PROMPT, "command": "sha256sum; sha256sum < $FAIRTRIAL_PROMPT_FILE"},
        "plan": {"prompt": "Plan: {instruction}", "command": "cat > plan.md", "produces": ["plan.md"]},
        "apply": {"command": f"grep 'Plan: Write' plan.md && {SOLVE}"},
        "stale": {"command": "true", "produces": ["README.md"]},
        "break": {"command": "exit 3"},
        "stumble": {"command": "exit 3", "continue_on_failure": True},
        "solve": {"command": SOLVE},
    }
    arms = {
        "idle": "true",
        "big": {"phases": ["big"]},
        "planned": {"phases": ["plan", "apply"]},
        "stale": {"phases": ["stale", "solve"]},
        "broken": {"phases": ["break", "solve"]},
        "stumbles": {"phases": ["stumble", "solve"]},
        "crashes": f"{SOLVE}; kill -9 $$",
        "set-up": {"setup": "touch ready ~/ready", "command": f"ls ready ~/ready && {SOLVE}"},
        "only-set-up": {"setup": "touch ready", "command": "true"},
        "bad-set-up": {"setup": "exit 1", "command": SOLVE},
        "tools": "! touch $FAIRTRIAL_TOOLS/new && test $FROM_TASK = yes && solve",
        "files": {
            "files": "extra",
            "remove": ["*.cfg"],
            "command": f'test "$(git ls-files | xargs)$(git status -s)" = "GUIDE.md README.md" && {SOLVE}',
        },
        "secret": {
            "env": {"KEY": "${LAB_KEY}"},
            "command": f"echo $KEY | tee leak.txt $KEY.txt; echo $KEY >&2; test ${{#KEY}} = {len(SECRET)} && {SOLVE}",
        },
        "reports": report('{"steps": 7}'),
        "claims": report('{"primary": 1, "seconds": 9999, "steps": 2}'),
        "garbles": report("[1]"),
    }
    lab.experiment(arms, phases=phases, limits={"attempts": 1})
    lab.result = lab.run(code=3, env={"LAB_KEY": SECRET})
    return lab


@pytest.mark.parametrize(
    ("arm", "score", "flags"),
    [
        ("idle", 0, {"no-change"}),
        ("planned", 1, set()),
        ("stale", 0, {"missing-product", "no-change"}),
        ("broken", 0, {"exit", "no-change"}),
        ("stumbles", 1, {"exit"}),
        ("crashes", 1, {"exit"}),
        ("set-up", 1, set()),
        ("only-set-up", 0, {"no-change"}),
        ("tools", 1, set()),
        ("files", 1, set()),
        ("secret", 1, {"scrubbed"}),
        ("reports", 0, set()),
        ("claims", 0, {"reserved-metric"}),
        ("garbles", 0, {"bad-metrics"}),
    ],
)
def test_score_and_flags(lab, arm, score, flags):
    found = [(trial["metrics"]["primary"], set(trial["flags"])) for trial in trials_of(lab.result, arm)]
    assert found == [(score, flags)] * 2


def test_a_2_mb_prompt_arrives_whole(lab):
    assert len(PROMPT.encode()) > 2 * 1024 * 1024
    digest = hashlib.sha256(PROMPT.encode()).hexdigest()
    assert lab.evidence("first.1.big", "1-big.stdout.txt") == f"{digest}  -\n" * 2
    assert lab.evidence("first.1.big", "1-big.prompt.txt") == PROMPT


def test_a_failed_setup_is_a_fault_and_has_no_score(lab):
    assert [(t["status"], t["metrics"]) for t in trials_of(lab.result, "bad-set-up")] == [("faulted", {})] * 2
    assert not lab.result["complete"]


def test_reported_metrics_are_kept_unless_they_are_ours(lab):
    assert scores(lab.result, "reports", "steps") == [7, 7]
    assert scores(lab.result, "claims", "steps") == [2, 2]
    assert 9999 not in scores(lab.result, "claims", "seconds")
    assert scores(lab.result, "planned", "plan.changed") == [1, 1]


def test_the_value_of_an_operators_variable_is_never_recorded(lab):
    assert lab.evidence("first.1.secret", "1-main.stdout.txt") == "[secret:LAB_KEY]\n"
    files = [path for path in lab.record.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes() + bytes(path)]
