"""Loads a task's checks from their keys, and works out which of them every arm could pass."""

import re
import warnings
from collections.abc import Iterator, Mapping
from typing import get_args

from fairtrial.agents.registry import AGENTS
from fairtrial.config.differences import apply_arm_files
from fairtrial.config.schema import CheckKeys, TaskFile, check_simple_name
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.globs import matching_paths, name_matches
from fairtrial.core.metrics import PRIMARY, is_built_in
from fairtrial.core.text import join_names
from fairtrial.model.experiment import CHECK_ID_PREFIX, Arm, Check, CheckKind, Experiment, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import load_tree

REGEX_KINDS: tuple[CheckKind, ...] = ("reply", "added", "commit")
TRANSCRIPT_KINDS: tuple[CheckKind, ...] = ("ran", "tool", "skill")
_KINDS: tuple[CheckKind, ...] = get_args(CheckKind)
_LAYER_BESIDE_A_SUITE = "checks"
_SKILL_IN_TREE = re.compile(r"\.\w+/skills/(?:.+/)?([^/]+)/SKILL\.md")


def load_checks(defaults: TaskFile, own: TaskFile, keys: TaskFile, file: str, *, has_suite: bool) -> tuple[Check, ...]:
    """Build a task's checks from [task_defaults] and from its own task.toml, which is `file`. `keys` is the two merged.

    A table that names a kind replaces the shared one of its name. One that names none changes some of its keys.
    """
    tables = {name: (table, "experiment.toml: task_defaults.checks") for name, table in defaults.checks.items()}
    for name, table in own.checks.items():
        if name in tables and table.model_fields_set.isdisjoint(_KINDS):
            table = defaults.checks[name].model_copy(update=table.explicit_values())
        tables[name] = table, f"{file}: checks"
    checks = tuple(
        _resolve_check(check_simple_name(name, where), table, f"{where}.{name}", keys, has_suite)
        for name, (table, where) in tables.items()
    )
    if len(checks) > limits.CHECKS or sum(check.kind == "judge" for check in checks) > limits.JUDGED_CHECKS:
        most = f"{limits.CHECKS} checks, of which {limits.JUDGED_CHECKS} for the judge"
        raise BadInput(f"{file}: a task may have {most}. Split it in two.")
    for layer, globs in own.layers.items():
        for glob in filter(_is_glob_for_checks, globs):
            if checks and not any(name_matches([glob], check.id) for check in checks):
                raise BadInput(f"{file}: layers.{layer} has '{glob}', which matches no check. One is {checks[0].id}.")
    return checks


def suite_layers(layers: Mapping[str, list[str]], *, has_checks: bool) -> dict[str, list[str]]:
    """Return [layers] less the patterns that are for checks, and less any layer that had only those."""
    if not has_checks:
        return dict(layers)
    left = {layer: [glob for glob in globs if not _is_glob_for_checks(glob)] for layer, globs in layers.items()}
    return {layer: globs for layer, globs in left.items() if globs or not layers[layer]}


def _is_glob_for_checks(glob: str) -> bool:
    return glob.startswith(CHECK_ID_PREFIX)


def _resolve_check(name: str, table: CheckKeys, where: str, task: TaskFile, has_suite: bool) -> Check:
    kinds = [kind for kind in _KINDS if getattr(table, kind)]
    if not kinds:
        raise BadInput(f"{where} does not say what to check. Give it one of: {', '.join(_KINDS)}.")
    if len(kinds) > 1:
        raise BadInput(f"{where} has {join_names(kinds, 9)}, and a check has one kind. Make a check for each.")
    kind, value = kinds[0], getattr(table, kinds[0])
    if table.files and kind != "added":
        raise BadInput(f"{where}.files says where `added` looks, and this is a `{kind}` check. Remove it.")
    if kind in REGEX_KINDS:
        _check_regex(value, f"{where}.{kind}")
    if kind in ("added", "changed"):
        key, globs = ("files", table.files) if kind == "added" else ("changed", value)
        try:
            matching_paths(globs, ())
        except (ValueError, re.error):
            raise BadInput(f'{where}.{key} is not a glob. Write it as in a .gitignore, such as "*.ts".') from None
    if table.layer and is_built_in(check_simple_name(table.layer, f"{where}.layer")):
        raise BadInput(f"{where}.layer has the name of a built-in metric. Rename the layer.")
    by_glob = [
        check_simple_name(layer, f"{where}: layers")
        for layer, globs in task.layers.items()
        if name_matches(list(filter(_is_glob_for_checks, globs)), CHECK_ID_PREFIX + name)
    ]
    if reserved := next(filter(is_built_in, by_glob), None):
        raise BadInput(f"{where} is in layers.{reserved}, which has the name of a built-in metric. Rename the layer.")
    return Check(
        name=name,
        kind=kind,
        value=value,
        layers=[table.layer] if table.layer else by_glob or [_LAYER_BESIDE_A_SUITE if has_suite else PRIMARY],
        timeout=task.suite.timeout if kind == "command" else None,
        **table.model_dump(include={"expect", "files", "rule"}),
    )


