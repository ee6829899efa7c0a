"""Reads the results of a skill's or a plugin's evals: skill-creator's benchmark, and `claude plugin eval`'s result."""

from collections.abc import Iterator
from typing import Any

from fairtrial.core.errors import BadInput
from fairtrial.core.text import format_count
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_dicts, as_list
from fairtrial.importers.results import parse_number, quote_value
from fairtrial.importers.runs import AS_REPORTED, Run, ToolResults, hash_text, read_costs

_COUNT_KEYS = (("passed", "total"), ("assertions_passed", "assertions_total"), ("pass_count", "total"))
_ROUNDING = 0.00501
_TOKENS_CAUTION = (
    "skill-creator writes the number of characters in the output as `tokens` when it has no count of tokens, and 0 "
    "when it has neither. The file does not say which each run has, so check them before you trust the comparison."
)


def read_skill_benchmark(document: JsonObject, name: str) -> ToolResults | None:
    """Read skill-creator's benchmark.json, or return None if the document is something else.

    Its runs may also be laid out as `evals[].with_skill`, `with_skill.evals[]` or `configurations[].evals[]`.
    """
    entries = list(_find_benchmark_entries(document))
    if not any("pass_rate" in _get_result(row) for _, _, row in entries):
        return None
    # The script writes 0 for each figure that the grader left out. Only beside real rates is a 0 of 0 a real rate.
    results = [_get_result(row) for _, _, row in entries]
    has_only_rates = not any(result.get("total") for result in results) and any(r.get("pass_rate") for r in results)
    skill = as_dict(document.get("metadata")).get("skill_name") or document.get("skill_name") or ""
    runs = [
        _read_benchmark_run(row, f"{name}, {place}", arm, str(skill), has_only_rates) for place, arm, row in entries
    ]
    found = ToolResults("skill-creator's benchmark", "pass_rate", runs, cautions={"tokens": _TOKENS_CAUTION})
    if unlike := [run for run in runs if run.counts is None and not run.fault and _count_passes(run.row, run.where)]:
        message = (
            f"In {format_count(len(unlike), 'run')}, first at {unlike[0].where}, pass_rate is not the share of "
            "assertions that passed. It was read as it stands: correct it if the counts are right."
        )
        found.findings.append(("doubtful-metric", message))
    return found


def _find_benchmark_entries(document: JsonObject) -> Iterator[tuple[str, str, JsonObject]]:
    """Yield the place, the arm and the row of each run, in the script's layout or one that agents write instead."""
    runs = as_list(document.get("runs"))
    if any("configuration" in row and ("eval_id" in row or "eval_name" in row) for row in as_dicts(runs)):
        for at, row in enumerate(runs):
            yield f"runs[{at}]", str(row["configuration"]), row
        return
    for at, case in enumerate(as_dicts(document.get("evals"))):
        if "with_skill" in case:
            for arm, result in case.items():
                if "pass_rate" in as_dict(result) and arm != "delta":
                    yield f"evals[{at}].{arm}", arm, case | {"result": result}
    arms = {str(group["name"]): group for group in as_dicts(document.get("configurations")) if "name" in group}
    if "with_skill" in arms or any(key.endswith("with_skill") for key in document):
        for arm, group in (arms or document).items():
            for at, row in enumerate(as_dicts(as_dict(group).get("evals"))):
                yield f"{arm}.evals[{at}]", arm, row


def _get_result(row: Any) -> JsonObject:
    return as_dict(row.get("result") or row)


def _count_passes(row: Any, where: str) -> tuple[float, float] | None:
    """Return how many of a run's assertions passed and how many it has, or None if it does not say."""
    result = _get_result(row)
    for passed_key, total_key in _COUNT_KEYS:
        passed, total = parse_number(result.get(passed_key), where), parse_number(result.get(total_key), where)
        if passed is not None and total:
            if not 0 <= passed <= total:
                raise BadInput(f"{where}: {passed_key} must be from 0 to {total_key}. Correct it.")
            return passed, total
    verdicts = [expectation.get("passed") for expectation in as_dicts(row.get("expectations"))]
    if verdicts and all(isinstance(verdict, bool) for verdict in verdicts):
        return float(verdicts.count(True)), float(len(verdicts))
    return None


