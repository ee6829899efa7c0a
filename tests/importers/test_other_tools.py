"""The result files of skill-creator, plugin eval, promptfoo, SWE-bench and Terminal-Bench, and rows inside JSON."""

import csv
import io
import json

import pytest
from pytest import approx

import fairtrial
from support.fuzzing import check_message, dump, fuzz, sometimes_damage, spoil
from support.lab import findings


@pytest.fixture
def analyze(tmp_path):
    """Analyse one document, or several that are given by the names of their files."""

    def run(document=None, /, *, files=None, **options):
        paths = []
        for name, content in (files or {"results": document}).items():
            paths.append(tmp_path / name)
            paths[-1].write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return fairtrial.analyze(paths, **options)

    return run


def said(result):
    return findings(result.to_dict())


def values(result, arm, metric=None):
    return [t.metrics.get(metric or result.decision.metric) for t in result.trials if t.arm == arm]


def benchmark_run(task, arm, passed, total=4, repeat=1, **more):
    result = {"pass_rate": round(passed / (total or 1), 2), "passed": passed, "total": total, "time_seconds": 20.0}
    return {"eval_id": task, "configuration": arm, "run_number": repeat, "result": result | {"tokens": 900} | more}


BENCHMARK = {
    "metadata": {"skill_name": "commits"},
    "runs": [
        benchmark_run(task, arm, passed, repeat=repeat)
        for task in (1, 2, 3)
        for arm, passes in {"with_skill": (4, 4, 4), "without_skill": (1, 2, 2)}.items()
        for repeat, passed in enumerate(passes)
    ],
}


def test_a_skills_benchmark_needs_no_options(lab):
    lab.write({"iteration-1/benchmark.json": json.dumps(BENCHMARK)})
    result = lab.json("analyze", lab.root / "iteration-1")
    (comparison,) = result["comparisons"]
    assert (comparison["arm"], comparison["verdict"], comparison["estimate"]) == (
        "with_skill",
        "better",
        approx(7 / 12),
    )
    assert "'without_skill', by its name" in findings(result)["chosen-control"]
    assert "pass_rate" in findings(result)["chosen-metric"]
    assert [other["metric"] for other in result["secondary"]] == ["seconds"]


def test_options_still_name_a_known_files_own_keys(analyze):
    options = {"metric": "result.pass_rate", "arm": "configuration", "task": "eval_id", "control": "with_skill"}
    result = analyze(BENCHMARK, **options)
    assert result.comparisons[0].estimate == approx(-7 / 12)
    assert not {"chosen-control", "chosen-metric"} & said(result).keys()
    assert "characters" in said(analyze(BENCHMARK, metric="tokens", cost=True))["doubtful-metric"]
    with pytest.raises(fairtrial.FairtrialError, match="Did you mean 'pass_rate'"):
        analyze(BENCHMARK, metric="passrate")


def test_a_benchmarks_placeholders_are_not_scores(analyze):
    verdicts = {"expectations": [{"passed": True}, {"passed": False}]}
    runs = [
        benchmark_run(1, "new_skill", 2, 3, time_seconds=0.0),
        benchmark_run(2, "new_skill", 0, 0),
        benchmark_run(3, "new_skill", 0, 0) | verdicts,
        benchmark_run(4, "new_skill", 3, pass_rate=0.0),
        benchmark_run(5, "new_skill", 3, pass_rate=75),
        benchmark_run(6, "new_skill", 3, pass_rate=0.9),
        *(benchmark_run(task, "old_skill", 0) for task in range(1, 7)),
    ]
    result = analyze({"runs": runs})
    assert result.decision.control == "old_skill"
    assert values(result, "new_skill") == [2 / 3, None, 0.5, 0.75, 0.75, 0.9]
    assert values(result, "old_skill") == [0] * 6
    assert values(result, "new_skill", "seconds")[0] is None
    assert "1 run, first at" in said(result)["doubtful-metric"]


ONE, HALF = {"eval_id": 0, "pass_rate": 1.0}, {"eval_id": 0, "pass_rate": 0.5}


@pytest.mark.parametrize(
    "document",
    [
        {"evals": [{"eval_id": 0, "with_skill": ONE, "without_skill": HALF, "delta": {"pass_rate": 0.5}}]},
        {"configurations": [{"name": "with_skill", "evals": [ONE]}, {"name": "without_skill", "evals": [HALF]}]},
        {"with_skill": {"evals": [ONE]}, "without_skill": {"evals": [HALF]}, "delta": {}},
        {"runs": [ONE | {"configuration": "with_skill"}, HALF | {"configuration": "without_skill"}]},
    ],
)
def test_a_benchmark_in_another_layout(analyze, document):
    assert [(c.arm, c.estimate) for c in analyze(document).comparisons] == [("with_skill", 0.5)]