def _check_regex(pattern: str, where: str) -> None:
    if "\b" in pattern:  # it would compile, and never match
        raise BadInput(f"{where}: in double quotes, \\b is a backspace. Put the pattern in 'single quotes'.")
    if re.fullmatch(r"/.+/(i|g|gi|ig|im|gm|gim)", pattern):  # so would this
        raise BadInput(f"{where} is written as in JavaScript. Leave out the slashes, and for /i, begin with (?i).")
    try:
        # Python only warns of a pattern that it misreads, such as [[:digit:]].
        with warnings.catch_warnings(action="error", category=FutureWarning):
            re.compile(pattern)
    except (re.error, FutureWarning, RecursionError, OverflowError) as error:
        remedy = "Use Python's syntax, and put a backslash before a sign that stands for itself"
        raise BadInput(f"{where} is not a regular expression: {error}. {remedy}.") from None


def fit_checks_to_arms(experiment: Experiment, blobs: BlobStore) -> Experiment:
    """Take out of the scores each check that some arm could not pass. Raise BadInput for one that cannot be decided."""
    tasks = []
    for task in experiment.tasks:
        checks = tuple(_fit_check(check, task, experiment, blobs) for check in task.checks)
        tasks.append(task.replace(checks=checks))
    return experiment.replace(tasks=tuple(tasks))


def describe_check_key(check: Check, task: Task) -> str:
    """Return where a check's kind is written, for a message."""
    return f"{task.folder}/task.toml (or [task_defaults]): checks.{check.name}.{check.kind}"


def _fit_check(check: Check, task: Task, experiment: Experiment, blobs: BlobStore) -> Check:
    where, arms = describe_check_key(check, task), experiment.arms
    if check.kind == "judge" and experiment.judge is None:
        raise BadInput(f"{where} needs a judge. Add a [judge] table to experiment.toml, with an agent or a command.")
    if check.kind not in TRANSCRIPT_KINDS:
        return check
    if silent := [arm.name for arm in arms if not _shows_tool_calls(arm)]:
        raise BadInput(
            f"{where} is read from the tool calls in an agent's transcript, and the arm {silent[0]} leaves none. "
            "Use an agent that calls tools, such as claude-code or codex, or check the reply or the files."
        )
    value = str(check.value)
    # Set-up or a method may install anything, so such an arm is not known to lack it.
    unknown = [arm for arm in arms if arm.setup or arm.methods]
    if check.kind == "skill":
        skills = {arm.name: set(_list_skills(arm, task, blobs)) for arm in arms}
        having = [arm for arm in arms if value in skills[arm.name]]
        if not (having or unknown):
            hint = suggest_spelling(value, set().union(*skills.values()))
            raise BadInput(f"{where} names the skill '{value}', which no arm has. {hint}")
    elif check.kind == "tool" and value.lower() == "skill":
        having = [arm for arm in arms if any(_list_skills(arm, task, blobs))]
    elif check.kind == "tool":
        having = [arm for arm in arms if _has_server_for(value, arm)]
        if value.startswith("mcp__") and not (having or unknown or _has_servers_in_tree(task, arms, blobs)):
            hint = suggest_spelling(value.split("__")[1], {server for arm in arms for server in arm.server_names})
            raise BadInput(f"{where} names a tool of an MCP server that no arm has. {hint}")
    else:
        return check
    # A server or a skill that one arm's set-up may install is still lacking in an arm with no set-up.
    may_have = having or (unknown if check.kind == "skill" or value.startswith("mcp__") else list(arms))
    is_lacking = bool(may_have) and any(arm not in may_have for arm in arms)
    return check.replace(layers=()) if check.expect and is_lacking else check


def _shows_tool_calls(arm: Arm) -> bool:
    """Return whether the gateway can see every tool call of the arm. A command may make some, if it has a model."""
    phases = [phase for phase in arm.phases if phase.has_model]
    return bool(phases) and all(AGENTS[p.agent].calls_tools for p in phases if p.agent in AGENTS and p.agent)


def _list_skills(arm: Arm, task: Task, blobs: BlobStore) -> Iterator[str]:
    yield from arm.skills
    for plugin in arm.plugins:
        yield from (name for skill in plugin.skills for name in (skill, f"{plugin.name}:{skill}"))
    paths = apply_arm_files(load_tree(task.repo, blobs), arm, blobs)
    yield from (match[1] for path in paths if path.startswith(".") and (match := _SKILL_IN_TREE.fullmatch(path)))


def _has_server_for(glob: str, arm: Arm) -> bool:
    """Return whether a glob is for the tools of one of the arm's servers, as `*db*` is for a plugin's server db."""
    servers = list(arm.server_names)
    if glob.startswith("*"):
        for plugin in (plugin for plugin in arm.plugins if plugin.servers):
            servers += [plugin.name, *(server[len(f"plugin_{plugin.name}_") :] for server in plugin.servers)]
    return any(_names_tool_of(server, glob) for server in servers)


def _has_servers_in_tree(task: Task, arms: tuple[Arm, ...], blobs: BlobStore) -> bool:
    return any(".mcp.json" in apply_arm_files(load_tree(task.repo, blobs), arm, blobs) for arm in arms)


def _names_tool_of(server: str, glob: str) -> bool:
    """Return whether a glob is for an MCP server's tools, as `mcp__db__query`, `*db*` and `mcp__*` are for `db`."""
    server, glob = (re.sub(r"[^\w*?]", "_", text.lower()) for text in (server, glob))
    if re.match(rf"(?:mcp_+|\*_*)?{re.escape(server)}[_*]", glob):
        return True
    return glob.startswith("mcp") and name_matches(["__".join(glob.split("__")[:2])], f"mcp__{server}")
