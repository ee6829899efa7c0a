"""The options of `init --compare`."""

from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.errors import BadInput
from fairtrial.mining.results import MineOptions
from fairtrial.trees.git import find_repository_root


@dataclass(frozen=True)
class RepoOptions:
    """The folder that `--from-repo` names, and how to mine it."""

    path: Path
    mining: MineOptions

    def find_root(self) -> Path:
        """Return the top of the repository. Raise BadInput if there is no such folder."""
        if not self.path.is_dir():
            raise BadInput(f"--from-repo: there is no folder {self.path}. Name a git repository on this machine.")
        return find_repository_root(self.path.resolve()) or self.path.resolve()


@dataclass(frozen=True)
class CompareOptions:
    """What to compare, where the tasks come from, and what runs them."""

    treatment: Path
    against: str | None = None
    evals: Path | None = None
    repo: RepoOptions | None = None
    sham: bool = False
    agent: str | None = None
    model: str | None = None
    jobs: int | None = None
    base_url: str | None = None
    api_key_env: str | None = None
