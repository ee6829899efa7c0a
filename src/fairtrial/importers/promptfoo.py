"""Reads promptfoo's results, as JSON or CSV. An arm is one prompt on one provider, and a task is one test.

Tests are told apart by their description, their variables and, in JSON, their assertions, so `--repeat` gives repeats
of one task. The time and the cost of an answer from promptfoo's cache are unknown.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fairtrial.core.errors import BadInput
from fairtrial.core.text import join_names
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_dicts
from fairtrial.importers import files, sheet
from fairtrial.importers.options import column_key, normalise_text
from fairtrial.importers.results import parse_number, quote_value
from fairtrial.importers.runs import AS_REPORTED, Run, ToolResults, hash_text, read_costs

_ERROR_REASON = 2  # the `failureReason` of an error, where 1 is a failed assertion
_NO_ASSERTIONS = "No assertions"
_NO_ASSERTIONS_FAULT = "the test has no assertions, so any answer passes"
_MAX_LABEL_LENGTH = 40
_NUMBERED_PROMPT = re.compile(r"prompt-[0-9]+")
_HEADING = re.compile(r"\[([^\]\n]+)\] (.*)", re.DOTALL)
_STATUS_IN_OUTPUT = re.compile(r"\[(PASS|FAIL|ERROR)\](?: \((-?[0-9.]+)[^)\n]*\))?\s*(.*)", re.DOTALL)
_API_ERROR = re.compile(r"(Fail Reason: )?API (call |response )?error")
_DETAIL_COLUMNS = re.compile(r"(status|score|named_scores|metric:.*|grader_reason|comment)")
_PASSED_BY_STATUS = {"PASS": 1.0, "FAIL": 0.0, "ERROR": None, "": None}


@dataclass(frozen=True)
class _Column:
    """One column of promptfoo's table: a prompt on a provider."""

    provider: str
    prompt: str
    index: object  # tells apart two that have the same labels, as with one model at two temperatures


def _name_arms(columns: Iterable[_Column]) -> dict[_Column, str]:
    """Return the shortest name that tells each column from the others. A prompt with no short label is numbered."""
    distinct = list(dict.fromkeys(columns))
    prompts = list(dict.fromkeys(column.prompt for column in distinct))
    has_one_provider = len({column.provider for column in distinct}) == 1
    names = []
    for column in distinct:
        parts = [] if has_one_provider and len(prompts) > 1 else [column.provider]
        if len(prompts) > 1:
            # A prompt that came from a file is labelled with the file's name and then its text.
            label = normalise_text(re.sub(r"(?s)^(\S+\.\w+): .*", r"\1", column.prompt))
            is_short = 0 < len(label) <= _MAX_LABEL_LENGTH and "{{" not in label
            parts.append(label if is_short else f"prompt-{prompts.index(column.prompt) + 1}")
        names.append(normalise_text(" ".join(parts)))
    totals, seen, found = Counter(name.casefold() for name in names), Counter[str](), {}
    for column, name in zip(distinct, names, strict=True):
        seen[name.casefold()] += 1
        found[column] = f"{name}#{seen[name.casefold()]}" if totals[name.casefold()] > 1 else name
    return found


def _name_task(description: object, variables: Mapping[str, Any]) -> str:
    """Name a test by its content. Its index would not do: each repeat of `--repeat` has an index of its own."""
    given = [f"{key}={value}" for key, value in sorted(variables.items()) if value != "" and not key.startswith("_")]
    return ": ".join(filter(None, [str(description or ""), ", ".join(given)])) or "test"


def _collect(runs: list[Run], arms: Mapping[_Column, str]) -> ToolResults:
    found = ToolResults("a result of promptfoo", "success", runs, other_scores=("score",), first_arm_is_control=True)
    numbered = {match[0]: column.prompt for column, arm in arms.items() if (match := _NUMBERED_PROMPT.search(arm))}
    if numbered:
        prompts = join_names([f"{name} is {quote_value(prompt)}" for name, prompt in numbered.items()], 10)
        found.findings.append(("several-agents", f"In the arms' names, {prompts}. A prompt's `label` would name it."))
    return found


def is_promptfoo_row(row: object) -> bool:
    """Return whether a JSON value is the result of one of promptfoo's tests."""
    keys = as_dict(row).keys()
    return {"success", "provider", "prompt"} <= keys and bool(keys & {"gradingResult", "latencyMs", "promptIdx"})


