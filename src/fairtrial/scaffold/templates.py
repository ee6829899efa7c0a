"""Lists the bundled example experiments, and copies one into a folder."""

import shutil
import tomllib
from pathlib import Path

from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.core.text import join_names
from fairtrial.trees.git import disable_line_ending_conversion

BUNDLED_FOLDER = Path(__file__).parent.parent / "bundled"
# In a template, this file maps further folders of the experiment to the bundled ones that they copy.
# Its key `leave_out` lists folders within those that the experiment does not get.
_PARTS_FILE = "parts.toml"
AUTHORING_TEMPLATE = "authoring"  # a skill and no experiment, so that it can be added to one


def list_template_names() -> list[str]:
    """Return the sorted names of the templates that `init --template` can copy."""
    return sorted([AUTHORING_TEMPLATE, *(path.parent.name for path in BUNDLED_FOLDER.glob("*/experiment.toml"))])


def copy_template(name: str, folder: Path) -> None:
    """Copy the bundled experiment `name` into `folder`. Raise BadInput if that would overwrite a file."""
    if name not in list_template_names():
        raise BadInput(f"There is no template '{name}'. {suggest_spelling(name, list_template_names())}")
    files = _list_files(BUNDLED_FOLDER / name)
    if parts := files.pop(Path(_PARTS_FILE), None):
        sources = tomllib.loads(parts.read_text())
        left_out = sources.pop("leave_out", ())
        for target, source in sources.items():
            files |= {target / path: file for path, file in _list_files(BUNDLED_FOLDER / source).items()}
        files = {path: file for path, file in files.items() if not any(map(path.is_relative_to, left_out))}
    if taken := [str(path) for path in files if (folder / path).exists()]:
        raise BadInput(f"{folder} already holds {join_names(taken, 3)}. Nothing was changed: name a new folder.")
    for path, file in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / path)
        if file.read_bytes().startswith(b"#!"):  # an installer may have dropped the mode
            (folder / path).chmod(0o755)
    disable_line_ending_conversion(folder)


def _list_files(root: Path) -> dict[Path, Path]:
    found = (path for path in sorted(root.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(root): path for path in found}


def is_copy_of_template(name: str, folder: Path) -> bool:
    """Return whether `folder` already holds a copy of this template, so that a second `demo` resumes the first."""
    file = folder / "experiment.toml"
    original = BUNDLED_FOLDER / name / file.name
    return file.is_file() and file.read_bytes().split(b"\n")[:2] == original.read_bytes().split(b"\n")[:2]
