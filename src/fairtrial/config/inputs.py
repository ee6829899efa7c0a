"""Reads an experiment's input files from its folder or from a record, and explains any mistake in their TOML."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fairtrial.config.schema import FolderKey, GitFolder, TomlTable
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed, suggest_spelling
from fairtrial.core.text import decode_text_file, shorten_to_line
from fairtrial.model.experiment import ImageSource
from fairtrial.trees import git
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import Tree, load_tree, store_tree

TableT = TypeVar("TableT", bound=TomlTable)

_EXPECTED_TYPES = {
    "string_type": "text in quotes",
    "int_type": "a whole number, with no quotes",
    "float_type": "a number such as 0.1, with no quotes",
    "bool_type": "true or false, with no quotes",
    "list_type": "a list in [brackets]",
    "dict_type": "a table",
    "model_type": "a table",
}


def read_limited_file(path: Path, name: str, max_bytes: int) -> bytes:
    """Return a file's content. Raise BadInput, calling it `name`, if it is missing, unreadable or too large."""
    try:
        if not path.is_file():
            raise BadInput(f"{name} is missing. Create it.")
        if path.stat().st_size > max_bytes:
            raise BadInput(f"{name} is larger than the limit of {limits.format_megabytes(max_bytes)}. Shorten it.")
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}.") from None


def parse_toml(data: bytes, name: str, model: type[TableT]) -> TableT:
    """Parse TOML and validate it as `model`. Raise BadInput with the line and the remedy for each mistake."""
    text = decode_text_file(data, name)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{name} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise BadInput(f"{name} is not valid TOML: {error}.{_syntax_hint(text, str(error))}") from None
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise BadInput(_describe_errors(error, table, text, name, model)) from None


def parse_json(data: bytes, name: str) -> Any:
    """Parse a JSON file. Raise BadInput with the line of any mistake."""
    text = decode_text_file(data, name)
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not valid JSON: {error}. JSON allows no comments or trailing commas.") from None


def _syntax_hint(text: str, error: str) -> str:
    position = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(position[1]) - 1] if position else ""
    if re.search("[“”‘’]", line):
        hint = 'Replace the curly quotes with straight ones (").'
    elif re.search("[\u00a0\u200b\ufeff\u202f]", line):
        hint = "The line holds an invisible or non-breaking space: type it again."
    elif re.search(r"=\s*\d+,\d", line):
        hint = "Write decimals with a point."
    elif "\\" in line:
        hint = "Put text that holds a backslash in 'single quotes'."
    else:
        hint = "Write key = value, once for each key, with text in quotes."
    return f"\n  {shorten_to_line(line, 120)}\n{hint}" if position else f" {hint}"


def _describe_errors(failure: ValidationError, table: Any, text: str, name: str, model: type[TomlTable]) -> str:
    found: dict[str, str] = {}
    # A union reports once for each form: the most specific complaint is the useful one.
    for error in sorted(failure.errors(), key=lambda error: (error["type"] in _EXPECTED_TYPES, -len(error["loc"]))):
        path, owner = _find_error_key(error, table, model)
        key = ".".join(path)
        if not any(other == key or other.startswith(key + ".") for other in found):
            found[key] = f"{name}{_describe_line(text, path)}: {_describe_error(error, key, path[-1], owner)}"
    return "\n".join(list(found.values())[:10])


def _describe_error(error: ErrorDetails, key: str, last: str, owner: type[TomlTable]) -> str:
    kind = error["type"]
    if kind == "extra_forbidden":
        return f"unknown key '{key}'. {suggest_spelling(last, owner.model_fields)}"
    if kind == "missing":
        return f"'{key}' is missing. Add it."
    value = shorten_to_line(repr(error["input"]), 60) if isinstance(error["input"], str | int | float) else "this"
    if kind in _EXPECTED_TYPES:
        return f"'{key}' must be {_EXPECTED_TYPES[kind]}, not {value}."
    if error["loc"][-1] == "[key]" or last.endswith("_env"):
        value = "that"  # it may be a secret, pasted in the wrong place
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return f"'{key}' cannot be {value}: {reason[0].lower()}{reason[1:]}."


