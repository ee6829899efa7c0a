"""Imports the results of two other harnesses: Harbor job folders and Inspect `.eval` logs.

A job or a log is one arm, named after it. A job with several agents, models, skills or instructions is several arms.
Inspect's grades `C`, `P`, `I` and `N` score 1, 0.5, 0 and 0.
"""

import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.metrics import COST_METRICS
from fairtrial.core.text import join_names, shorten_to_line
from fairtrial.core.untrusted_json import as_dict
from fairtrial.importers import files
from fairtrial.importers.options import column_key, normalise_text
from fairtrial.importers.results import ImportedResults, ImportedTrial, parse_number, quote_value
from fairtrial.importers.runs import elapsed_seconds

_FLAG_BY_AGENT_ERROR = {
    "AgentTimeoutError": "timeout",
    "NonZeroAgentExitCodeError": "exit",
    "AgentSafetyRefusalError": "exit",
    "ContextWindowExceededError": "exit",
    "ContextLengthExceededError": "exit",
    "OutputTokenExceededError": "exit",
    "OutputLengthExceededError": "exit",
}
_AGENT_CONFIG_KEYS = ("name", "import_path", "model_name", "skills", "mcp_servers", "kwargs")
_DEFAULT_JOB_NAME = re.compile(r"\d{4}-\d\d-\d\d__\d\d-\d\d-\d\d")
# As Inspect's own metrics read them.
_SCORE_BY_LETTER = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_SCORE_BY_WORD = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def is_harbor_job(folder: Path) -> bool:
    """Return whether a folder holds the results of Harbor trials."""
    results = (files.parse_json(files.read_limited(path), str(path)) for path in folder.glob("*/result.json"))
    return any(isinstance(result, dict) and "task_name" in result for result in results)


def name_arms_of_split_jobs(jobs: Sequence[Path]) -> list[str] | None:
    """Return the arm of each Harbor job if they are laid out as TASK/ARM or ARM/TASK, and otherwise None.

    Folders are one arm only if they share a name and no task, so two set-ups of one task are never pooled.
    """
    if len(jobs) < 3:
        return None
    whole = [Path(os.path.abspath(job)) for job in jobs]
    # Jobs that Harbor named after their time are runs of the folder that holds them.
    folders = [job.parent if _DEFAULT_JOB_NAME.fullmatch(job.name) else job for job in whole]
    tasks: dict[Path, set[str]] = defaultdict(set)
    for job, folder in zip(jobs, folders, strict=True):
        tasks[folder] |= _list_job_tasks(job)
    if set.intersection(*tasks.values()):
        return None  # the jobs can be compared as they are
    for names in ({folder: folder.name for folder in tasks}, {folder: folder.parent.name for folder in tasks}):
        cells = [(names[folder].casefold(), task) for folder in tasks for task in tasks[folder]]
        arms = {arm for arm, _ in cells}
        if 1 < len(arms) < len(tasks) and len(set(cells)) == len(cells):
            return [normalise_text(names[folder]) for folder in folders]
    return None


def _list_job_tasks(job: Path) -> set[str]:
    results = (files.parse_json(files.read_limited(path), str(path)) for path in job.glob("*/result.json"))
    return {str(as_dict(result).get("task_name")) for result in results}