def read_promptfoo_json(document: JsonObject, name: str) -> ToolResults | None:
    """Read the JSON of `promptfoo eval --output`, or return None if the document is something else."""
    summary = as_dict(document.get("results")) or document
    rows: Any = summary.get("results")
    if not any(map(is_promptfoo_row, as_dicts(rows))):
        return None
    # Results are listed as they finished. Older versions give the columns' order only in their table.
    headings = as_dicts(as_dict(as_dict(summary.get("table")).get("head")).get("prompts"))
    positions = {(each.get("provider"), _get_label(each)): at for at, each in enumerate(headings)}

    def find_position(row: JsonObject) -> int:
        column = _identify_column(row)
        return int(row.get("promptIdx", positions.get((column.provider, column.prompt), len(positions))))

    ordered = sorted(enumerate(rows), key=lambda pair: find_position(pair[1]))
    arms = _name_arms(_identify_column(row) for _, row in ordered)
    runs = [_read_json_run(row, f"{name}, results[{at}]", arms[_identify_column(row)]) for at, row in ordered]
    assertions = defaultdict(set)
    for run in runs:
        assertions[run.task].add(run.task_version)
    for run in runs:
        if len(assertions[run.task]) > 1:  # two tests that differ only in their assertions
            run.task += f" {run.task_version}"
    return _collect(runs, arms)


def _identify_column(row: JsonObject) -> _Column:
    provider, prompt = row["provider"], row["prompt"]
    if isinstance(provider, dict):
        provider = provider.get("label") or provider["id"]
    return _Column(str(provider), _get_label(prompt), row.get("promptIdx"))


def _get_label(prompt: JsonObject) -> str:
    return str(prompt.get("label") or prompt.get("display") or "")


def _read_json_run(row: JsonObject, where: str, arm: str) -> Run:
    test, grading = as_dict(row.get("testCase")), as_dict(row.get("gradingResult"))
    response = as_dict(row.get("response") or row.get("providerResponse"))
    scores = {column_key(key): value for key, value in as_dict(row.get("namedScores")).items()}
    scores |= {"success": row["success"], "status": row["success"], "score": row.get("score")}
    values = {key: parse_number(value, where) for key, value in scores.items()}
    milliseconds = parse_number(row.get("latencyMs"), where)
    tokens = as_dict(response.get("tokenUsage")).get("completion")
    costs = read_costs(
        where, seconds=milliseconds and milliseconds / 1000, cost_usd=row.get("cost"), output_tokens=tokens
    )
    fault = _find_error(row, grading)
    if fault or response.get("cached"):  # the time of a cached answer is that of reading the cache
        costs = dict.fromkeys(costs)
    if not fault and grading.get("reason") == _NO_ASSERTIONS:
        fault = _NO_ASSERTIONS_FAULT
    return Run(
        where,
        arm,
        _name_task(test.get("description"), test.get("vars", row.get("vars")) or {}),
        costs | (dict.fromkeys(values) if fault else values) | {AS_REPORTED: values["success"]},
        row,
        fault=fault,
        repeat_id=str(row.get("id") or ""),
        task_version=hash_text(json.dumps(test["assert"], sort_keys=True)) if test.get("assert") else "",
    )


def _find_error(row: JsonObject, grading: JsonObject) -> str:
    """Return the error of a test's provider or grader, or "". The key `error` also holds why an assertion failed."""
    if row["success"]:
        return ""
    if row.get("failureReason") == _ERROR_REASON or (row.get("error") and not grading):
        return str(row.get("error") or "an error")
    for part in (grading, *as_dicts(grading.get("componentResults"))):
        if as_dict(part.get("metadata")).get("graderError") or _API_ERROR.match(str(part.get("reason"))):
            return f"its grader failed: {part.get('reason')}"
    return ""


def read_promptfoo_csv(text: str, name: str) -> ToolResults | None:
    """Read the CSV of `promptfoo eval --output`, or return None if the text is some other table."""
    with sheet.allowing_long_cells():
        for separator in sheet.SEPARATORS:
            first_rows = list(sheet.read_first_csv_rows(text, separator))
            for (number, header), (_, below) in pairwise(first_rows):
                if outputs := _find_output_columns(list(map(str, header)), list(map(str, below))):
                    rows = (row for row in sheet.read_csv_rows(text, separator, name) if row[0] > number)
                    return _read_csv_table(list(map(str, header)), outputs, rows, name)
                if sum(bool(str(cell).strip()) for cell in header) > 1:
                    break  # past any title, so what follows is data, which may look like a heading
    return None


