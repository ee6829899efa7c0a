"""Reads the reports of SWE-bench and Terminal-Bench, in which one file is one arm.

Both count a task that could not be graded as unresolved. Here it is missing, except under the metric `as_reported`.

A SWE-bench leaderboard's summary is refused, because it does not list the failures.
"""

from fairtrial.core.errors import BadInput
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_dicts
from fairtrial.importers.results import parse_number, quote_value
from fairtrial.importers.runs import AS_REPORTED, Run, ToolResults, elapsed_seconds, read_costs

_AS_ZERO = f"--metric {AS_REPORTED} counts it as 0"
# An instance can be in several lists, and the first here decides. Each has its score, or the reason for none.
_SWE_BENCH_LISTS = {
    "resolved_ids": (1.0, ""),
    "empty_patch_ids": (0.0, ""),
    "infra_failure_ids": (None, f"its environment failed; {_AS_ZERO}"),
    "error_ids": (None, f"its tests did not run, through the patch's fault or the machine's; {_AS_ZERO}"),
    "unresolved_ids": (0.0, ""),
}


def read_swe_bench_report(document: JsonObject, name: str) -> ToolResults | None:
    """Read the report of a SWE-bench run, or return None if the document is something else."""
    if isinstance(document.get("resolved"), list) and "no_generation" in document:
        raise BadInput(
            f"{name} is a SWE-bench leaderboard's summary, which does not list the instances that failed. Give the "
            "report that run_evaluation wrote, MODEL.RUN_ID.json."
        )
    if not {"resolved_ids", "unresolved_ids"} <= document.keys():
        return None
    runs: dict[str, Run] = {}
    for key, (score, fault) in _SWE_BENCH_LISTS.items():
        if not isinstance(instances := document.get(key, []), list):
            raise BadInput(f"{name}: {key} must be a list of instance IDs. Restore the file.")
        for instance in map(str, instances):
            where, values = f"{name}, {quote_value(instance)} in {key}", {"resolved": score, AS_REPORTED: score or 0.0}
            runs.setdefault(instance, Run(where, "", instance, values, {"instance_id": instance}, fault=fault))
    return ToolResults("a SWE-bench report", "resolved", list(runs.values()))


def read_swe_bench_instances(document: JsonObject, name: str) -> ToolResults | None:
    """Read SWE-bench's reports of single instances, under their IDs, or return None for another document."""
    if not document or not all("__" in key and "resolved" in as_dict(row) for key, row in document.items()):
        return None
    runs = []
    for instance, row in document.items():
        where = f"{name}, {quote_value(instance)}"
        fault = f"its environment failed; {_AS_ZERO}" if row.get("infra_failure") and not row["resolved"] else ""
        score = None if fault else parse_number(row["resolved"], where)
        values = {"resolved": score, AS_REPORTED: score or 0.0} | read_costs(where, cost_usd=row.get("cost"))
        runs.append(Run(where, "", instance, values, {"instance_id": instance, **row}, fault=fault))
    return ToolResults("a SWE-bench report", "resolved", runs)


def read_terminal_bench(document: JsonObject, name: str) -> ToolResults | None:
    """Read Terminal-Bench's results.json, or return None if the document is something else."""
    if not any({"task_id", "is_resolved"} <= row.keys() for row in as_dicts(document.get("results"))):
        return None
    runs = [_read_terminal_bench_run(row, f"{name}, results[{at}]") for at, row in enumerate(document["results"])]
    return ToolResults("a result of Terminal-Bench", "is_resolved", runs)


def _read_terminal_bench_run(row: JsonObject, where: str) -> Run:
    mode, score = str(row.get("failure_mode") or ""), parse_number(row.get("is_resolved"), where)
    values = {"is_resolved": score} | read_costs(
        where,
        seconds=elapsed_seconds(row.get("agent_started_at"), row.get("agent_ended_at")),
        output_tokens=row.get("total_output_tokens"),
    )
    is_fault = score is None or (mode == "agent_installation_failed" and not score)
    return Run(
        where,
        str(row.get("arm") or ""),
        str(row["task_id"]),
        (dict.fromkeys(values) if is_fault else values) | {AS_REPORTED: score or 0.0},
        row,
        flags=("timeout",) if mode == "agent_timeout" else (),
        fault=f"{mode or 'no result'}; {_AS_ZERO}" if is_fault else "",
        error=mode if mode.startswith("unknown") else "",
        repeat_id=str(row.get("id") or ""),
    )