def import_harbor_job(folder: Path, name: str, alone: bool, metric: str, results: ImportedResults) -> None:
    """Add a Harbor job's trials to `results`, with one arm for each agent. `alone` means that it is the only source."""
    # The job's own means count an absent reward as 0, so only its trials are read.
    agents: dict[tuple[str, str, str], list[ImportedTrial]] = {}
    known: set[str] = set()
    paths = sorted(folder.glob("*/result.json"))
    files.check_row_limit(len(paths), str(folder))
    for path in paths:
        with files.refusing_wrong_shape("a Harbor trial", str(path)):
            result = files.parse_json(files.read_limited(path), str(path))
            agents.setdefault(_identify_agent(result), []).append(_read_harbor_trial(result, str(path), metric, known))
    _require_metric(metric, known, str(folder))
    for agent_name, ((program, model, _), trials) in zip(_name_agents(list(agents)), agents.items(), strict=True):
        if len(agents) == 1:
            arm = name
        else:
            arm = agent_name if alone else f"{name}/{agent_name}"
            results.add_finding("several-agents", f"The arm {arm} is the agent set up as in {trials[0].where}.")
        for trial in trials:
            trial.levels, trial.agent = (arm,), f"{program} {model}".strip()
        results.trials += trials
    if (unfinished := _count_planned_trials(folder) - len(paths)) > 0:
        message = f"{folder} has no result for {unfinished} of its trials. Finish the job, and analyse it again."
        results.add_finding("unfinished", message)


def _count_planned_trials(folder: Path) -> int:
    started, path = sum(1 for _ in folder.glob("*/config.json")), folder / "result.json"
    if not path.is_file():
        return started
    with files.refusing_wrong_shape("a Harbor job", str(path)):
        planned = files.parse_json(files.read_limited(path), str(path)).get("n_total_trials")
        return max(started, int(parse_number(planned, str(path)) or 0))


def _identify_agent(result: Any) -> tuple[str, str, str]:
    """Return the name and model of a trial's agent, and its whole set-up as JSON."""
    config = result.get("config") or {}
    agent, about = config.get("agent") or {}, result.get("agent_info") or {}
    model = agent.get("model_name") or (about.get("model_info") or {}).get("name") or ""
    instructions = config.get("extra_instructions"), config.get("extra_instruction_paths")
    set_up = [*map(agent.get, _AGENT_CONFIG_KEYS), *instructions]
    return str(about.get("name") or agent.get("name") or "agent"), str(model), json.dumps(set_up, sort_keys=True)


def _name_agents(agents: list[tuple[str, str, str]]) -> list[str]:
    """Return the shortest names that tell the agents apart."""
    kinds = Counter(name for name, _, _ in agents)
    names = [f"{name}__{model}" if kinds[name] > 1 and model else name for name, model, _ in agents]
    alike = {name: sorted(agent for agent, other in zip(agents, names, strict=True) if other == name) for name in names}
    return [
        f"{name}#{alike[name].index(agent) + 1}" if len(alike[name]) > 1 else name
        for agent, name in zip(agents, names, strict=True)
    ]


def _read_harbor_trial(result: Any, where: str, metric: str, known: set[str]) -> ImportedTrial:
    steps = result.get("step_results") or [result]
    errors = [error for part in (result, *steps) if (error := part.get("exception_info"))]
    kinds = list(dict.fromkeys(shorten_to_line(error["exception_type"], 60) for error in errors))
    valid = result.get("reward_valid")
    if valid is None:  # older versions do not say
        valid = all(
            (error.get("policy") or {}).get("has_valid_reward", error["exception_type"] in _FLAG_BY_AGENT_ERROR)
            for error in errors
        )
    if not isinstance(valid, bool):
        raise BadInput(f"{where}: reward_valid must be true or false. Restore the file.")
    rewards = (result.get("verifier_result") or {}).get("rewards") or {}
    costs = _sum_step_costs(steps, where)
    known.update(rewards, costs)
    value = parse_number(_get_metric(metric, costs | rewards), where) if valid else None
    reason = f"it reports {join_names(list(rewards), 3) or 'no reward'}" if valid else "its reward is not valid"
    return ImportedTrial(
        where,
        (),
        shorten_to_line(result["task_name"], 1000),
        costs | {metric: value},
        flags=tuple(dict.fromkeys(_FLAG_BY_AGENT_ERROR[kind] for kind in kinds if kind in _FLAG_BY_AGENT_ERROR)),
        fault="" if value is not None else ", ".join(kinds) or reason,
        error="" if value is None else ", ".join(kind for kind in kinds if kind not in _FLAG_BY_AGENT_ERROR),
        repeat_id=str(result.get("id") or ""),
        task_version=str(result.get("task_checksum") or ""),
    )