def _find_output_columns(header: list[str], below: list[str]) -> dict[int, _Column]:
    """Return the columns of a header that hold answers, by position. There is none unless it is promptfoo's."""
    keys, found = [column_key(cell[:50]) for cell in header[: files.MAX_COLUMNS]], {}
    for at, cell in enumerate(header[: files.MAX_COLUMNS]):
        column = _parse_heading(cell.strip(), at)
        if keys[at + 1 : at + 3] == ["status", "score"]:
            if column or keys[at + 3 : at + 4] == ["named_scores"]:
                found[at] = column or _Column("", cell, at)
        elif column and at < len(below) and _STATUS_IN_OUTPUT.match(below[at]):
            # Older versions put the status in the answer's own cell, which may be empty in the first row.
            columns = {at: _parse_heading(cell.strip(), at) for at, cell in enumerate(header[: files.MAX_COLUMNS])}
            return {at: column for at, column in columns.items() if column}
    return found


def _parse_heading(cell: str, at: int) -> _Column | None:
    if match := _HEADING.fullmatch(cell):
        return _Column(match[1], match[2], at)
    if cell.startswith('{"raw":'):  # as the oldest versions write it
        with suppress(ValueError, RecursionError):
            prompt = json.loads(cell)
            return _Column(str(prompt.get("provider", "")), _get_label(prompt), at)
    return None


def _read_csv_table(
    header: list[str], outputs: dict[int, _Column], rows: Iterable[sheet.NumberedRow], name: str
) -> ToolResults:
    arms, keys = _name_arms(outputs.values()), list(map(column_key, header))
    details: dict[int, list[int]] = {}
    for start in outputs:
        end = start + 1
        while end < len(keys) and _DETAIL_COLUMNS.fullmatch(keys[end]):
            end += 1
        details[start] = list(range(start + 1, end))
    # A test's variables come before the answers, or in the oldest versions after them.
    inputs = range(min(outputs)) or [at for at in range(len(keys)) if at not in outputs and not details[min(outputs)]]
    runs = []
    for number, row in rows:
        cells = list(map(str, row))
        if cells == header or not "".join(cells).strip():
            continue
        if len(cells) <= max(outputs) or "".join(cells[len(header) :]).strip():
            raise BadInput(
                f"{name}, row {number}: the header has {len(header)} cells and this row has {len(cells)}. Remove the "
                "row, or export the file again."
            )
        cells += [""] * (len(header) - len(cells))
        test = {keys[at]: cells[at].strip() for at in inputs}
        task = _name_task(test.get("description"), {key: value for key, value in test.items() if key != "description"})
        for at, column in outputs.items():
            own = {keys[other]: cells[other].strip() for other in details[at]}
            where = f"{name}, row {number}, column {at + 1}"
            values, fault = _read_csv_scores(cells[at], own, where)
            labels = {"provider": column.provider, "prompt": column.prompt}
            runs.append(Run(where, arms[column], task, values, labels | test, fault=fault))
        files.check_row_limit(len(runs), name)
    return _collect(runs, arms)


def _read_csv_scores(output: str, details: Mapping[str, str], where: str) -> tuple[dict[str, float | None], str]:
    """Return the scores of one answer, and the reason if it has none."""
    status, score, reason = (
        details.get("status", "").upper(),
        details.get("score", ""),
        details.get("grader_reason", ""),
    )
    if "status" not in details and output.strip():
        if not (match := _STATUS_IN_OUTPUT.match(output.strip())):
            raise BadInput(f"{where} does not begin with [PASS], [FAIL] or [ERROR]. Export the file again.")
        status, score, output = match[1], match[2] or "", match[3]
        reason = reason or output.rpartition("Pass Reason: ")[2]
        if status == "FAIL" and _API_ERROR.match(output):  # from before there was a status for errors
            status = "ERROR"
    if status not in _PASSED_BY_STATUS:
        raise BadInput(f"{where}: the status {quote_value(status)} is not PASS, FAIL or ERROR. Correct it.")
    texts = {
        key.removeprefix("metric:").lstrip("_"): text for key, text in details.items() if key.startswith("metric:")
    }
    values = {key: _parse_score(text, where) for key, text in (texts | {"score": score}).items()}
    values |= dict.fromkeys(("success", "status"), _PASSED_BY_STATUS[status])
    fault = {"ERROR": "its status is ERROR", "": "it was not run"}.get(status, "")
    if status == "PASS" and reason == _NO_ASSERTIONS:
        fault = _NO_ASSERTIONS_FAULT
    elif status == "FAIL" and _API_ERROR.match(reason):
        fault = f"its grader failed: {reason}"
    reported = float(status == "PASS") if status else None
    return (dict.fromkeys(values) if fault else values) | {AS_REPORTED: reported}, fault


def _parse_score(text: str, where: str) -> float | None:
    # promptfoo groups no digits, so a comma is a spreadsheet's decimal mark.
    try:
        return parse_number(float(text.replace(",", ".")), where) if text else None
    except ValueError:
        raise BadInput(f"{where}: the score {quote_value(text)} is not a number. Correct it.") from None
