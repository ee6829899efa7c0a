"""Writes the text of the experiment.toml that `init --compare` makes."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from fairtrial.scaffold.compare.agent_and_judge import JudgeChoice
from fairtrial.scaffold.compare.treatment import MCP_FILE, Treatment
from fairtrial.trees.tree import parent_paths

# `init --from-repo` may be given again to resume, and knows its own file by this line.
FROM_REPO_HEADER = "# Made by fairtrial init --from-repo. Edit it freely until the first run, which freezes it."
_HEADER = FROM_REPO_HEADER.replace("--from-repo", "--compare")
FOLDER_BY_ARM = {"with": "treatment", "new": "treatment", "old": "treatment-old", "sham": "sham"}
# fairtrial or the agent sets these for each trial.
_SET_FOR_A_TRIAL = re.compile(r"HOME|TMPDIR|FAIRTRIAL_\w*|CLAUDE_(PLUGIN_ROOT|PLUGIN_DATA|PROJECT_DIR)")


@dataclass(frozen=True, kw_only=True)
class ExperimentSettings:
    """What a new experiment.toml says."""

    name: str
    question: str
    arms: Mapping[str, Treatment | None]  # the control is first
    defaults: Mapping[str, str | None]  # agent, model, setup and the like
    repeats: int
    margin: float | None = None
    jobs: int | None = None
    timeout: float | None = None
    removed: Collection[str] = ()
    judge: JudgeChoice | None = None
    is_from_repo: bool = False


def render_experiment_toml(settings: ExperimentSettings) -> str:
    """Return the text of an experiment.toml, with comments for the user who will edit it."""
    return "\n".join(_render_lines(settings)) + "\n"


def _render_lines(settings: ExperimentSettings) -> Iterator[str]:
    yield FROM_REPO_HEADER if settings.is_from_repo else _HEADER
    yield _format_toml_key("name", re.sub(r"[^a-z0-9]+", "-", settings.name.lower()).strip("-"))
    yield _format_toml_key("question", settings.question)
    yield "\n[design]"
    yield _format_toml_key("control", next(iter(settings.arms)))
    is_comparison = len(settings.arms) > 1
    reason = "for each task and arm, at most: the run stops once it can decide" if is_comparison else "for each task"
    yield f"repeats = {settings.repeats}  # {reason}"
    if settings.repeats == 1:
        yield 'scope = "similar-tasks"  # with one trial of each task, the result speaks of tasks like these'
    if settings.margin:
        yield "\n[decision]"
        yield f"margin = {settings.margin}  # arms that surely differ by less are equivalent. Less takes more trials"
    yield "\n[limits]\n# budget_usd = 50  # at list prices"
    yield f"jobs = {settings.jobs}  # trials at once" if settings.jobs else "# jobs = 2  # trials at once"
    if settings.timeout:
        yield f'timeout = "{max(round(settings.timeout), 1)}s"  # the longest that the evals give'
    yield from _render_defaults(settings)
    if settings.judge is not None:
        yield "\n[judge]  # decides the `judge` checks. It has the agent and the login of [defaults]"
        model = settings.judge.model
        yield _format_toml_key("model", model) if model else '# model = "..."  # without one, it is the arms\' own'
        yield "repeats = 1"
    for arm, treatment in settings.arms.items():
        yield f"\n[arms.{arm}]" + ("  # neutral text of the same length" if arm == "sham" else "")
        yield from _render_treatment_keys(treatment, FOLDER_BY_ARM[arm]) if treatment else ()


def _render_defaults(settings: ExperimentSettings) -> Iterator[str]:
    yield "\n[defaults]"
    for key, value in settings.defaults.items():
        if value:
            yield _format_toml_key(key, value)
        elif key == "model":
            yield '# model = "..."  # without one, the agent chooses'
    removed = set(settings.removed)
    if paths := sorted(path for path in removed if removed.isdisjoint(parent_paths(path))):
        yield "# Taken out of every arm's tree, so that the control really lacks the treatment."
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