def _read_benchmark_run(row: JsonObject, where: str, arm: str, skill: str, has_only_rates: bool) -> Run:
    result, counts = _get_result(row), _count_passes(row, where)
    rate = reported = parse_number(result.get("pass_rate"), where)
    if counts:
        share = counts[0] / counts[1]
        # The counts are exact, where the rate may be rounded, a percentage, or the script's placeholder.
        if not rate or abs(rate - share) <= _ROUNDING or abs(rate / 100 - share) <= _ROUNDING:
            rate = share
        else:
            counts = None
    elif rate == 0 and result.get("total") == 0 and not has_only_rates:
        rate = None
    task = next((row[key] for key in ("eval_id", "id", "eval_name", "name") if row.get(key) is not None), None)
    if task is None:
        raise BadInput(f"{where} has no eval_id, so it cannot be paired with another run. Add it.")
    milliseconds = read_costs(where, duration=result.get("duration_ms"))["duration"]
    costs = read_costs(where, seconds=result.get("time_seconds") or (milliseconds and milliseconds / 1000))
    tokens = read_costs(where, tokens=result.get("tokens", result.get("total_tokens")))
    return Run(
        where,
        arm,
        f"eval-{task}" if str(task).isdigit() else str(task),
        {"pass_rate": rate, AS_REPORTED: reported, **costs, **tokens},
        {**row, **result},
        counts=counts,
        fault="no assertion was graded" if rate is None else "",
        repeat_id=str(row.get("run_number", "")),
        task_version=skill,
    )


def read_plugin_eval(document: JsonObject, name: str) -> ToolResults | None:
    """Read the aggregate-result.json of `claude plugin eval`, or return None if the document is something else."""
    cases = document.get("cases")
    if not any("with" in as_dict(case.get("arms")) for case in as_dicts(cases)):
        return None
    if (version := document.get("schemaVersion", 1)) not in (1, "1"):
        raise BadInput(
            f"{name} has schemaVersion {quote_value(version)}, and fairtrial knows only 1. Upgrade fairtrial, or "
            "export the runs as CSV."
        )
    runs = [
        _read_plugin_run(row, f"{name}, cases[{at}].arms.{arm}[{repeat}]", arm, case)
        for at, case in enumerate(as_list(cases))
        for arm, rows in case["arms"].items()
        for repeat, row in enumerate(rows or ())
    ]
    found = ToolResults("a result of `claude plugin eval`", "score", runs, other_scores=("passed",))
    if document.get("partial"):
        reason = quote_value(document.get("partialReason") or "partial")
        found.findings.append(("unfinished", f"{name} ended early ({reason}), so it lacks runs. Run the evals again."))
    return found


def _read_plugin_run(row: JsonObject, where: str, arm: str, case: JsonObject) -> Run:
    values = {key: parse_number(row.get(key), where) for key in ("score", "passed")}
    cost = parse_number(row.get("costUsd"), where)
    if cost is not None:  # it includes the judge's, which is no cost of the plugin
        cost = round(cost - (parse_number(row.get("judgeCostUsd"), where) or 0), 9)
    values |= read_costs(where, seconds=row.get("durationSeconds"), cost_usd=cost, turns=row.get("turns"))
    fault, prompt = _find_plugin_fault(row), case.get("promptMarkdown")
    return Run(
        where,
        arm,
        str(case["name"]),
        (dict.fromkeys(values) if fault else values) | {AS_REPORTED: values["score"]},
        {"name": case["name"], **row},
        fault=fault,
        repeat_id=str(row.get("tracePath") or ""),
        task_version=hash_text(str(prompt)) if prompt else "",
    )


def _find_plugin_fault(row: JsonObject) -> str:
    """Return why a run's score cannot be used, or ""."""
    if row.get("error"):
        return str(row["error"])
    if row.get("skippedPaidGraders"):
        return "the cost ceiling skipped its graders"
    # A judge that could not be reached fails its grader, and leaves the run with no error.
    for grader in as_dicts(row.get("graders")):
        explanation = str(grader.get("explanation"))
        if grader.get("scored", True) and explanation.startswith("grader threw: judge call failed"):
            return explanation
    return ""
