"""Writes the text of the experiment.toml that `init --compare` makes."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from fairtrial.core.metrics import PRIMARY
from fairtrial.scaffold.compare.ablation import find_ablated_path
from fairtrial.scaffold.compare.agent_and_judge import JudgeChoice
from fairtrial.scaffold.compare.check_tables import render_check_tables
from fairtrial.scaffold.compare.rule_checks import CHECKS_LAYER, CheckTables
from fairtrial.scaffold.compare.treatment import MCP_FILE, Treatment
from fairtrial.stats.decision import Question
from fairtrial.trees.tree import parent_paths

# `init --from-repo` may be given again to resume, and knows its own file by this line.
FROM_REPO_HEADER = "# Made by fairtrial init --from-repo. Edit it freely until the first run, which freezes it."
_HEADER = FROM_REPO_HEADER.replace("--from-repo", "--compare")
_FOLDER_BY_ARM = {"with": "treatment", "new": "treatment", "old": "treatment-old", "sham": "sham"}
# fairtrial or the agent sets these for each trial.
_SET_FOR_A_TRIAL = re.compile(r"HOME|TMPDIR|FAIRTRIAL_\w*|CLAUDE_(PLUGIN_ROOT|PLUGIN_DATA|PROJECT_DIR)")
_MEANING_BY_QUESTION = {
    "gain": "is it better? Answers better or no-gain, and never worse",
    "no-loss": "does it lose anything? Answers no-loss or worse, and never better",
    "difference": "do they differ? Answers better, worse or equivalent, and takes more trials",
}
_MARGIN_BY_QUESTION = {
    "gain": "no-gain means that any gain is surely smaller",
    "no-loss": "no-loss means that any loss is surely smaller",
    None: "a section is settled once its effect is surely smaller",
}
_MEANING_BY_METRIC = {
    CHECKS_LAYER: "the share of a task's checks that pass",
    PRIMARY: "the share of the fix's hidden tests that pass",
}
_DECISION_TABLE = re.compile(rb"\n\[decision\]\n(?:[^\n\[][^\n]*\n)*")


@dataclass(frozen=True)
class DecisionChoice:
    """The keys of a new experiment's [decision] table."""

    asks: Question | None  # None for an ablation, in which each section may help or hurt
    pass_fail: bool
    margin: float
    metric: str = PRIMARY
    guards: Mapping[str, float] = field(default_factory=dict)  # the margin of each


@dataclass(frozen=True, kw_only=True)
class ExperimentSettings:
    """What a new experiment.toml says."""

    name: str
    question: str
    arms: Mapping[str, Treatment | None]  # the control is first
    defaults: Mapping[str, str | None]  # agent, model, setup and the like
    repeats: int
    decision: DecisionChoice | None = None  # None for one arm
    selection_repeats: int | None = None  # set if the best of the arms is to be chosen
    model_by_arm: Mapping[str, str] = field(default_factory=dict)  # where the arms differ in it
    is_ablation: bool = False  # then `arms` has the one treatment whose sections are tested
    jobs: int | None = None
    timeout: float | None = None
    removed: Collection[str] = ()
    judge: JudgeChoice | None = None
    is_from_repo: bool = False
    checks: CheckTables = field(default_factory=CheckTables)
    spare_judge: JudgeChoice | None = None  # for the commented `judge` checks, if there is no `judge`


def render_experiment_toml(settings: ExperimentSettings) -> str:
    """Return the text of an experiment.toml, with comments for the user who will edit it."""
    return "\n".join(_render_lines(settings)) + "\n"


def choose_arm_folder(arm: str, *, is_variant: bool) -> str:
    """Return the folder of the experiment that holds an arm's treatment. A variant is one of several to choose from."""
    return f"variants/{arm}" if is_variant else _FOLDER_BY_ARM[arm]


def find_decision_table(text: bytes) -> bytes:
    """Return the [decision] table of an experiment.toml, as `render_experiment_toml` lays it out."""
    return found[0] if (found := _DECISION_TABLE.search(text)) else b""