def _find_error_key(error: ErrorDetails, table: Any, model: type[TomlTable]) -> tuple[list[str], type[TomlTable]]:
    """Return the keys that lead to an error, less pydantic's labels, and the type of the table that holds the last."""
    path: list[str] = []
    owner, shape = model, model
    for step in error["loc"]:
        missing = error["type"] == "missing" and step == error["loc"][-1]
        if isinstance(table, dict) and (step in table or missing):
            path.append(str(step))
            table = table.get(step)
            owner, shape = _field_type(shape, str(step), owner)
    return path, owner


def _field_type(shape: Any, key: str, owner: type[TomlTable]) -> tuple[type[TomlTable], Any]:
    for form in _nested_types(shape):
        if get_origin(form) is dict:
            return owner, get_args(form)[1]
        if isinstance(form, type) and issubclass(form, TomlTable):
            return form, form.model_fields[key].annotation if key in form.model_fields else None
    return owner, None


def _nested_types(shape: Any) -> Iterator[Any]:
    yield shape
    for part in get_args(shape):
        yield from _nested_types(part)


def _describe_line(text: str, path: list[str]) -> str:
    """Return ", line N" for the line on which the longest part of `path` is written, or "" if there is none."""
    best, number, table = 0, 0, []
    for index, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[([^\[\]]+)\]\s*(#|$)", line):
            here = table = [part.strip(" \"'") for part in header[1].split(".")]
        elif key := re.match(r"\s*([^=#]+?)\s*=", line):
            here = table + [part.strip(" \"'") for part in key[1].split(".")]
        else:
            continue
        depth = min(len(here), len(path))
        if here[:depth] == path[:depth] and depth > best:
            best, number = depth, index
    return f", line {number}" if number else ""


class InputReader:
    """Reads an experiment's input files and folders into a blob store, and lists the hash of each in `inputs`."""

    def __init__(self, root: Path, blobs: BlobStore) -> None:
        self.root, self.blobs = root, blobs
        self.inputs: dict[str, str] = {}  # name -> hash; the name of a folder ends in a slash
        # Left out of any folder or commit that holds them, lest a starting tree carry its own suite.
        self.private_paths: Sequence[Path] = ()

    def relative_name(self, path: Path) -> str:
        """Return the name under which `path` is an input: its path relative to the experiment's folder."""
        return os.path.relpath(path, self.root)

    def exists(self, base: Path, name: str) -> bool:
        """Return whether `base` holds `name`, which ends in a slash if it is meant to be a folder."""
        return (base / name).exists()

    def is_folder(self, path: Path) -> bool:
        """Return whether `path` is a folder."""
        return path.is_dir()

    def glob(self, pattern: str) -> list[Path]:
        """List the paths in the experiment's folder that match `pattern`."""
        return list(self.root.glob(pattern))

    def read_toml(self, path: Path, model: type[TableT]) -> TableT:
        """Read a TOML input, and validate it as `model`."""
        return parse_toml(self.read_file(path, limits.CONFIG_BYTES), self.relative_name(path), model)

    def read_text(self, path: Path, max_bytes: int) -> str:
        """Read a text input, in any encoding that fairtrial accepts."""
        return decode_text_file(self.read_file(path, max_bytes), self.relative_name(path))

    def read_file(self, path: Path, max_bytes: int, name: str | None = None) -> bytes:
        """Read and store an input file, under `name` or else its relative path. Return its content."""
        name = name or self.relative_name(path)
        data = read_limited_file(path, name, max_bytes)
        self.inputs[name] = self.blobs.put(data)
        return data

    def store_tools(self, folder: Path, name: str) -> str:
        """Store a method's programs as executable, since an installer may drop their mode. Return the tree's hash."""
        files = read_folder(folder, self.blobs).items()
        tree = {path: entry._replace(kind="exec") if entry.kind == "file" else entry for path, entry in files}
        self.inputs[name] = store_tree(tree, self.blobs)
        return self.inputs[name]

    def store_folder(self, folder: FolderKey, base: Path, where: str) -> str:
        """Store a folder, which the key `where` names relative to `base`, and return its tree's hash."""
        if isinstance(folder, GitFolder):
            location = base / os.path.expanduser(folder.git)
            name = f"{self.relative_name(location)}@{folder.commit}:{folder.path.strip('/')}/"
        else:
            location = base / os.path.expanduser(folder)
            name = f"{self.relative_name(location)}/"
        if name in self.inputs:
            return self.inputs[name]
        if not location.is_dir():
            raise BadInput(f"{where}: there is no folder {self.relative_name(location)}. Create it, or fix the path.")
        if isinstance(folder, GitFolder):
            tree = self._export_commit(folder, location.resolve(), where)
        else:
            private = self._private_prefixes(location.resolve())
            tree = read_folder(location.resolve(), self.blobs, lambda path: f"{path}/".startswith(private))
        self.inputs[name] = store_tree(tree, self.blobs)
        return self.inputs[name]

    def _export_commit(self, folder: GitFolder, location: Path, where: str) -> Tree:
        path = os.path.normpath(folder.path or ".").strip("/").removeprefix("./")
        path = "" if path == "." else path
        try:
            tree = git.read_commit_tree(location, folder.commit, path, self.blobs)
        except git.GitFailed as error:
            raise BadInput(
                f"{where}: cannot export '{folder.commit}:{path}' from {folder.git} ({error}). "
                "Name a repository, a commit that it has fetched, and a folder in that commit."
            ) from None
        private = self._private_prefixes((git.find_repository_root(location) or location) / path)
        return {name: entry for name, entry in tree.items() if not f"{name}/".startswith(private)}

    def _private_prefixes(self, location: Path) -> tuple[str, ...]:
        inside = (path for path in self.private_paths if path != location and path.is_relative_to(location))
        return tuple(f"{path.relative_to(location)}/" for path in inside)


class FrozenInputReader(InputReader):
    """An InputReader that serves a registration's inputs from a record's blobs, and never opens a path.

    A stranger may have chosen the paths, so they serve only as names. What the loader stores goes to `scratch`.
    """

    def __init__(self, inputs: Mapping[str, str], record: BlobStore, scratch: BlobStore) -> None:
        super().__init__(Path(), scratch)
        self.inputs, self._record = dict(inputs), record

    def relative_name(self, path: Path) -> str:
        return os.path.normpath(path)

    def exists(self, base: Path, name: str) -> bool:
        return self.relative_name(base / name) + ("/" if name.endswith("/") else "") in self.inputs

    def is_folder(self, path: Path) -> bool:
        return f"{self.relative_name(path)}/" in self.inputs

    def glob(self, pattern: str) -> list[Path]:
        return []

    def read_file(self, path: Path, max_bytes: int, name: str | None = None) -> bytes:
        return self._record.read(self._frozen_hash(name or self.relative_name(path)))

    def store_tools(self, folder: Path, name: str) -> str:
        return self._frozen_hash(name)

    def store_folder(self, folder: FolderKey, base: Path, where: str) -> str:
        return self._frozen_hash(f"{self.relative_name(base / str(folder))}/")

    def _frozen_hash(self, name: str) -> str:
        if name not in self.inputs:
            raise CheckFailed(f"{name} is not among the frozen inputs.")
        return self.inputs[name]


def image_from_dockerfile(context: str, dockerfile: str, reader: InputReader) -> ImageSource:
    """Return the image source that builds the file `dockerfile` in the stored folder `context`."""
    tree = load_tree(context, reader.blobs)
    if dockerfile not in tree or tree[dockerfile].kind == "link":
        raise BadInput(f"{dockerfile} must be a plain file in its folder. Copy it there.")
    return ImageSource(context=store_tree({**tree, "Dockerfile": tree[dockerfile]}, reader.blobs))
