"""Writes the experiment's own files, and never over anything else."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from fairtrial.config.load import EXPERIMENT_FILE
from fairtrial.core.errors import BadInput
from fairtrial.core.files import remove_folder, write_atomically
from fairtrial.scaffold.treatment import MCP_FILE, ComparedTreatment
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.git import disable_line_ending_conversion
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import Tree

TREATMENT_FOLDER, SHAM_FOLDER = "treatment", "sham"
_HEADER_COMMENT = "# Made by fairtrial init --from-repo. Edit it freely until the first run, which freezes it."
_DEFAULT_SUBFOLDER = "fairtrial-experiment"


def choose_experiment_folder(folder: Path, repository: Path) -> Path:
    """In a repository's root, or among other files, the experiment gets a folder of its own."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Name a new folder for the experiment.")
    is_ours = (folder / EXPERIMENT_FILE).exists() or (folder / "tasks/.mine").is_dir()
    is_in_use = folder.is_dir() and folder.resolve().is_relative_to(repository) and any(folder.iterdir())
    is_root = (folder / ".git").exists() or folder.resolve() == repository
    return folder / _DEFAULT_SUBFOLDER if is_root or (is_in_use and not is_ours) else folder


def check_nothing_overwritten(folder: Path, copies: dict[str, Tree], blobs: BlobStore) -> None:
    """The same command may be given again, since that is how mining resumes."""
    file = folder / EXPERIMENT_FILE
    if (folder / "record/ledger.jsonl").exists() or (
        file.exists() and not file.read_bytes().startswith(_HEADER_COMMENT.encode())
    ):
        raise BadInput(f"{folder} already holds an experiment. Nothing was changed: name a new folder.")
    for name, tree in copies.items():
        if (folder / name).exists() and not ((folder / name).is_dir() and read_folder(folder / name, blobs) == tree):
            raise _make_conflict_error(folder / name)
    if (folder / "tasks").exists() and not (folder / "tasks/.mine").is_dir() and any((folder / "tasks").glob("*")):
        raise BadInput(f"{folder / 'tasks'} holds something else. Nothing was changed: name a new folder.")


def write_experiment(folder: Path, text: str, copies: dict[str, Tree], blobs: BlobStore) -> None:
    """experiment.toml goes last, so that a folder that has one is whole."""
    check_nothing_overwritten(folder, copies, blobs)
    if (folder / EXPERIMENT_FILE).exists() and (folder / EXPERIMENT_FILE).read_bytes() != text.encode():
        raise _make_conflict_error(folder / EXPERIMENT_FILE)
    for name, tree in copies.items():
        if not (folder / name).exists():
            remove_folder(draft := folder / f".draft-{name}")
            checkout_tree(tree, draft, blobs).rename(folder / name)
    disable_line_ending_conversion(folder)
    write_atomically(folder / EXPERIMENT_FILE, text.encode())


def _make_conflict_error(path: Path) -> BadInput:
    return BadInput(
        f"{path} is not what this command would write, and is left as it is. "
        "Delete it and give the command again, which keeps the tasks; or name a new folder."
    )


def render_experiment_toml(
    treatment: ComparedTreatment, project: str, agent: str, model: str | None, removed: Iterable[str], *, sham: bool
) -> str:
    globs = ["/" + re.sub(r"[][*?\\]| $", r"\\\g<0>", path) for path in sorted(removed)]
    hosts = sorted(
        {_parse_url_host(server["url"]) for server in treatment.servers.values() if server.get("url")} - {""}
    )
    lines = [
        _HEADER_COMMENT,
        _render_toml_key(
            "name", re.sub(r"[^a-z0-9]+", "-", f"{project} {treatment.label.removeprefix('the ')}".lower()).strip("-")
        ),
        _render_toml_key("question", f"Does {agent} solve {project}'s tasks better with {treatment.label}?"),
        '\n[design]\ncontrol = "without"',
        "repeats = 5  # for each task and arm, at most: the run stops once it can decide",
        "\n[limits]\n# budget_usd = 50  # at list prices\n# jobs = 2  # trials at once",
        "\n[defaults]",
        _render_toml_key("agent", agent),
        _render_toml_key("model", model) if model else '# model = "..."  # without one, the agent chooses',
    ]
    if globs:
        lines += [
            "# Taken out of every arm's tree, so that the control really lacks the treatment.",
            _render_toml_key("remove", globs),
        ]
    if hosts:
        lines += [
            "# Every arm may reach the servers' hosts, so that only the treatment differs.",
            _render_toml_key("network", hosts),
        ]
    lines += ["\n[arms.without]", "\n[arms.with]", *_render_treatment_keys(treatment, TREATMENT_FOLDER)]
    if sham:
        lines += ["\n[arms.sham]  # neutral text of the same length", *_render_treatment_keys(treatment, SHAM_FOLDER)]
    return "\n".join(lines) + "\n"


def _render_treatment_keys(treatment: ComparedTreatment, folder: str) -> list[str]:
    if treatment.kind != "mcp":
        return [_render_toml_key("files" if treatment.kind == "instructions" else "skills", folder)]
    variables = sorted(set(re.findall(r"\$\{([A-Za-z_]\w*)\}", json.dumps(treatment.servers), re.ASCII)))
    return [
        _render_toml_key("mcp", f"{folder}/{MCP_FILE}"),
        *(_render_toml_key(f"env.{name}", f"${{{name}}}") for name in variables),
    ]


def _parse_url_host(url: str) -> str:
    try:
        host = urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:
        return ""
    return host if re.fullmatch(r"[A-Za-z0-9.-]+(:\d+)?", host) else ""


def _render_toml_key(name: str, value: Any) -> str:
    item = tomlkit.item(value)
    return (
        f"{name} = {(item.multiline(True) if isinstance(value, list) and len(str(value)) > 100 else item).as_string()}"
    )