@pytest.mark.parametrize(
    ("arms", "control"),
    [
        (["with_skill", "old_skill", "no-skill"], "no-skill"),
        (["tuned", "short", "Baseline"], "Baseline"),
        (["with_skill", "stock"], "stock"),
        (["second", "first"], "second"),
        (["a", "b", "c"], None),
        (["big_with_skill", "big_without_skill", "small_without_skill"], None),
    ],
)
def test_the_control_is_chosen_only_where_it_is_plain(analyze, arms, control):
    document = {"runs": [benchmark_run(1, arm, 1) for arm in arms]}
    if control:
        assert analyze(document).decision.control == control
    else:
        with pytest.raises(fairtrial.FairtrialError, match="--control, and one of"):
            analyze(document)


def plugin_run(score, **more):
    usual = {"score": score, "passed": score == 1, "turns": 2, "costUsd": 0.05, "durationSeconds": 9, "error": None}
    return usual | {"judgeCostUsd": 0.03} | more


def plugin_result(odd_run, **more):
    cases = [
        {
            "name": name,
            "arms": {"with": [plugin_run(1), plugin_run(1), last], "without": list(map(plugin_run, (0, 0, 0.5)))},
        }
        for name, last in {"amend": plugin_run(1), "revert": odd_run, "squash": plugin_run(1)}.items()
    ]
    return {"schemaVersion": 1, "cases": cases, **more}


@pytest.mark.parametrize(
    "broken",
    [
        {"error": "usage limit"},
        {"skippedPaidGraders": True},
        {"graders": [{"passed": False, "explanation": "grader threw: judge call failed: 429"}]},
    ],
)
def test_a_plugins_run_that_broke_is_missing(analyze, broken):
    document = plugin_result(plugin_run(0, **broken))
    result = analyze(document)
    assert (result.decision.control, result.comparisons[0].estimate) == ("without", approx(5 / 6))
    assert "cases[1].arms.with[2]" in said(result)["missing-values"]
    assert set(values(result, "without", "cost_usd")) == {0.02}
    assert values(analyze(document, metric="costUsd", cost=True), "with").count(None) == 1
    own = analyze(document, metric="as_reported")
    assert own.comparisons[0].estimate == approx(13 / 18) and "scored-errors" in said(own)


def test_a_run_that_a_mock_stopped_counts_and_an_early_end_is_said(analyze):
    result = analyze(plugin_result(plugin_run(0, aborted={"tool": "push"}), partial=True, partialReason="cost_ceiling"))
    assert result.comparisons[0].estimate == approx(13 / 18)
    assert "cost_ceiling" in said(result)["unfinished"]
    with pytest.raises(fairtrial.FairtrialError, match="schemaVersion '2'"):
        analyze(plugin_result(plugin_run(1), schemaVersion=2))


def test_files_of_one_arm_are_arms_and_files_of_several_are_joined(analyze):
    def one_arm(score):
        return {"cases": [{"name": "amend", "arms": {"with": [plugin_run(score)]}}]}

    result = analyze(files={"after.json": one_arm(1), "before.json": one_arm(0)})
    assert [(c.arm, c.estimate) for c in result.comparisons] == [("after", 1)]
    result = analyze(files={"1.json": BENCHMARK, "2.json": BENCHMARK | {"metadata": {"skill_name": "reviews"}}})
    assert len(result.trials) == 36 and {"joined-files", "task-changed"} <= said(result).keys()


# Each test's outcome for the first prompt and for the second. The first test was repeated.
PROMPTS = ["Answer {{topic}}", "Be exact about {{topic}}"]
OUTCOMES = [("a", "FAIL", "PASS"), ("a", "PASS", "PASS"), ("b", "FAIL", "PASS"), ("c", "ERROR", "PASS")]
OUTCOMES += [("d", "GRADER", "FAIL"), ("e", "FREE", "FREE")]
REASONS = {
    "PASS": "All assertions passed",
    "FAIL": "Expected 8443",
    "GRADER": "API error: 500",
    "FREE": "No assertions",
}
STATUS = {"GRADER": "FAIL", "FREE": "PASS"}


def promptfoo_rows(old=False):
    rows = []
    for test, (topic, *outcomes) in enumerate(OUTCOMES):
        for column in (1, 0):
            passed, reason = outcomes[column] in ("PASS", "FREE"), REASONS.get(outcomes[column])
            row = {"provider": {"id": "echo"}, "prompt": {"display" if old else "label": PROMPTS[column]}}
            row |= {"success": passed, "score": int(passed), "latencyMs": 2000, "vars": {"topic": topic}}
            row |= {"gradingResult": reason and {"reason": reason}, "error": None if passed else reason or "Timed out"}
            row |= {"response": {"cached": test == 0}} | ({} if old else {"promptIdx": column, "testIdx": test})
            rows.append(row)
    return rows


