"""Freezes the Claude Code plugins that an arm names, and lists what each offers, by Claude Code's own rules.

A folder with no .claude-plugin/plugin.json is a plugin if it has one of a plugin's usual parts, and is then named after
the folder. Links and evals follow the rules for skills, and the folder that the manifest's `experimental.evals` names
is not installed either. A plugin is refused if Claude Code could not load it, as when its JSON is invalid or starts
with a byte-order mark. Claude Code finds a skill at skills/CATEGORY/NAME only if the manifest lists it under `skills`.

Each trial gets a writable copy in ~/.fairtrial-plugins/NAME, which is its ${CLAUDE_PLUGIN_ROOT}. Seat checks and the
judge get no plugins. A program that a hook or a server calls, such as `node`, must be in a system folder, in tools/ or
in the task's image.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fairtrial.agents.claude_code import plugin_server_name
from fairtrial.config.inputs import InputReader, parse_json
from fairtrial.config.mcp import find_mcp_servers
from fairtrial.config.schema import FolderKey, GitFolder
from fairtrial.config.skills import SKILL_FILE, folder_label, read_installed_folder, skill_name, without_evals
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import has_utf16_mark, join_names, shorten_to_line
from fairtrial.core.untrusted_json import JsonObject, as_dict, as_str
from fairtrial.model.experiment import Plugin
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, implied_folders, load_tree, parent_paths, read_tree_text, store_tree

MANIFEST_FILE = ".claude-plugin/plugin.json"
_HOOKS_FILE, _MCP_FILE = "hooks/hooks.json", ".mcp.json"
_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


def is_plugin_folder(folder: Path) -> bool:
    """Return whether a folder declares itself a plugin."""
    return (folder / MANIFEST_FILE).is_file()


def read_plugins(folders: Sequence[FolderKey], reader: InputReader, where: str) -> tuple[Plugin, ...]:
    """Freeze each of an arm's plugins, with its links followed and without its evals."""
    plugins: dict[str, Plugin] = {}
    for folder in folders:
        plugin = _read_plugin(folder, reader, where)
        if plugins.setdefault(plugin.name, plugin) != plugin:
            raise BadInput(f"{where}: two different plugins are named '{plugin.name}'. Give each to its own arm.")
    return tuple(plugins.values())


def load_plugin_contents(plugin: Plugin, blobs: BlobStore) -> "PluginContents":
    """Return what a frozen plugin offers."""
    return PluginContents(load_tree(plugin.files, blobs), blobs, plugin.name)


def _read_plugin(folder: FolderKey, reader: InputReader, where: str) -> Plugin:
    label = folder_label(folder)
    path = posixpath.join(folder.git, folder.path.strip("/")) if isinstance(folder, GitFolder) else folder
    folder_name = os.path.basename(os.path.abspath(reader.root / os.path.expanduser(path)))
    files = without_evals(read_installed_folder(folder, reader, where))  # a link may have led to more evals
    if evals := PluginContents(files, reader.blobs, folder_name, label).evals_folder:
        files = {path: entry for path, entry in files.items() if evals not in parent_paths(path)}
    contents = PluginContents(files, reader.blobs, folder_name, label)
    parts = (contents.skills, contents.agents, contents.hook_events, contents.servers)
    if not (MANIFEST_FILE in files or any(parts)):
        inner = [posixpath.join(label, path.removesuffix(MANIFEST_FILE)) for path in files if MANIFEST_FILE in path]
        hint = f", such as {join_names(sorted(inner), 3)}" if inner else ""
        raise BadInput(f"{where}: {label} holds no {MANIFEST_FILE}. Name a plugin's own folder{hint}.")
    return Plugin(
        name=contents.name,
        files=store_tree(files, reader.blobs),
        skills=tuple(dict.fromkeys(name for skill in contents.skills for name in skill.names)),
        servers=contents.servers,
    )


@dataclass(frozen=True)
class PluginPart:
    """A skill, a command or an agent of a plugin. Its full names are these, after the plugin's name and a colon."""

    names: tuple[str, ...]  # the one that the model is shown, then any other that it gives itself
    path: str
    text: str


