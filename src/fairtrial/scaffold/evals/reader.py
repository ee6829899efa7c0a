"""Reads eval files and case folders into one set of tasks."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairtrial.config.checks import TRANSCRIPT_KINDS
from fairtrial.config.schema import LimitKeys
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import format_duration
from fairtrial.scaffold.evals import discovery
from fairtrial.scaffold.evals.case_folders import SCAFFOLD_FOLDER, SCAFFOLD_SETUP, CaseFolderReader
from fairtrial.scaffold.evals.cases import Case, Notes
from fairtrial.scaffold.evals.eval_files import EvalFileReader
from fairtrial.scaffold.evals.inputs import find_evals_root
from fairtrial.scaffold.evals.task_files import build_tasks
from fairtrial.scaffold.evals.values import EvalContext, EvalSet

MAX_CASES = 5000
_MAX_REPEATS, _MAX_SECONDS = 50, 3600  # as plugin evals have them


def read_evals(paths: Sequence[Path], context: EvalContext) -> EvalSet:
    """Convert the evals at `paths`. Raise BadInput for a path that is missing, or if no file can be read."""
    notes = Notes()
    cases = list(_keep_usable(_read_cases(paths, context, notes), context, notes))
    graded = [case for case in cases if not case.is_trigger]
    triggers = [case for case in cases if case.is_trigger]
    main = graded or triggers
    kinds = {check.kind for case in main for check in case.checks}
    has_scaffold = any(f"{SCAFFOLD_FOLDER}/run.sh" in case.files for case in cases)
    timeout = _choose_timeout(main, notes)
    return EvalSet(
        tasks=build_tasks(main),
        notes=notes.to_lines(),
        needs_judge="judge" in kinds,
        only_triggers=bool(triggers) and not graded,
        trigger_tasks=build_tasks(triggers) if graded else {},
        needs_transcript=not kinds.isdisjoint(TRANSCRIPT_KINDS),
        repeats=max((min(case.repeats, _MAX_REPEATS) for case in main if case.repeats), default=None),
        timeout=timeout,
        setup=SCAFFOLD_SETUP if has_scaffold else None,
    )


def _read_cases(paths: Sequence[Path], context: EvalContext, notes: Notes) -> list[Case]:
    found = [source for path in paths for source in _list_sources(Path(os.path.abspath(path)), notes)]
    sources = list({source.resolve(): source for source in found}.values())
    if not sources:
        return []
    base = os.path.commonpath([find_evals_root(source).parent for source in sources])
    cases, errors = [], []
    for source in sources:
        name, reader = os.path.relpath(source, base), CaseFolderReader if source.is_dir() else EvalFileReader
        try:
            cases += reader(source, name, context, notes).read_cases()
        except BadInput as error:
            errors.append(str(error))
            notes.add(f"Evals that cannot be read are left out: {error}", name)
        if len(cases) > MAX_CASES:
            raise BadInput(f"{name}: the evals have over {MAX_CASES:,} cases. Name a part of them with --evals.")
    if errors and all(case.is_trigger for case in cases):  # with only those, the experiment would ask something else
        raise BadInput("\n".join(errors[:10]))
    return cases


def _list_sources(path: Path, notes: Notes) -> Iterator[Path]:
    """Yield the eval files and the cases' folders that a path stands for."""
    if not os.path.exists(path):
        raise BadInput(f"There is no {path}. Name an eval file, or a folder of them.")
    if not path.is_dir():
        yield path.parent if path.name in (discovery.PROMPT_FILE, discovery.CASE_FILE) else path
        return
    folders = discovery.find_eval_paths(path) if discovery.is_treatment_folder(path) else []
    for folder in folders or [path]:
        sources = list(discovery.list_eval_sources(folder))
        if not sources:
            wanted = f"evals.json, trigger set or folder with a {discovery.PROMPT_FILE}"
            notes.add(f"A folder holds no {wanted}. Name an eval file itself with --evals.", str(folder))
        for other in discovery.list_other_data_files(folder):
            remark = "A file is not read, since its name is not an eval file's. If it is one, name it with --evals."
            notes.add(remark, f"{folder.name}/{other.name}")
        yield from sources


def _keep_usable(cases: list[Case], context: EvalContext, notes: Notes) -> Iterator[Case]:
    """Yield the cases that a comparison can use, each once, and note the rest."""
    seen = set()
    for case in cases:
        case.checks = list(dict.fromkeys(case.checks))
        content = (case.prompt, frozenset(case.checks), frozenset(case.files.items()), frozenset(case.env.items()))
        judged = sum(check.kind == "judge" for check in case.checks)
        if content in seen:
            notes.leave_out_case(case, "it is a copy of another")
        elif len(case.checks) > limits.CHECKS or judged > limits.JUDGED_CHECKS:
            notes.leave_out_case(case, f"a task may have {limits.CHECKS} checks, {limits.JUDGED_CHECKS} for the judge")
        elif not (case.is_trigger or context.in_every_arm or _can_control_score(case)):
            notes.leave_out_case(case, "all that it scores is the use of tools or skills that the control lacks")
        else:
            if re.match(r"/[\w:-]+(?:\s|$)", case.prompt) and not (case.is_trigger or context.in_every_arm):
                remark = (
                    "A prompt begins with a /command. The control lacks it, and may fail for that alone. Reword it."
                )
                notes.add_for_case(case, remark)
            seen.add(content)
            yield case


def _can_control_score(case: Case) -> bool:
    """Tell whether an arm with none of the treatment could pass some check that counts in the case's score."""
    scored = [check for check in case.checks if not check.is_indicator]
    scored = scored or [check for check in case.checks if not check.is_about_loading]
    return any(
        not (check.expect and (check.is_about_loading or (check.kind == "tool" and check.value[:5] == "mcp__")))
        for check in scored
    )


def _choose_timeout(cases: list[Case], notes: Notes) -> float | None:
    """Return the longest of the cases' timeouts, if it is over the default. A short one assumes a cap on turns."""
    default = LimitKeys().timeout
    longest = max((min(case.timeout, _MAX_SECONDS) for case in cases if case.timeout), default=0)
    for case in cases:
        if case.timeout and case.timeout != max(longest, default):
            allowed = format_duration(max(longest, default))
            notes.add(f"`timeout_seconds` is not carried over: every trial has {allowed}.", case.source)
    return longest if longest > default else None