def promptfoo_csv(old=False, separator=","):
    details = [] if old else ["Status", "Score", "Named Scores", "Metric: Tone", "Grader Reason", "Comment"]
    table = [["topic", *(cell for prompt in PROMPTS for cell in (f"[echo] {prompt}", *details))]]
    for topic, *outcomes in OUTCOMES:
        table.append([topic])
        for outcome in outcomes:
            status, reason = STATUS.get(outcome, outcome), REASONS.get(outcome, "")
            score = f"{status == 'PASS':.2f}".replace(".", "," if separator == ";" else ".")
            if old:
                answer = "Fine.\n\nPass Reason: " if status == "PASS" else ""
                table[-1].append(f"[{status}] ({score})\n\n{answer}{reason}")
            else:
                table[-1] += ['Two, "quoted"\nlines', status, score, "", score, reason, ""]
    csv.writer(out := io.StringIO(), delimiter=separator).writerows(table)
    return out.getvalue()


OLD_TABLE = {"head": {"prompts": [{"provider": "echo", "display": prompt} for prompt in PROMPTS]}}
PROMPTFOO = {
    "json": {"results": {"version": 3, "results": promptfoo_rows()}},
    "old-json": {"version": 2, "results": promptfoo_rows(old=True), "table": OLD_TABLE},
    "json-lines": "\n".join(map(json.dumps, promptfoo_rows())),
    "csv": promptfoo_csv(),
    "semicolons": promptfoo_csv(separator=";"),
    "old-csv": promptfoo_csv(old=True),
}


@pytest.mark.parametrize("form", PROMPTFOO)
def test_promptfoo_reads_the_same_in_every_form(analyze, form):
    result = analyze(PROMPTFOO[form])
    assert (result.decision.control, result.decision.metric) == ("prompt-1", "success")
    assert [t.task for t in result.trials if t.arm == "prompt-1"] == [f"topic={topic}" for topic in "aabcde"]
    assert values(result, "prompt-1") == values(result, "prompt-1", "score") == [0, 1, 0, None, None, None]
    assert values(result, "prompt-2") == [1, 1, 1, 1, 0, None]
    assert "prompt-2 is 'Be exact" in said(result)["several-agents"]


def test_promptfoos_other_figures(analyze):
    assert values(analyze(PROMPTFOO["json"]), "prompt-2", "seconds") == [None, 2, 2, 2, 2, None]
    assert values(analyze(PROMPTFOO["csv"], metric="Tone"), "prompt-1") == [0, 1, 0, None, None, None]
    free = [row for row in promptfoo_rows() if row["vars"]["topic"] == "e"]
    with pytest.raises(fairtrial.FairtrialError, match=r"No trial has a valid success.*no assertions"):
        analyze({"results": free})
    assert values(analyze({"results": free}, metric="seconds"), "prompt-1") == [2]


def test_promptfoos_columns_and_tests_stay_apart_when_their_labels_are_alike(analyze):
    usual = promptfoo_rows()[0]
    tests = [{"vars": {"text": "x" * 200 + end}, "assert": [{"value": word}]} for end in "12" for word in "ab"]
    result = analyze({"results": [usual | {"promptIdx": at, "testCase": test} for at in range(3) for test in tests]})
    assert [arm.name for arm in result.arms] == ["echo#1", "echo#2", "echo#3"]
    assert len({trial.task for trial in result.trials}) == 4


def test_a_table_that_quotes_a_status_is_still_a_table(analyze):
    result = analyze("arm,log,status,score\na,[PASS] ok,x,0\nb,[FAIL] no,x,1\n", metric="score", control="a")
    assert result.comparisons[0].estimate == 1


SWE_BENCH = {
    "resolved_ids": ["a__1"],
    "unresolved_ids": ["a__2", "a__5"],
    "empty_patch_ids": ["a__3"],
    "error_ids": ["a__4"],
    "infra_failure_ids": ["a__5"],
    "incomplete_ids": ["a__6"],
}


def test_swe_bench_scores_an_empty_patch_and_not_an_error(analyze):
    instances = {f"a__{number}": {"resolved": True} for number in range(1, 6)}
    files = {"tuned.json": instances, "model.baseline.json": SWE_BENCH}
    assert values(analyze(files=files), "model.baseline") == [1, 0, 0, None, None]
    assert analyze(files=files).comparisons[0].estimate == approx(2 / 3)
    assert analyze(files=files, metric="as_reported").comparisons[0].estimate == approx(4 / 5)


