"""A new experiment before it is written: its arms, tasks, judge and size."""

import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fairtrial.config.load import EXPERIMENT_FILE, load_experiment
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.errors import BadInput
from fairtrial.core.front_matter import split_front_matter
from fairtrial.core.text import join_names, try_decode_text_file
from fairtrial.model.experiment import Task
from fairtrial.scaffold.compare import removal
from fairtrial.scaffold.compare.agent_and_judge import choose_judge, find_version_to_install
from fairtrial.scaffold.compare.experiment_file import FOLDER_BY_ARM, ExperimentSettings, render_experiment_toml
from fairtrial.scaffold.compare.options import CompareOptions
from fairtrial.scaffold.compare.sham import build_sham_files
from fairtrial.scaffold.compare.tasks import EXAMPLE_TASK, EXAMPLE_TASK_NAME, is_example, store_task_files
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.scaffold.compare.versions import Versions
from fairtrial.scaffold.evals import EvalSet
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.tree import Tree, load_tree

TRIGGERS_FOLDER = "triggers"
_MINED_REPEATS = 5
_ADVISED_TASKS = 5
_MOST_TRIGGER_REPEATS = 3  # a rate's interval counts each prompt once, so more would only be paid for
_USUAL_TRIALS = 60  # what most authors can afford
# The default of ten points is out of reach of a small design, in which equal arms could then never get a verdict.
# At these margins, simulated equal arms with four checks a task are called equivalent about nine times in ten.
_MARGIN_UNDER_BLOCKS = {40: 0.25, 150: 0.2}


