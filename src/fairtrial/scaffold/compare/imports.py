"""Follows the `@path` imports of instruction files, to copy what they name or to put its text in their place."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from fairtrial.config.inputs import read_limited_file
from fairtrial.core import limits
from fairtrial.core.errors import BadInput
from fairtrial.core.text import decode_text_file, join_names, try_decode_text_file
from fairtrial.trees.git import find_repository_root

INSTRUCTION_FILE_NAMES = (
    *("AGENTS.md", "AGENT.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "CONVENTIONS.md"),
    *("copilot-instructions.md", ".cursorrules", ".windsurfrules", ".clinerules"),
)
PROSE_SUFFIXES = (".md", ".mdc", ".markdown", ".txt")
_MAX_DEPTH = 5
_MAX_IMPORTS = 200
# Code and comments come first, since an import inside them does not count.
_CODE_OR_IMPORT = re.compile(
    r"^[ \t]*(?P<fence>`{3,}+|~{3,}+).*?(?:^[ \t]*(?P=fence)|\Z)|``[^\n]{1,500}?``|`[^`\n]+`|<!--.*?(?:-->|\Z)"
    r"""|(?<![\w`@/.\\])@(?P<path>(?:\\ |[^\s\0\\`*()\[\]<>,;:!?"'#]){1,1000})(?<!\.)""",
    re.DOTALL | re.MULTILINE,
)
_PROJECT_DOCUMENT = re.compile(r"(?i)(README|CONTRIBUTING|CHANGE(LOG|S)|LICEN[SC]E|CMakeLists)\b|requirements.*\.txt$")
_OUTSIDE = "from outside its project, so that is not copied"
_MISSING = "but there is no such file"
_PRIVATE = "which is hidden or is not text, so that is not copied"
_TOO_DEEP = f"through more than {_MAX_DEPTH} other imports, so that is not copied"
_OF_THE_TASK = "which is not copied: each task has its own version, or none"


def find_project_folder(folder: Path) -> Path:
    """Return the top of the project that `folder` is in. It is never the home folder, unless `folder` is."""
    folder = folder.resolve()
    beside_settings = next((each.parent for each in (folder, *folder.parents) if each.name == ".claude"), None)
    private = {None, Path.home().resolve(), *Path.home().resolve().parents}
    return next((top for top in (find_repository_root(folder), beside_settings) if top and top not in private), folder)


def is_in_project(path: Path, project: Path) -> bool:
    """Return whether `path` is inside the folder `project`, once links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(project)


def _is_guidance_file(name: str) -> bool:
    """Return whether a file's name suggests advice for an agent, and not a part of the project such as its README."""
    return name in INSTRUCTION_FILE_NAMES or (
        name.lower().endswith(PROSE_SUFFIXES) and not _PROJECT_DOCUMENT.match(name)
    )


class GuidanceFiles:
    """Some instruction files, with the files that they import from their project.

    `files` has each one by its path in a task's tree. `top` is the folder that stands for the top of that tree.
    With `guidance_only`, an import such as `@package.json` is left as it is, since the tasks are old commits.
    """

    def __init__(self, files: Mapping[str, Path], top: Path, project: Path, *, guidance_only: bool) -> None:
        self._files, self._top, self._project, self._guidance_only = files, top.resolve(), project, guidance_only
        self.imported: list[Path] = []
        self._texts = {file.resolve(): _read_text(file) for file in files.values()}
        self._targets: dict[tuple[Path, str], Path] = {}  # by the real path of a file, and an import as it is written
        self._left_out: dict[str, dict[str, None]] = {}  # why -> imports, as they are written
        level = list(files.values())
        for depth in range(_MAX_DEPTH + 1):
            level = [target for file in level for target in self._read_imports(file, depth)]

    def inline_imports(self) -> dict[str, str]:
        """Return the text of each file, with the text of what it imports. No file's text comes twice."""
        seen = {file.resolve() for file in self._files.values()}
        return {name: self._rewrite(file, name, {}, seen) for name, file in self._files.items()}

    def copy_imports(self) -> dict[str, str]:
        """Return the text of each file and of each import, by its path in a task's tree."""
        # An imported AGENTS.md is inlined, since an agent may load a file of such a name by itself.
        copied = [file for file in self.imported if file.name not in INSTRUCTION_FILE_NAMES]
        top = os.path.commonpath([self._top, *(file.parent for file in copied)])
        placed = {os.path.relpath(file, top): file for file in copied} | dict(self._files)
        places = {file.resolve(): name for name, file in placed.items() if file.name not in INSTRUCTION_FILE_NAMES}
        seen = {file.resolve() for file in placed.values()}
        return {name: self._rewrite(file, name, places, seen) for name, file in placed.items()}

    def describe_left_out(self, label: str) -> Iterator[str]:
        """Yield a note for each reason that an import does not go with the treatment."""
        for why, paths in self._left_out.items():
            yield f"An import in {label} names {join_names(list(paths))}, {why}."

    def _read_imports(self, file: Path, depth: int) -> Iterator[Path]:
        """Read the files that `file` imports, and yield those that are new."""
        for found in _CODE_OR_IMPORT.finditer(self._texts[file.resolve()]):
            target = self._find_target(found["path"], file, depth) if found["path"] else None
            if target is None:
                continue
            self._targets[file.resolve(), found["path"]] = target.resolve()
            if target.resolve() not in self._texts:
                if len(self.imported) == _MAX_IMPORTS:
                    raise BadInput(f"{file} brings the imports to more than {_MAX_IMPORTS} files. Test a part of them.")
                self._texts[target.resolve()] = _read_text(target)
                self.imported.append(target)
                yield target

    def _rewrite(self, file: Path, name: str, places: Mapping[Path, str], seen: set[Path]) -> str:
        """Return a file's text for the path `name`. An import points to its place, or is inlined if it has none."""
        text, appended = self._texts[file.resolve()], []

        def replace(found: re.Match[str]) -> str:
            written = found["path"]
            target = self._targets.get((file.resolve(), written))
            if target is None:
                return found[0]
            if target in places:
                path = posixpath.relpath(f"/{places[target]}", posixpath.dirname(f"/{name}")).replace(" ", "\\ ")
                return found[0] if posixpath.normpath(written) == path else f"@{path}"
            neighbours = text[found.start() - 1 : found.start()] + text[found.end() : found.end() + 1]
            is_whole_line = not neighbours.strip("\n")
            if target in seen:
                return "" if is_whole_line else written
            seen.add(target)
            inner = self._rewrite(target, name, places, seen).strip("\n") + "\n"
            if is_whole_line:
                return inner
            appended.append(f"\nContents of {written}:\n\n{inner}")
            return written

        return _CODE_OR_IMPORT.sub(replace, text) + "".join(appended)

    def _find_target(self, written: str, source: Path, depth: int) -> Path | None:
        """Return the file that an import names, or None if it is no import or must not go with the treatment."""
        path = os.path.expanduser(written.replace("\\ ", " "))
        target = Path(os.path.abspath(source.parent.resolve() / path))
        if not os.path.isfile(target):  # the source may be a link, whose imports are beside the real file
            target = Path(os.path.abspath(source.resolve().parent / path))
        if not (os.path.isfile(target) or written.startswith("~/") or written.lower().endswith(PROSE_SUFFIXES)):
            return None  # such as @alice, or the package @types/node
        if not (target.is_relative_to(self._project) and is_in_project(target, self._project)):
            why = _OUTSIDE
        elif not os.path.isfile(target):
            why = _MISSING
        elif self._guidance_only and not _is_guidance_file(target.name):
            why = _OF_THE_TASK
        elif not self._is_shareable_text(target):
            why = _PRIVATE
        elif depth == _MAX_DEPTH and target.resolve() not in self._texts:
            why = _TOO_DEEP
        else:
            return target
        self._left_out.setdefault(why, {})[written] = None
        return None

    def _is_shareable_text(self, target: Path) -> bool:
        real = target.resolve()
        is_hidden = real.name.startswith(".") and not _is_guidance_file(real.name)  # such as .env
        if is_hidden or ".git" in real.relative_to(self._project).parts:
            return False
        return try_decode_text_file(read_limited_file(target, str(target), limits.CONFIG_BYTES)) is not None


def _read_text(file: Path) -> str:
    return decode_text_file(read_limited_file(file, str(file), limits.CONFIG_BYTES), str(file))
