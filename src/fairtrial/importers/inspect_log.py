"""An Inspect `.eval` log: one arm, whose samples are tasks and whose epochs are repeats."""

import hashlib
import json
from pathlib import Path
from typing import Any

from fairtrial.core.errors import BadInput
from fairtrial.core.text import shorten_to_line
from fairtrial.importers import files
from fairtrial.importers.observations import (
    ImportedResults,
    ImportedTrial,
    get_metric_value,
    parse_json_number,
    quote_value,
    require_metric,
    sum_json_numbers,
)

# As Inspect's own metrics read them.
_SCORE_BY_LETTER = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_SCORE_BY_WORD = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def import_inspect_log(path: Path, arm: str, metric: str, reading: ImportedResults) -> None:
    members = files.read_zip_members(path, ("header.json", "summaries.json"))
    if len(members) < 2:
        raise BadInput(f"{path} is not a finished Inspect log. Let it end, or finish it with `inspect eval-retry`.")
    header, samples = (files.parse_json(members[n], f"{path}: {n}") for n in ("header.json", "summaries.json"))
    known: set[str] = set()
    with files.report_unexpected_shape("an Inspect log", str(path)):
        files.check_row_limit(len(samples), str(path))
        # A sample that was run again is listed again, and the later entry stands.
        latest = {(str(sample["id"]), sample["epoch"]): sample for sample in samples}
        found = [_read_sample(sample, str(path), arm, metric, known) for sample in latest.values()]
        status = header["status"]
    if not found:
        raise BadInput(f"{path} holds no samples. Run the evaluation again, with samples logged.")
    require_metric(metric, known, str(path))
    if status != "success":
        reading.add_finding(
            "unfinished", f"{path} ended as {quote_value(status)}, so it may lack samples. Run `inspect eval-retry`."
        )
    reading.trials += found


def _read_sample(sample: Any, name: str, arm: str, metric: str, known: set[str]) -> ImportedTrial:
    where = f"{name}, sample {quote_value(sample['id'])}, epoch {quote_value(sample['epoch'])}"
    scores: dict[str, object] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score["value"]
        scores |= (
            {f"{scorer}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
        )
    usage = list((sample.get("model_usage") or {}).values())
    costs = {
        "seconds": parse_json_number(sample.get("total_time"), where),
        "cost_usd": sum_json_numbers((model.get("total_cost") for model in usage), where),
        "output_tokens": sum_json_numbers((model.get("output_tokens") for model in usage), where),
    }
    known.update(scores, costs)
    error = shorten_to_line(str(sample.get("error") or ""), 60)
    # Inspect's own metrics count any score that an errored sample has, as it does with `score_on_error`.
    value = (
        None
        if error and not scores
        else parse_json_number(_score_to_number(get_metric_value(metric, costs | scores)), where)
    )
    # Arms often reword the input, but a different target means a different task.
    target = sample.get("target")
    return ImportedTrial(
        where,
        (arm,),
        shorten_to_line(str(sample["id"]), 1000),
        costs | {metric: value},
        flags=("timeout",) if sample.get("limit") in ("time", "working") else (),
        fault=error if value is None else "",
        error="" if value is None else error,
        task_version=hashlib.sha256(json.dumps(target).encode()).hexdigest() if target else "",
    )


def _score_to_number(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return float(value)
    except ValueError:
        return _SCORE_BY_LETTER.get(value, _SCORE_BY_WORD.get(value.lower(), value))