class Draft:
    """The files of a new experiment, with notes for the user on the choices in them."""

    def __init__(self, versions: Versions, evals: EvalSet, options: CompareOptions, blobs: BlobStore) -> None:
        self._versions, self._evals, self._options, self._blobs = versions, evals, options, blobs
        self._project = ""
        self._arm_notes: list[str] = []
        self._tasks = {name: store_task_files(files, blobs) for name, files in evals.tasks.items()}
        self._arms = self._define_arms()
        self._judge = choose_judge(versions.agent, options.model, options.base_url) if evals.needs_judge else None
        self._known: set[str] = set()  # where the repository keeps the treatment
        self.removed: set[str] = set()
        for tree in self._tasks.values():
            self._remove_treatment_from({p.removeprefix("repo/"): e for p, e in tree.items() if p.startswith("repo/")})
        self._triggers: Draft | None = None
        if evals.trigger_tasks:
            triggers = EvalSet(evals.trigger_tasks, only_triggers=True, setup=evals.setup)
            self._triggers = Draft(versions, triggers, replace(options, repo=None, sham=False), blobs)

    @property
    def notes(self) -> list[str]:
        """What the user should know of the arms, the trees and the judge."""
        notes = [*self._arm_notes, *(self._triggers.notes if self._triggers else ())]
        if self.removed:
            notes.append(f"The tasks' own trees hold {join_names(sorted(self.removed), 10)}, which no arm will see.")
        if staying := sorted(filter(removal.is_readme_or_contributing, self._known)):
            notes.append(
                f"{join_names(staying)} stays in every tree, as a build may need it. "
                "The control can read it if it looks."
            )
        return [*notes, self._judge.note] if self._judge else notes

    def add_mined_tasks(self, tasks: Mapping[str, Task], repository: Path) -> None:
        """Take the treatment out of the trees of tasks that were mined from `repository`."""
        self._project = os.fsencode(repository.name).decode(errors="replace")
        self._known = {path for each in self._versions for path in removal.find_paths_in_history(each, repository)}
        for task in tasks.values():
            self._remove_treatment_from(load_tree(task.repo, self._blobs))

    def list_parts(self) -> dict[str, Tree]:
        """Return the content of each folder to write, by its path in the experiment."""
        parts = {FOLDER_BY_ARM[arm]: treatment.files for arm, treatment in self._arms.items() if treatment}
        parts |= {f"tasks/{name}": tree for name, tree in self._tasks.items()}
        return parts | ({TRIGGERS_FOLDER: self._triggers._build_tree()} if self._triggers else {})

    def render(self) -> str:
        """Return the text of experiment.toml."""
        options, versions, repo = self._options, self._versions, self._options.repo
        removed = set(self.removed)
        if repo:  # also what no task holds yet, so that tasks which are added later lack it too
            competing = {path for each in versions for path in removal.list_competing_files(each, versions.agent)}
            removed |= {path for path in self._known | competing if not removal.is_readme_or_contributing(path)}
        repeats, margin = (_MINED_REPEATS, None) if repo else self._choose_size()
        name = f"{self._project} {versions.new.label.removeprefix('the ')}"
        settings = ExperimentSettings(
            name=f"{name} triggers" if self._evals.only_triggers else name,
            question=self._phrase_question(),
            arms=self._arms,
            defaults={
                "agent": versions.agent.name,
                "agent_version": find_version_to_install(versions.agent),
                "model": options.model,
                "base_url": options.base_url,
                "api_key_env": options.api_key_env,
                "setup": self._evals.setup,
            },
            repeats=repeats,
            margin=margin,
            jobs=options.jobs,
            timeout=None if repo else self._evals.timeout,
            removed=removed,
            judge=self._judge,
            is_from_repo=repo is not None,
        )
        return render_experiment_toml(settings)

    def check_loads(self, scratch: Path) -> None:
        """Raise BadInput if the experiment would not load, by writing it to the new folder `scratch`."""
        tree = dict(self._build_tree())
        if not self._tasks:  # its tasks are yet to be mined
            stand_in = store_task_files({"instruction.md": EXAMPLE_TASK["instruction.md"]}, self._blobs)
            tree |= {f"tasks/{EXAMPLE_TASK_NAME}/{path}": entry for path, entry in stand_in.items()}
        checkout_tree(tree, scratch, self._blobs)
        try:
            for folder in (scratch, scratch / TRIGGERS_FOLDER) if self._triggers else (scratch,):
                load_experiment(folder, folder / "record", self._blobs)
        except BadInput as error:
            raise BadInput(f"Nothing was written, since the experiment would not load. {error}") from None

    def _build_tree(self) -> Tree:
        tree = {f"{name}/{path}": entry for name, part in self.list_parts().items() for path, entry in part.items()}
        return {**tree, **store_task_files({EXPERIMENT_FILE: self.render().encode()}, self._blobs)}

    def _choose_size(self) -> tuple[int, float | None]:
        """Return the repeats that give about the usual number of trials, and a margin if the default is too narrow."""
        tasks = _ADVISED_TASKS if is_example(self._evals) else len(self._tasks)
        arms = min(len(self._arms), 2)  # a sham is a further comparison, and takes no trials from the first
        repeats = math.ceil(_USUAL_TRIALS / (tasks * arms))
        repeats = max(min(repeats, _MOST_TRIGGER_REPEATS) if arms == 1 else repeats, self._evals.repeats or 1)
        margins = [margin for blocks, margin in _MARGIN_UNDER_BLOCKS.items() if tasks * repeats < blocks]
        return repeats, margins[0] if margins and arms > 1 else None

    def _define_arms(self) -> dict[str, Treatment | None]:
        new, old = self._versions.new, self._versions.old
        if self._evals.only_triggers:
            return self._define_trigger_arms()
        arms: dict[str, Treatment | None] = {"old": old, "new": new} if old else {"without": None, "with": new}
        if self._options.sham:
            arms["sham"] = replace(new, files=build_sham_files(new, self._blobs))
        return arms

    def _define_trigger_arms(self) -> dict[str, Treatment | None]:
        """Return the arms of a trigger set. An arm without the skill could never load it, so there is none."""
        new, old = self._versions.new, self._versions.old
        if self._options.sham:
            raise BadInput("--sham keeps a skill's description, which is all that a trigger set tests. Leave it out.")
        if old is None:
            return {"with": new}
        if lacking := sorted(self._list_checked_skills() & (new.skills.keys() - old.skills.keys())):
            reason = f"The old version has no skill named {join_names(lacking)}"
        elif not (new.other_parts or old.other_parts) and self._read_descriptions(new) == self._read_descriptions(old):
            reason = "Both versions have the same description"
        else:
            return {"old": old, "new": new}
        self._arm_notes.append(f"{reason}, so the trigger set runs on the new one alone, for rates and no verdict.")
        return {"new": new}

    def _list_checked_skills(self) -> set[str]:
        tables = (tomllib.loads(files["task.toml"].decode())["checks"] for files in self._evals.tasks.values())
        return {check["skill"].rpartition(":")[2] for checks in tables for check in checks.values()}

    def _read_descriptions(self, treatment: Treatment) -> set[str]:
        """Return each skill's front matter, which is all that an agent sees of it before loading it."""
        entries = (entry for path, entry in treatment.files.items() if path.endswith(f"/{SKILL_FILE}"))
        texts = (try_decode_text_file(self._blobs.read(entry.blob)) or "" for entry in entries)
        return {split_front_matter(text)[0] or text for text in texts}

    def _remove_treatment_from(self, tree: Tree) -> None:
        for treatment in self._versions:
            self.removed |= removal.find_paths_to_remove(
                treatment, self._versions.agent, self._known, tree, self._blobs
            )

    def _phrase_question(self) -> str:
        agent, label, is_old = self._versions.agent.name, self._versions.new.label, "old" in self._arms
        if self._evals.only_triggers and is_old:
            return f"Does {agent} load the new version of {label} at the right times more often than the old?"
        if self._evals.only_triggers:
            return f"Does {agent} load {label} when it should, and only then?"
        work = f"solve {self._project}'s tasks better" if self._project else "do better"
        return f"Does {agent} {work} with " + (
            f"the new version of {label} than with the old?" if is_old else f"{label}?"
        )
