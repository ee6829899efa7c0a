import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fairtrial.config.inputs import TableT, parse_toml, read_limited_file
from fairtrial.config.schema import FolderKey, GitFolder
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, CheckFailed
from fairtrial.core.text import decode_text_file
from fairtrial.model.experiment import ImageSource
from fairtrial.trees import git
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.scan import read_folder
from fairtrial.trees.tree import Tree, load_tree, store_tree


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

    def glob(self, pattern: str) -> list[Path]:
        return []

    def read_file(self, path: Path, max_bytes: int, name: str | None = None) -> bytes:
        return self._record.read(self._look_up(name or self.relative_name(path)))

    def store_tools(self, folder: Path, name: str) -> str:
        return self._look_up(name)

    def store_folder(self, folder: FolderKey, base: Path, where: str) -> str:
        return self._look_up(f"{self.relative_name(base / str(folder))}/")

    def _look_up(self, name: str) -> str:
        if name not in self.inputs:
            raise CheckFailed(f"{name} is not among the frozen inputs.")
        return self.inputs[name]


def image_from_dockerfile(context: str, dockerfile: str, reader: InputReader) -> ImageSource:
    """Return the image source that builds the file `dockerfile` in the stored folder `context`."""
    tree = load_tree(context, reader.blobs)
    if dockerfile not in tree or tree[dockerfile].kind == "link":
        raise BadInput(f"{dockerfile} must be a plain file in its folder. Copy it there.")
    return ImageSource(context=store_tree({**tree, "Dockerfile": tree[dockerfile]}, reader.blobs))
