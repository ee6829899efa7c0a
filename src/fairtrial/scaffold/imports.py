"""Follows the `@path` imports of instruction files, to copy what they name or to put its text in their place."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fairtrial.config.inputs import read_limited_file
from fairtrial.core import limits
from fairtrial.core.text import decode_text_file, join_names, try_decode_text_file
from fairtrial.trees.git import find_repository_root

INSTRUCTION_FILE_NAMES = (
    *("AGENTS.md", "AGENT.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "CONVENTIONS.md"),
    *("copilot-instructions.md", ".cursorrules", ".windsurfrules", ".clinerules"),
)
PROSE_SUFFIXES = (".md", ".mdc", ".markdown", ".txt")
_MAX_DEPTH = 5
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


def is_guidance_file(name: str) -> bool:
    """Return whether a file's name suggests advice for an agent, and not a part of the project such as its README."""
    name = posixpath.basename(name)
    return name in INSTRUCTION_FILE_NAMES or (
        name.lower().endswith(PROSE_SUFFIXES) and not _PROJECT_DOCUMENT.match(name)
    )


class ImportReader:
    """Reads instruction files that lie in `folder`, with what they import from their project.

    `top` is the folder that stands for the top of a task's tree, unless an import lies above it.
    With `guidance_only`, an import such as `@package.json` is left as it is, since the tasks are old commits.
    """

    def __init__(self, folder: Path, top: Path, *, guidance_only: bool) -> None:
        self._top, self._project, self._guidance_only = top.resolve(), find_project_folder(folder), guidance_only
        self.imported: list[Path] = []
        self._left_out: dict[str, dict[str, None]] = {}  # why -> imports, as they are written

    def is_in_project(self, path: Path) -> bool:
        """Return whether `path` is inside the project, once links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(self._project)

    def inline_imports(self, files: Mapping[str, Path]) -> dict[str, str]:
        """Return the text of each file, with the text of what it imports. No file's text comes twice."""
        seen = {file.resolve() for file in files.values()}
        return {name: self._expand(file, seen, lambda _: None) for name, file in files.items()}

    def copy_imports(self, files: Mapping[str, Path]) -> dict[str, str]:
        """Return the text of each file and import, by its path in a task's tree. Call `inline_imports` first."""
        # An imported AGENTS.md is inlined, since files of such names leave every tree.
        copied = [file for file in self.imported if file.name not in INSTRUCTION_FILE_NAMES]
        top = os.path.commonpath([self._top, *(file.parent for file in copied)])
        placed = {os.path.relpath(file, top): file for file in copied} | dict(files)
        places = {file.resolve(): name for name, file in placed.items()}
        seen = set(places)

        def rewrite(name: str, file: Path) -> str:
            def find_new_path(target: Path) -> str | None:
                place = places.get(target.resolve()) if target.name not in INSTRUCTION_FILE_NAMES else None
                return place and posixpath.relpath(f"/{place}", posixpath.dirname(f"/{name}"))

            return self._expand(file, seen, find_new_path, depth=0 if name in files else 1, may_add=False)

        return {name: rewrite(name, file) for name, file in placed.items()}

    def describe_left_out(self, label: str) -> Iterator[str]:
        """Yield a note for each reason that an import does not go with the treatment."""
        for why, paths in self._left_out.items():
            yield f"An import in {label} names {join_names(list(paths))}, {why}."

    def _expand(
        self,
        file: Path,
        seen: set[Path],
        find_new_path: Callable[[Path], str | None],
        depth: int = 0,
        *,
        may_add: bool = True,
    ) -> str:
        """Return a file's text. Each import is pointed at its new path or, if it has none, replaced by its text."""
        text = decode_text_file(read_limited_file(file, str(file), limits.CONFIG_BYTES), str(file))
        appended = []

        def replace(found: re.Match[str]) -> str:
            written = found["path"]
            target = self._find_target(written, file, depth) if written else None
            if target is None or not (may_add or target.resolve() in {*seen, *map(Path.resolve, self.imported)}):
                return found[0]
            if path := find_new_path(target):
                is_same = posixpath.normpath(written.replace("\\ ", " ")) == path
                return found[0] if is_same else "@" + path.replace(" ", "\\ ")
            is_whole_line = not (text[found.start() - 1 : found.start()] + text[found.end() : found.end() + 1]).strip(
                "\n"
            )
            if target.resolve() in seen:
                return "" if is_whole_line else written
            seen.add(target.resolve())
            if may_add:
                self.imported.append(target)
            inner = self._expand(target, seen, find_new_path, depth + 1, may_add=may_add).strip("\n") + "\n"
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
        is_inside = target.is_relative_to(self._project) and self.is_in_project(target)
        if not (os.path.isfile(target) or written.startswith("~/") or written.lower().endswith(PROSE_SUFFIXES)):
            return None  # such as @alice, or the package @types/node
        if not is_inside:
            why = _OUTSIDE
        elif not os.path.isfile(target):
            why = _MISSING
        elif self._guidance_only and not is_guidance_file(target.name):
            why = _OF_THE_TASK
        elif not self._is_shareable_text(target):
            why = _PRIVATE
        elif depth >= _MAX_DEPTH:
            why = _TOO_DEEP
        else:
            return target
        self._left_out.setdefault(why, {})[written] = None
        return None

    def _is_shareable_text(self, target: Path) -> bool:
        real = target.resolve()
        if ".git" in real.relative_to(self._project).parts or (real.name[0] == "." and not is_guidance_file(real.name)):
            return False  # such as .env
        return try_decode_text_file(read_limited_file(target, str(target), limits.CONFIG_BYTES)) is not None
