"""Freezes the Claude Code plugins that an arm names, and lists what each offers, by Claude Code's own rules."""

import re
from collections.abc import Sequence
from pathlib import Path

from fairtrial.config.inputs import InputReader, parse_json
from fairtrial.config.mcp import find_mcp_servers
from fairtrial.config.schema import FolderKey
from fairtrial.config.skills import folder_label, read_folder_with_links, without_evals
from fairtrial.core.errors import BadInput
from fairtrial.core.untrusted_json import as_dict, as_str
from fairtrial.model.experiment import Plugin
from fairtrial.trees.tree import store_tree

MANIFEST_FILE = ".claude-plugin/plugin.json"


def is_plugin_folder(folder: Path) -> bool:
    """Return whether a folder declares itself a plugin."""
    return (folder / MANIFEST_FILE).is_file()


def read_plugins(folders: Sequence[FolderKey], reader: InputReader, where: str) -> tuple[Plugin, ...]:
    """Freeze each of an arm's plugins, with its links followed and without its evals/."""
    plugins: dict[str, Plugin] = {}
    for folder in folders:
        plugin = _read_plugin(folder, reader, where)
        if plugins.setdefault(plugin.name, plugin) != plugin:
            raise BadInput(f"{where}: two different plugins are named '{plugin.name}'. Give each to its own arm.")
    return tuple(plugins.values())


def _read_plugin(folder: FolderKey, reader: InputReader, where: str) -> Plugin:
    label = folder_label(folder)
    files = without_evals(read_folder_with_links(folder, reader, where))
    if MANIFEST_FILE not in files:
        raise BadInput(f"{where}: {label} holds no {MANIFEST_FILE}. Name a plugin's own folder.")
    manifest = as_dict(parse_json(reader.blobs.read(files[MANIFEST_FILE].blob), f"{label}/{MANIFEST_FILE}"))
    name = as_str(manifest.get("name"))
    skills = [path.split("/")[1] for path in files if re.fullmatch(r"skills/[^/]+/SKILL\.md", path)]
    mcp = parse_json(reader.blobs.read(files[".mcp.json"].blob), f"{label}/.mcp.json") if ".mcp.json" in files else {}
    servers = [f"plugin_{name}_{server}" for server in find_mcp_servers(mcp, f"{label}/.mcp.json")]
    return Plugin(name=name, files=store_tree(files, reader.blobs), skills=tuple(skills), servers=tuple(servers))
