"""Where an experiment and its record are. Reading a record needs this, and nothing that runs trials."""

import os
from dataclasses import dataclass
from pathlib import Path

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class ExperimentPaths:
    """The folder of an experiment, and the folder of its record."""

    root: Path
    record: Path

    @classmethod
    def from_folder(cls, folder: StrPath, record: StrPath | None = None) -> "ExperimentPaths":
        """Resolve the paths that a user gave. The record is in FOLDER/record unless another is named."""
        root = Path(folder).expanduser().resolve()
        root = root.parent if root.name == "experiment.toml" else root
        return cls(root, Path(record).expanduser().resolve() if record else root / "record")