def replace_decision_table(text: bytes, table: bytes) -> bytes:
    """Return an experiment.toml with `table` in place of its [decision] table."""
    return _DECISION_TABLE.sub(lambda _: table, text, count=1)


def _render_lines(settings: ExperimentSettings) -> Iterator[str]:
    header = _HEADER.replace("--compare", "--compare-model") if settings.model_by_arm else _HEADER
    yield FROM_REPO_HEADER if settings.is_from_repo else header
    yield _format_toml_key("name", re.sub(r"[^a-z0-9]+", "-", settings.name.lower()).strip("-"))
    yield _format_toml_key("question", settings.question)
    yield from _render_design(settings)
    if settings.decision:
        yield from _render_decision(settings.decision)
    yield "\n[limits]\n# budget_usd = 50  # at list prices"
    yield f"jobs = {settings.jobs}  # trials at once" if settings.jobs else "# jobs = 2  # trials at once"
    if settings.timeout:
        yield f'timeout = "{max(round(settings.timeout), 1)}s"  # the longest that the evals give'
    yield from _render_defaults(settings)
    if settings.judge is not None:
        yield ""
        yield from _render_judge(settings.judge)
    if ablated := _get_ablated_treatment(settings):
        yield "\n[ablation]  # each trial gets a random half of this file's sections. Edit its headings to regroup them"
        yield _format_toml_key("file", f"{_FOLDER_BY_ARM['with']}/{find_ablated_path(ablated)}")
    else:
        yield from _render_arms(settings)
    yield from render_check_tables(settings.checks)
    if settings.spare_judge and settings.checks.judged:
        yield ""
        yield from (f"# {line}" for line in _render_judge(settings.spare_judge))


def _render_judge(judge: JudgeChoice) -> Iterator[str]:
    yield "[judge]  # decides the `judge` checks. It has the agent and the login of [defaults]"
    yield (
        _format_toml_key("model", judge.model)
        if judge.model
        else '# model = "..."  # without one, it is the arms\' own'
    )
    yield "repeats = 1"


def _get_ablated_treatment(settings: ExperimentSettings) -> Treatment | None:
    return next(iter(settings.arms.values())) if settings.is_ablation else None


def _render_design(settings: ExperimentSettings) -> Iterator[str]:
    yield "\n[design]"
    if not settings.is_ablation:
        yield _format_toml_key("control", next(iter(settings.arms)))
    reason = "for each task and arm, at most: the run stops once it can decide"
    if settings.is_ablation:
        reason = "pairs of trials for each task, at most: the run stops once every section is settled"
    elif len(settings.arms) == 1:
        reason = "for each task"
    if settings.selection_repeats:
        yield 'select = "best"  # halve the variants until one is left, then test that one on fresh trials'
        yield f"selection_repeats = {settings.selection_repeats}  # for each task and variant, in each halving"
        reason = "for each task, of the control and the chosen variant, at most"
    yield f"repeats = {settings.repeats}  # {reason}"
    if settings.decision and settings.decision.metric == CHECKS_LAYER:
        yield '# stopping = "fixed"  # would run them all, so that fewer rules are left unclear'
    if settings.repeats == 1:
        yield 'scope = "similar-tasks"  # with one trial of each task, the result speaks of tasks like these'


