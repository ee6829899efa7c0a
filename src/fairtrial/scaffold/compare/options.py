"""The options of `init --compare` and `init --compare-model`, and the checks that need no file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fairtrial.config.arms import SeatResolver
from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import SecretScanMode, refuse_secrets
from fairtrial.mining.results import MineOptions
from fairtrial.trees.git import find_repository_root

DecideOn = Literal["checks", "tests"]


@dataclass(frozen=True)
class RepoOptions:
    """The folder that `--from-repo` names, how to mine it, and what the user chose to decide on."""

    path: Path
    mining: MineOptions
    decide_on: DecideOn | None = None

    def find_root(self) -> Path:
        """Return the top of the repository. Raise BadInput if there is no such folder."""
        if not self.path.is_dir():
            raise BadInput(f"--from-repo: there is no folder {self.path}. Name a git repository on this machine.")
        return find_repository_root(self.path.resolve()) or self.path.resolve()


@dataclass(frozen=True)
class CompareOptions:
    """What to compare, where the tasks come from, and what runs them."""

    treatments: tuple[Path, ...]  # several for the best of them, and none with `compare_model`
    against: str | None = None
    evals: Path | None = None
    repo: RepoOptions | None = None
    sham: bool = False
    agent: str | None = None
    model: str | None = None
    jobs: int | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    ablate: bool = False
    compare_model: str | None = None

    @property
    def is_selection(self) -> bool:
        """Whether the experiment picks the best of several variants."""
        return len(self.treatments) > 1

    @property
    def models(self) -> tuple[str, ...]:
        """The models that are named for the arms, with the control's first."""
        return tuple(filter(None, [self.model, self.compare_model]))

    @property
    def repo_path(self) -> Path | None:
        """The folder that `--from-repo` names, in which the other paths are looked for too."""
        return self.repo.path if self.repo else None

    def check(self) -> None:
        """Raise BadInput for flags that contradict each other, and for a value that is a secret or of no use."""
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
        if self.compare_model is not None:
            self._check_two_models(self.compare_model)
        elif self.ablate:
            self._check_ablation()
        elif self.is_selection and self.sham:
            raise BadInput("--sham stands in for one treatment, and --compare names several. Leave it out.")

    def _check_two_models(self, cheaper: str) -> None:
        if not (cheaper.strip() and cheaper.isprintable()):
            raise BadInput("--compare-model must be a model's name.")
        if self.model is None:
            raise BadInput(f"--compare-model needs --model: the model that you use now, which {cheaper} would replace.")
        if self.model.strip().lower() == cheaper.strip().lower():
            raise BadInput(f"--model and --compare-model both name {cheaper}. Give --compare-model the cheaper model.")
        if self.treatments:
            raise BadInput(
                "--compare and --compare-model each say what to test, and an experiment changes one thing. Keep one. "
                "To give both models a skill or instructions, add `skills` or `files` under [defaults] afterwards."
            )
        for flag, is_given in {"--against": self.against, "--ablate": self.ablate, "--sham": self.sham}.items():
            if is_given:
                raise BadInput(f"{flag} is for the treatment of --compare, and --compare-model has none. Leave it out.")

    def _check_ablation(self) -> None:
        if self.is_selection:
            raise BadInput("--ablate splits one file, and --compare names several. Keep one, or leave out --ablate.")
        for flag, is_given in {"--against": self.against, "--sham": self.sham}.items():
            if is_given:
                raise BadInput(f"--ablate compares each section with its absence, so it takes no {flag}. Keep one.")
