"""A new experiment before it is written: its arms, tasks, judge and size."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from fairtrial.config.load import EXPERIMENT_FILE, load_experiment
from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.errors import BadInput
from fairtrial.core.front_matter import split_front_matter
from fairtrial.core.text import join_names, try_decode_text_file
from fairtrial.model.experiment import Task
from fairtrial.scaffold.compare import question, removal
from fairtrial.scaffold.compare.agent_and_judge import choose_judge, find_version_to_install
from fairtrial.scaffold.compare.arm_names import name_models
from fairtrial.scaffold.compare.experiment_file import ExperimentSettings, choose_arm_folder, render_experiment_toml
from fairtrial.scaffold.compare.options import CompareOptions, DecideOn
from fairtrial.scaffold.compare.rule_checks import CHECKS_LAYER, RuleChecks
from fairtrial.scaffold.compare.rule_topics import read_treatment_rules
from fairtrial.scaffold.compare.sham import build_sham_files
from fairtrial.scaffold.compare.tasks import EXAMPLE_TASK, EXAMPLE_TASK_NAME, store_task_files
from fairtrial.scaffold.compare.treatment import Treatment
from fairtrial.scaffold.compare.versions import Versions
from fairtrial.scaffold.evals import EvalSet
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.checkout import checkout_tree
from fairtrial.trees.tree import Tree, load_tree

TRIGGERS_FOLDER = "triggers"
_MINED_TASK_STAND_IN = {
    "instruction.md": EXAMPLE_TASK["instruction.md"],
    "task.toml": b'suite.command = "true"\n',
    "references/careful/fix": b"",
}


class Draft:
    """The files of a new experiment, with notes for the user on the choices in them."""

    def __init__(self, versions: Versions, evals: EvalSet, options: CompareOptions, blobs: BlobStore) -> None:
        self._versions, self._evals, self._options, self._blobs = versions, evals, options, blobs
        self._project = ""
        self._arm_notes: list[str] = []
        self._tasks = {name: store_task_files(files, blobs) for name, files in evals.tasks.items()}
        self._mined: dict[str, Task] = {}
        self._model_by_arm: dict[str, str] = {}
        if options.compare_model:
            self._model_by_arm = dict(zip(name_models(*options.models), options.models, strict=True))
        self._arms = self._define_arms()
        self._asks = question.choose_question(versions, evals, options, blobs)
        judge = choose_judge(versions.agent, options.model, options.base_url, options.compare_model)
        self._judge = judge if evals.needs_judge else None
        self._spare_judge = None if evals.needs_judge else judge
        self._wanted_decider = question.choose_what_decides(versions, evals, options)
        rules = [read_treatment_rules(each, blobs) for each in versions] if options.repo else []
        self.rule_checks = RuleChecks(rules, has_transcript=versions.agent.calls_tools)
        self._known: set[str] = set()  # where the repository keeps the treatment
        self.removed: set[str] = set()
        for tree in self._tasks.values():
            self._remove_treatment_from({p.removeprefix("repo/"): e for p, e in tree.items() if p.startswith("repo/")})
        self._triggers: Draft | None = None
        if evals.trigger_tasks:
            triggers = EvalSet(evals.trigger_tasks, only_triggers=True, setup=evals.setup)
            if reason := self._explain_why_triggers_cannot_run(triggers):
                self._arm_notes.append(f"The trigger set is left out. {reason}")
            else:
                self._triggers = Draft(versions, triggers, replace(options, repo=None, sham=False), blobs)

    @property
    def has_trigger_experiment(self) -> bool:
        """Whether a trigger set is written as a second experiment, beside the one that grades the work."""
        return self._triggers is not None

    @property
    def notes(self) -> list[str]:
        """What the user should know of the arms, the trees and the judge."""
        notes = [*self._arm_notes, *(self._triggers.notes if self._triggers else ())]
        if self._asks == "no-loss" and self._versions.old:
            notes.append(
                "The new version is at most half as long as the old, so the question is whether it loses anything. "
                'To ask whether it is better, write asks = "gain".'
            )
        if self.removed:
            notes.append(f"The tasks' own trees hold {join_names(sorted(self.removed), 10)}, which no arm will see.")
        if staying := sorted(filter(removal.is_readme_or_contributing, self._known)):
            notes.append(
                f"{join_names(staying)} stays in every tree, as a build may need it. "
                "The control can read it if it looks."
            )
        if self._options.repo:
            notes += self._describe_decision()
            notes += self.rule_checks.describe(self._list_mined_checks(), decides=self._decider == "checks")
        return [*notes, self._judge.note] if self._judge else notes

    @property
    def _decider(self) -> DecideOn | None:
        """What decides. Checks can neither decide nor guard unless every task has one."""
        return None if self._list_tasks_without_checks() else self._wanted_decider

    def add_mined_tasks(self, tasks: Mapping[str, Task], repository: Path) -> None:
        """Take the treatment out of the trees of all the tasks that have so far been mined from `repository`."""
        if not self._mined:
            self._project = os.fsencode(repository.name).decode(errors="replace")
            self._known = {path for each in self._versions for path in removal.find_paths_in_history(each, repository)}
        for name in tasks.keys() - self._mined.keys():
            self._remove_treatment_from(load_tree(tasks[name].repo, self._blobs))
        self._mined = dict(tasks)

    def list_parts(self) -> dict[str, Tree]:
        """Return the content of each folder to write, by its path in the experiment."""
        variants = self._versions.variants if self._options.is_selection else {}
        parts = {
            choose_arm_folder(arm, is_variant=arm in variants): treatment.files
            for arm, treatment in self._arms.items()
            if treatment
        }
        parts |= {f"tasks/{name}": tree for name, tree in self._tasks.items()}
        return parts | ({TRIGGERS_FOLDER: self._triggers._build_tree()} if self._triggers else {})

    def render(self) -> str:
        """Return the text of experiment.toml."""
        options, versions, repo = self._options, self._versions, self._options.repo
        removed = set(self.removed)
        if repo:  # also what no task holds yet, so that tasks which are added later lack it too
            competing = {path for each in versions for path in removal.list_competing_files(each, versions.agent)}
            removed |= {path for path in self._known | competing if not removal.is_readme_or_contributing(path)}
        evals, is_comparison = self._evals, len(self._arms) > 1 or options.ablate
        repeats = question.choose_repeats(evals, options, is_comparison=is_comparison)
        tasks = len(self._mined) + len(self._tasks) if repo else question.count_tasks_to_size_for(evals, options)
        defaults = {
            "agent": versions.agent.name,
            "agent_version": find_version_to_install(versions.agent),
            "model": options.model,
            "base_url": options.base_url,
            "api_key_env": options.api_key_env,
            "setup": evals.setup,
        }
        if self._model_by_arm:
            del defaults["model"]
        tables = self.rule_checks.build_tables(self._list_mined_checks(), question.count_judged_checks(evals))
        checks = sum(len(task.checks) for task in self._mined.values()) / max(len(self._mined), 1)
        checks += sum(check.layer == CHECKS_LAYER for check in tables.ran)
        decision = question.choose_decision(self._asks, evals, tasks * repeats, self._decider, checks)
        settings = ExperimentSettings(
            name=self._choose_name(),
            question=self._phrase_question(),
            arms=self._arms,
            defaults=defaults,
            repeats=repeats,
            decision=decision if is_comparison else None,
            selection_repeats=question.choose_selection_repeats(evals, options) if options.is_selection else None,
            model_by_arm=self._model_by_arm,
            is_ablation=options.ablate,
            jobs=options.jobs,
            timeout=None if repo else self._evals.timeout,
            removed=removed,
            judge=self._judge,
            is_from_repo=repo is not None,
            checks=tables,
            spare_judge=self._spare_judge,
        )
        return render_experiment_toml(settings)

    def check_loads(self, scratch: Path) -> None:
        """Raise BadInput if the experiment would not load, by writing it to the new folder `scratch`."""
        tree = dict(self._build_tree())
        if not self._tasks:  # its tasks are yet to be mined
            stand_in = store_task_files(_MINED_TASK_STAND_IN, self._blobs)
            tree |= {f"tasks/{EXAMPLE_TASK_NAME}/{path}": entry for path, entry in stand_in.items()}
        checkout_tree(tree, scratch, self._blobs)
        try:
            for folder in (scratch, scratch / TRIGGERS_FOLDER) if self._triggers else (scratch,):
                load_experiment(folder, folder / "record", self._blobs)
        except BadInput as error:
            raise BadInput(f"Nothing was written, since the experiment would not load. {error}") from None

    def _list_mined_checks(self) -> list[str]:
        return sorted({check.name for task in self._mined.values() for check in task.checks})

    def _list_tasks_without_checks(self) -> list[str]:
        if self.rule_checks.has_deciding_check:
            return []
        return [name for name, task in self._mined.items() if not any(CHECKS_LAYER in c.layers for c in task.checks)]

    def _describe_decision(self) -> Iterator[str]:
        if names := self._list_mined_checks():
            yield f"The mined tasks have the checks {join_names(names)}, each where the real fix passes it."
        if self._wanted_decider and (lacking := self._list_tasks_without_checks()):
            yield f"There is no check for {join_names(lacking)}, so the hidden tests alone decide."
        elif self._decider == "checks" and self._options.ablate:
            yield (
                "The checks decide. An ablation takes no guard, so a section can help them and still cost correctness. "
                "To decide on the hidden tests, add --decide-on tests."
            )
        elif self._decider == "checks":
            yield "The checks decide, with the hidden tests as a guard. For the reverse, add --decide-on tests."
        elif self._decider and not self._options.ablate:
            yield "The hidden tests decide, with the checks as a guard."
        elif self._tasks:
            yield "The hidden tests and the evals' own checks decide. Other checks are only reported."
        else:
            yield "The hidden tests decide. The checks are only reported, unless you add --decide-on checks."

    def _build_tree(self) -> Tree:
        tree = {f"{name}/{path}": entry for name, part in self.list_parts().items() for path, entry in part.items()}
        return {**tree, **store_task_files({EXPERIMENT_FILE: self.render().encode()}, self._blobs)}

    def _define_arms(self) -> dict[str, Treatment | None]:
        versions = self._versions
        if self._evals.only_triggers:
            return self._define_trigger_arms()
        if self._model_by_arm:
            return dict.fromkeys(self._model_by_arm)
        if self._options.ablate:
            return dict(versions.variants)
        arms = {versions.control: versions.old, **versions.variants}
        if self._options.sham:
            (new,) = versions.variants.values()
            arms["sham"] = replace(new, files=build_sham_files(new, self._blobs))
        return arms

    def _define_trigger_arms(self) -> dict[str, Treatment | None]:
        """Return the arms of a trigger set. An arm without the skill could never load it, so there is none."""
        versions = self._versions
        if self._options.sham:
            raise BadInput("--sham keeps a skill's description, which is all that a trigger set tests. Leave it out.")
        if reason := self._explain_why_triggers_cannot_run(self._evals):
            raise BadInput(f"The evals are only a trigger set. {reason} Or name other evals with --evals.")
        if versions.old is None:
            return dict(versions.variants)
        if reason := self._explain_why_triggers_cannot_differ(versions.old, self._evals):
            self._arm_notes.append(f"{reason}, so the trigger set runs on the new one alone, for rates and no verdict.")
            return dict(versions.variants)
        return {versions.control: versions.old, **versions.variants}

    def _explain_why_triggers_cannot_run(self, triggers: EvalSet) -> str | None:
        """Return why this kind of experiment can learn nothing from a trigger set, with the remedy, or None."""
        if self._options.compare_model:
            return "Neither model is given a skill to load. Test the skill with --compare."
        if self._options.ablate:
            return "It tests the description, which every trial of an ablation has. Run it without --ablate."
        if not self._options.is_selection:
            return None
        if self._versions.old is None:
            return "A control without the skill could never load it. Name the current version with --against."
        reason = self._explain_why_triggers_cannot_differ(self._versions.old, triggers)
        return reason and f"{reason}. Give every version the same name, and each variant a description of its own."

    def _explain_why_triggers_cannot_differ(self, old: Treatment, triggers: EvalSet) -> str | None:
        versions, is_selection = self._versions, self._options.is_selection
        checked = _list_checked_skills(triggers) & {name for new in versions.variants.values() for name in new.skills}
        holders = {"The old version": old} | {f"The variant {arm}": new for arm, new in versions.variants.items()}
        for holder, treatment in holders.items():
            if lacking := sorted(checked - treatment.skills.keys()):
                return f"{holder} has no skill named {join_names(lacking)}"
        if any(each.other_parts or self._read_descriptions(each) != self._read_descriptions(old) for each in versions):
            return None
        return f"{'All' if is_selection else 'Both'} versions have the same description"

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

    def _choose_name(self) -> str:
        subject = self._versions.label.removeprefix("the ")
        if self._model_by_arm:
            subject = " against ".join(reversed(self._model_by_arm))
        elif self._options.ablate:
            subject += " sections"
        elif self._options.is_selection:
            subject += " variants"
        return f"{self._project} {subject}{' triggers' if self._evals.only_triggers else ''}"

    def _phrase_question(self) -> str:
        options, versions = self._options, self._versions
        agent, label, has_old = versions.agent.name, versions.label, versions.old and len(self._arms) > 1
        new = f"the best of {len(versions.variants)} versions of {label}" if options.is_selection else None
        new = new or (f"the new version of {label}" if has_old else label)
        if self._evals.only_triggers and has_old:
            return f"Does {agent} load {new} at the right times more often than the old?"
        if self._evals.only_triggers:
            return f"Does {agent} load {label} when it should, and only then?"
        work = f"solve {self._project}'s tasks" if self._project else "do"
        if self._decider == "checks":
            work = f"follow {self._project}'s conventions"
        if options.compare_model:
            return f"Does {agent} {work} as well with {options.compare_model} as with {options.model}?"
        if options.ablate:
            return f"Which sections of {label} make {agent} {work} better, or worse?"
        if self._asks == "no-loss":
            return f"Does {agent} {work} as well with {new} as with the old?"
        return f"Does {agent} {work} better with {new}{' than with the old' if has_old else ''}?"


def _list_checked_skills(triggers: EvalSet) -> set[str]:
    tables = (tomllib.loads(files["task.toml"].decode())["checks"] for files in triggers.tasks.values())
    return {check["skill"].rpartition(":")[2] for checks in tables for check in checks.values()}