def _render_decision(decision: DecisionChoice) -> Iterator[str]:
    yield "\n[decision]"
    if decision.guards or decision.metric != PRIMARY:
        yield f'metric = "{decision.metric}"  # {_MEANING_BY_METRIC[decision.metric]}'
    if decision.asks:
        meaning = _MEANING_BY_QUESTION[decision.asks]
        if decision.guards:
            meaning = meaning.replace("never worse", "worse only for a broken guard")
        yield f'asks = "{decision.asks}"  # {meaning}. Or ask:'
        for other, meaning in _MEANING_BY_QUESTION.items():
            if other != decision.asks:
                yield f'#   "{other}": {meaning}'
    yield f"margin = {decision.margin}  # {_MARGIN_BY_QUESTION[decision.asks]}. Less takes more trials"
    for guard, margin in decision.guards.items():
        yield f"guards.{guard} = {margin}  # {_MEANING_BY_METRIC[guard]}. Any loss in it must surely be smaller"
    if decision.guards or decision.metric != PRIMARY:
        return  # pass_fail would ask for every check, and one ignored rule would then put every arm at zero
    if decision.pass_fail:
        yield "pass_fail = true  # no partial credit, for a tighter interval. Remove it if a task gains several checks"
    else:
        yield "# pass_fail = true  # would count a trial only if it passes all its checks, for a tighter interval"


def _render_arms(settings: ExperimentSettings) -> Iterator[str]:
    control = next(iter(settings.arms))
    for arm, treatment in settings.arms.items():
        is_variant = bool(settings.selection_repeats) and arm != control
        is_sham = arm == "sham" and treatment is not None and not is_variant
        yield f"\n[arms.{arm}]" + ("  # neutral text of the same length" if is_sham else "")
        if arm in settings.model_by_arm:
            yield _format_toml_key("model", settings.model_by_arm[arm])
        if treatment:
            yield from _render_treatment_keys(treatment, choose_arm_folder(arm, is_variant=is_variant))


def _render_defaults(settings: ExperimentSettings) -> Iterator[str]:
    yield "\n[defaults]"
    for key, value in settings.defaults.items():
        if value:
            yield _format_toml_key(key, value)
        elif key == "model":
            yield '# model = "..."  # without one, the agent chooses'
    ablated = _get_ablated_treatment(settings)
    if ablated and ablated.skills and len({path.partition("/")[0] for path in ablated.files}) > 1:
        yield f'skills = "{_FOLDER_BY_ARM["with"]}"  # for the folders beside the skill that it refers to'
    removed = set(settings.removed)
    if paths := sorted(path for path in removed if removed.isdisjoint(parent_paths(path))):
        lacks = (
            "a trial really lacks the sections that it is not given"
            if ablated
            else "the control really lacks the treatment"
        )
        yield f"# Taken out of every arm's tree, so that {lacks}."
        yield _format_toml_key("remove", ["/" + re.sub(r"[][*?\\]| $", r"\\\g<0>", path) for path in paths])
    servers = [server for treatment in settings.arms.values() if treatment for server in treatment.servers.values()]
    if hosts := sorted({_parse_url_host(str(server.get("url", ""))) for server in servers} - {""}):
        yield "# Every arm may reach the servers' hosts, so that only the treatment differs."
        yield _format_toml_key("network", hosts)


def _render_treatment_keys(treatment: Treatment, folder: str) -> Iterator[str]:
    if treatment.kind == "mcp":
        yield _format_toml_key("mcp", f"{folder}/{MCP_FILE}")
    elif treatment.kind == "plugin":
        yield _format_toml_key("plugins", [f"{folder}/{next(iter(treatment.files)).partition('/')[0]}"])
    else:
        yield _format_toml_key("files" if treatment.is_guidance else "skills", folder)
    for name in sorted(set(re.findall(r"\$\{([A-Za-z_]\w*)\}", json.dumps(treatment.servers), re.ASCII))):
        if not _SET_FOR_A_TRIAL.fullmatch(name):
            yield _format_toml_key(f"env.{name}", f"${{{name}}}")


def _parse_url_host(url: str) -> str:
    try:
        host = urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:
        return ""
    return host if re.fullmatch(r"[A-Za-z0-9.-]+(:\d+)?", host) else ""


def _format_toml_key(name: str, value: Any) -> str:
    item = tomlkit.item(value)
    if isinstance(value, list) and len(str(value)) > 100:
        item = item.multiline(True)
    return f"{name} = {item.as_string()}"
