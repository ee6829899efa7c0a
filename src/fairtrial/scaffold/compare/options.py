"""The options of `init --compare`, and the checks that need no file."""

from dataclasses import dataclass
from pathlib import Path

from fairtrial.config.arms import SeatResolver
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import SecretScanMode, refuse_secrets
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

    @property
    def repo_path(self) -> Path | None:
        """The folder that `--from-repo` names, in which the other paths are looked for too."""
        return self.repo.path if self.repo else None

    def check(self) -> None:
        """Raise BadInput for a value that experiment.toml could not hold, or that is a secret."""
        if self.against is not None and not self.against.strip():
            raise BadInput("--against is empty. Name the old version's path, or a git revision such as main.")
        if self.model is not None and not (self.model.strip() and self.model.isprintable()):
            raise BadInput("--model must be a model's name. Leave it out to let the agent choose.")
        if self.base_url is not None:
            SeatResolver({}).resolve_phase_seats({"base_url": self.base_url or " "}, "--base-url")
        if (name := self.api_key_env) is not None:
            remedy = "Give the name of the variable that holds the key, such as MY_KEY, and not the key."
            refuse_secrets(name, SecretScanMode.SETTINGS, "--api-key-env", remedy)
            if not (name.isascii() and name.isidentifier()):
                raise BadInput(f"--api-key-env takes letters, digits and _. {remedy}")
