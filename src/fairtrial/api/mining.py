"""`mine`."""

from pathlib import Path

from fairtrial.authoring.mining.outcome import Mined, MinedTask, MineOptions, Rejection
from fairtrial.running.control import Progress

__all__ = ["MineOptions", "Mined", "MinedTask", "Rejection", "mine"]


def mine(repo: Path, out: Path, options: MineOptions, progress: Progress | None = None) -> Mined:
    raise NotImplementedError