class PluginContents:
    """Finds the parts of a plugin in its files. Raises BadInput, calling the plugin `label`, if it could not load."""

    def __init__(self, files: Tree, blobs: BlobStore, folder_name: str, label: str = "") -> None:
        self.files, self._blobs, self._label = _follow_inner_links(files, blobs), blobs, label or folder_name
        self._folders = {"", *implied_folders(self.files)}
        self.manifest = self._read_json(MANIFEST_FILE) if MANIFEST_FILE in self.files else {"name": folder_name}
        self.name = as_str(self.manifest.get("name"))
        if not _NAME.fullmatch(self.name):
            raise self._error(MANIFEST_FILE, 'must give the plugin a "name" of only a-z, digits, - and _')

    @property
    def evals_folder(self) -> str | None:
        """The folder of test cases, if the manifest gives it another name than evals/."""
        named = as_str(as_dict(self.manifest.get("experimental")).get("evals"))
        return posixpath.normpath(named) if named else None

    @cached_property
    def skills(self) -> list[PluginPart]:
        """Its skills, and its commands, which the model loads in the same way."""
        declared = self._declared_paths("skills")
        found = [part for folder in declared for part in self._find_skills(folder)]
        if "skills" in self._folders:
            found += self._find_skills("skills")
        elif SKILL_FILE in self.files and not declared:
            found += self._find_skills("")
        return list({(part.path, part.names[0]): part for part in (*found, *self._find_commands())}.values())

    @cached_property
    def agents(self) -> list[PluginPart]:
        """Its subagents."""
        found = []
        for path, name in self._find_markdown_files("agents"):
            text, (group, colon, last) = self._read_text(path), name.rpartition(":")
            found.append(PluginPart((group + colon + skill_name(text, last),), path, text))
        return found

    @cached_property
    def hook_events(self) -> tuple[str, ...]:
        """The events on which it has hooks, such as SessionStart."""
        tables = (as_dict(table.get("hooks")) or table for _, table in self._read_settings("hooks", _HOOKS_FILE))
        return tuple(dict.fromkeys(key for table in tables for key, value in table.items() if isinstance(value, list)))

    @cached_property
    def servers(self) -> tuple[str, ...]:
        """Its MCP servers, under the names that their tools' names hold."""
        tables = self._read_settings("mcpServers", _MCP_FILE)
        names = (name for path, table in tables for name in find_mcp_servers(table, posixpath.join(self._label, path)))
        return tuple(dict.fromkeys(plugin_server_name(f"plugin:{self.name}:{name}") for name in names))

    def _find_skills(self, folder: str) -> Iterator[PluginPart]:
        """Yield the skill that a folder is, or else the skills directly in it. Claude Code looks no deeper."""
        if (own := posixpath.join(folder, SKILL_FILE)) in self.files:
            text = self._read_text(own)
            yield PluginPart((skill_name(text, posixpath.basename(folder) or self.name),), own, text)
            return
        for inner in sorted(inner for inner in self._folders if inner and posixpath.dirname(inner) == folder):
            if f"{inner}/{SKILL_FILE}" in self.files:
                yield self._read_skill(f"{inner}/{SKILL_FILE}", re.sub(r"[^\w-]", "-", posixpath.basename(inner)))

    def _find_commands(self) -> Iterator[PluginPart]:
        if not isinstance(table := self.manifest.get("commands"), dict):
            yield from (self._read_skill(path, name) for path, name in self._find_markdown_files("commands"))
            return
        # The manifest may describe these itself, so their files do not say what the model is shown.
        yield from (PluginPart((as_str(name),), MANIFEST_FILE, "") for name in table)

    def _read_skill(self, path: str, name: str) -> PluginPart:
        text = self._read_text(path)
        return PluginPart(tuple(dict.fromkeys([name, skill_name(text, name)])), path, text)

    def _find_markdown_files(self, key: str) -> Iterator[tuple[str, str]]:
        """Yield the path and name of each command or agent. The manifest's paths replace the usual folder."""
        for place in self._declared_paths(key) or [key]:
            if place.endswith(".md") and place in self.files:
                yield place, posixpath.basename(place).removesuffix(".md")
            prefix = posixpath.join(place, "")
            for path in sorted(path for path in self.files if path.startswith(prefix) and path.endswith(".md")):
                inner = path.removeprefix(prefix)
                skill = next((p for p in parent_paths(inner) if f"{prefix}{p}/{SKILL_FILE}" in self.files), None)
                if skill is None or inner == f"{skill}/{SKILL_FILE}":  # a skill's other files are not commands
                    yield path, (skill or inner.removesuffix(".md")).replace("/", ":")

    def _read_settings(self, key: str, usual_file: str) -> Iterator[tuple[str, JsonObject]]:
        """Yield each table of hooks or servers with its file. The manifest's tables add to the usual file."""
        paths = [usual_file, *(path for path in self._declared_paths(key) if path.endswith(".json"))]
        yield from ((path, self._read_json(path)) for path in dict.fromkeys(paths) if path in self.files)
        yield from ((MANIFEST_FILE, value) for value in self._declared_values(key) if isinstance(value, dict))

    def _declared_values(self, key: str) -> list[Any]:
        value = self.manifest.get(key)
        return value if isinstance(value, list) else [value]

    def _declared_paths(self, key: str) -> list[str]:
        paths = []
        for value in filter(None, map(as_str, self._declared_values(key))):
            if value.startswith("https://"):  # a packed MCP server, which Claude Code downloads
                continue
            path = "" if posixpath.normpath(value) == "." else posixpath.normpath(value)
            if path not in self.files and path not in self._folders:
                named = f"{shorten_to_line(value, 100)} under {key}"
                raise self._error(MANIFEST_FILE, f"has {named}, which is not among the plugin's files. Fix the path")
            paths.append(path)
        return paths

    def _read_text(self, path: str) -> str:
        return read_tree_text(self.files, path, self._blobs)

    def _read_json(self, path: str) -> JsonObject:
        entry = self.files[path]
        if entry.kind not in ("file", "exec") or self._blobs.path(entry.blob).stat().st_size > limits.CONFIG_BYTES:
            raise self._error(path, f"must be a file of at most {limits.format_megabytes(limits.CONFIG_BYTES)}")
        data = self._blobs.read(entry.blob)
        # Mending the copy would test another plugin than the one that its users get.
        if has_utf16_mark(data) or (data.startswith(b"\xef\xbb\xbf") and path != MANIFEST_FILE):
            raise self._error(path, "starts with a byte-order mark, so Claude Code cannot read it. Save it as UTF-8")
        document = parse_json(data, posixpath.join(self._label, path))
        if not isinstance(document, dict):
            raise self._error(path, "must hold a JSON object, in {braces}")
        return document

    def _error(self, path: str, problem: str) -> BadInput:
        return BadInput(f"{posixpath.join(self._label, path)} {problem}.")


def _follow_inner_links(files: Tree, blobs: BlobStore) -> Tree:
    """Return the files as a program sees them through the links that stay inside the plugin, one link deep."""
    seen = dict(files)
    for path, link in [(path, entry) for path, entry in files.items() if entry.kind == "link"]:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(blobs.read(link.blob))))
        del seen[path]
        reached = (name for name in files if f"{name}/".startswith(f"{target}/"))
        seen |= {path + name.removeprefix(target): files[name] for name in reached}
    return seen