def terminal_bench(resolved):
    return {"results": [{"task_id": f"t{number}", "is_resolved": number < resolved} for number in range(10)]}


def test_terminal_bench(analyze):
    files = {"skilled.json": terminal_bench(8), "plain.json": terminal_bench(2)}
    assert analyze(files=files).comparisons[0].estimate == approx(0.6)
    assert analyze(files=files, metric="is_resolved", task="task_id").comparisons[0].estimate == approx(0.6)
    rows = files["plain.json"]["results"]
    rows[0] |= {"total_output_tokens": 0}
    rows[1] |= {"total_output_tokens": 70}
    rows[2] |= {"failure_mode": "agent_timeout"}
    rows[3] |= {"failure_mode": "agent_installation_failed"}
    rows[4] |= {"failure_mode": "parse_error", "is_resolved": None}
    result = analyze(files=files)
    assert values(result, "plain")[:6] == [1, 1, 0, None, None, 0]
    assert values(result, "plain", "output_tokens")[:2] == [None, 70]


ROWS = [{"arm": "a", "task": "t", "ok": 0, "error": "429"}, {"arm": "b", "task": "t", "ok": 1, "error": None}]


def test_rows_are_found_under_a_key(analyze):
    document = {"ok": 0.5, "models": [{"name": "m"}], "data": {"trials": ROWS}}
    for content in (document, json.dumps(document)):
        result = analyze(content, metric="ok", control="a")
        assert result.comparisons[0].estimate == 1
        assert "under 'data.trials', row 1 (429)" in said(result)["scored-errors"]
    both = {"first": [row | {"ok": 0} for row in ROWS], "final": ROWS}
    assert analyze(both, metric="final.ok", control="a").comparisons[0].estimate == 1
    single = {f"{row['arm']}.json": row | {"steps": [{"ok": 0.5}]} for row in ROWS}
    assert analyze(files=single, metric="ok", control="a").comparisons[0].estimate == 1


@pytest.mark.parametrize(
    ("content", "metric", "words"),
    [
        ({"first": ROWS, "final": ROWS}, "ok", "under 'first' and 'final'.*--metric 'first.ok'"),
        ({"trials": ROWS}, "okay", "under 'trials', has no column 'okay'. Did you mean 'ok'"),
        ({"trials": ROWS}, None, "--metric.*numbers in 'ok'"),
        ({"trials": ROWS}, "ok", "--control"),
        ({"run_summary": {"pass_rate": {"mean": 1}}}, None, "'run_summary'.*Averages"),
        ({"resolved": ["a__1"], "no_generation": []}, None, "does not list the instances that failed"),
        ({"runs": [benchmark_run(1, "with_skill", 1), 7]}, None, "as fairtrial knows it"),
        ({}, "ok", "has no list"),
        ("42", "ok", "single JSON value"),
        ("null", None, "single JSON value"),
        ('{"a":' * 100_000 + "1" + "}" * 100_000, "ok", "nested too deeply"),
        ('{"a": ' + "9" * 5000 + "}", "ok", "too long a number"),
        ('{\n"ok": 1\n}\n{\n"ok": 0\n}', "ok", "first JSON value at line 4"),
    ],
    ids=range(13),
)
def test_valid_json_is_told_what_it_lacks(analyze, content, metric, words):
    with pytest.raises(fairtrial.FairtrialError, match=words) as caught:
        analyze(files={"results.json": content}, metric=metric)
    assert "Repair" not in str(caught.value)


def test_broken_json_is_told_its_line(analyze):
    with pytest.raises(fairtrial.FairtrialError, match=r"not valid JSON \(.* at line 3\). Repair"):
        analyze('{\n"runs": [\n{eval_id: 1}]}')


@fuzz(150, 5_000)
def test_a_spoilt_result_gives_a_sound_verdict_or_a_message(rng, tmp_path):
    whole = rng.choice(
        [BENCHMARK, plugin_result(plugin_run(0)), SWE_BENCH, terminal_bench(3), {"trials": ROWS}, *PROMPTFOO.values()]
    )
    data = whole.encode() if isinstance(whole, str) else dump(whole)
    spoilt = data if isinstance(whole, str) else dump(spoil(rng, json.loads(data)))
    (tmp_path / "a").write_bytes(data)
    (tmp_path / "b").write_bytes(sometimes_damage(rng, spoilt))
    try:
        result = fairtrial.analyze([tmp_path / "b", tmp_path / "a"], metric=rng.choice([None, None, "seconds", "ok"]))
    except fairtrial.FairtrialError as error:
        check_message(error)
    else:
        json.dumps(result.to_dict(), allow_nan=False, ensure_ascii=False).encode()
        assert all(value is None or 0 <= value < 1e100 for t in result.trials for value in t.metrics.values())