def _sum_step_costs(steps: list[Any], where: str) -> dict[str, float | None]:
    used = [step.get("agent_result") or {} for step in steps]
    spans = [step.get("agent_execution") or {} for step in steps]
    return {
        "seconds": _sum_numbers((elapsed_seconds(s.get("started_at"), s.get("finished_at")) for s in spans), where),
        "cost_usd": _sum_numbers((part.get("cost_usd") for part in used), where),
        "output_tokens": _sum_numbers((part.get("n_output_tokens") for part in used), where),
    }


def import_inspect_log(path: Path, arm: str, metric: str, results: ImportedResults) -> None:
    """Add an Inspect log to `results` as one arm, whose samples are tasks and whose epochs are repeats."""
    members = files.read_zip_members(path, ("header.json", "summaries.json"))
    if len(members) < 2:
        raise BadInput(f"{path} is not a finished Inspect log. Let it end, or finish it with `inspect eval-retry`.")
    header, samples = (files.parse_json(members[n], f"{path}: {n}") for n in ("header.json", "summaries.json"))
    known: set[str] = set()
    with files.refusing_wrong_shape("an Inspect log", str(path)):
        files.check_row_limit(len(samples), str(path))
        # A sample that was run again is listed again, and the later entry stands.
        latest = {(str(sample["id"]), sample["epoch"]): sample for sample in samples}
        found = [_read_inspect_sample(sample, str(path), arm, metric, known) for sample in latest.values()]
        status = header["status"]
    if not found:
        raise BadInput(f"{path} holds no samples. Run the evaluation again, with samples logged.")
    _require_metric(metric, known, str(path))
    if status != "success":
        message = f"{path} ended as {quote_value(status)}, so it may lack samples. Run `inspect eval-retry`."
        results.add_finding("unfinished", message)
    results.trials += found


def _read_inspect_sample(sample: Any, name: str, arm: str, metric: str, known: set[str]) -> ImportedTrial:
    where = f"{name}, sample {quote_value(sample['id'])}, epoch {quote_value(sample['epoch'])}"
    scores: dict[str, object] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score["value"]
        if isinstance(value, dict):
            scores |= {f"{scorer}.{key}": part for key, part in value.items()}
        else:
            scores[scorer] = value
    usage = list((sample.get("model_usage") or {}).values())
    costs = {
        "seconds": parse_number(sample.get("total_time"), where),
        "cost_usd": _sum_numbers((model.get("total_cost") for model in usage), where),
        "output_tokens": _sum_numbers((model.get("output_tokens") for model in usage), where),
    }
    known.update(scores, costs)
    error = shorten_to_line(str(sample.get("error") or ""), 60)
    # Inspect's own metrics count any score that an errored sample has, as it does with `score_on_error`.
    given = None if error and not scores else _get_metric(metric, costs | scores)
    value = parse_number(_score_to_number(given), where)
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


def _sum_numbers(values: Iterable[object], where: str) -> float | None:
    """Return the sum of JSON numbers, or None if any is unknown."""
    numbers = [parse_number(value, where) for value in values]
    parts = [number for number in numbers if number is not None]
    if not numbers or len(parts) < len(numbers):
        return None
    return min(parts) if min(parts) < 0 else sum(parts)  # the sum would hide a negative part from the checks


def _get_metric(metric: str, values: Mapping[str, object]) -> object:
    if metric in values:
        return values[metric]
    return next((value for name, value in values.items() if column_key(name) == column_key(metric)), None)


def _require_metric(metric: str, known: set[str], where: str) -> None:
    # With no score at all, every trial was a fault, and that is the thing to say.
    if known - set(COST_METRICS) and column_key(metric) not in map(column_key, known):
        raise BadInput(f"{where} has no metric {quote_value(metric)}. {suggest_spelling(metric, sorted(known)[:100])}")
