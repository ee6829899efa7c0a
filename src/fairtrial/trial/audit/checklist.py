"""Works out from the frozen design what the audit looks for in the trials of one arm on one task.

Every phrase here is in the form that `normalize_words` gives.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cache

from fairtrial.config.skills import SKILL_FILE
from fairtrial.core.front_matter import front_matter_value, split_front_matter
from fairtrial.core.globs import matching_paths
from fairtrial.core.text import try_decode_text_file
from fairtrial.core.values import Value
from fairtrial.model.experiment import Arm, Experiment, Task, UptakeRule
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import Tree, load_tree, read_tree_text
from fairtrial.trial.audit import guidance
from fairtrial.trial.audit.guidance import ArmGuidance, ExpectedInstructions, searchable_text
from fairtrial.trial.audit.plugins import ExpectedPlugin
from fairtrial.trial.audit.sections import ExpectedSections, expect_sections

_TEST_NAME = re.compile(r"\b(?:def|func|fn|void) +([Tt]est\w{20,150})")
_PROJECT_NAMES = {"pyproject.toml": r'^name *= *"([\w.-]+)"', "package.json": r'^ {0,4}"name": *"([@\w./-]+)"'}
_MAX_TEST_NAMES = 60


class ExpectedSkill(Value):
    """A skill that the model must be offered, with the phrases by which a request shows it."""

    names: tuple[str, ...]  # its folder's, then any other that it gives itself
    description: str = ""  # its first words
    body: tuple[str, ...] = ()  # phrases that the model sees only once the skill is loaded
    listed: bool = True  # false if only a prompt, or work on certain paths, may bring it in
    is_empty: bool = False
    needs_description: bool = True  # false if it is enough that the model is shown its name
    # Only in a plugin, where `names` are the full ones. A short name may also be that of some other skill.
    short_names: tuple[str, ...] = ()
    path: str = ""  # of its file, under the agent's home


class ForeignTreatment(Value):
    """Another arm's skill or instruction file, with the phrases that would show it in this arm's requests."""

    name: str
    signs: tuple[tuple[str, ...], ...]  # the agent loaded it if a request holds every phrase of any one of these
    content: tuple[str, ...]  # the model read it if tool results hold all of these


class AnswerSeekingSigns(Value):
    """The paths, test names and addresses that would show an agent looking for a task's answers."""

    paths: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()  # hidden names that the agent was not given
    own_files: tuple[str, ...] = ()  # of the arm's methods, which may have a references/ of their own
    project: str = ""  # the name under which the task's project is published
    invited: tuple[str, ...] = ()  # addresses that the prompts name


class AuditChecklist(Value):
    """What the audit looks for in one arm's trials: its own treatments, other arms', use and cheating."""

    skills: tuple[ExpectedSkill, ...] = ()
    servers: tuple[str, ...] = ()
    plugins: tuple[ExpectedPlugin, ...] = ()
    subagents: tuple[ExpectedSkill, ...] = ()  # of the plugins, which are offered by description too
    instructions: tuple[ExpectedInstructions, ...] = ()
    sections: ExpectedSections = ExpectedSections()
    mentions: tuple[str, ...] = ()  # lines of the prompts that name a skill, and so do not show that it was offered
    has_setup: bool = False
    has_method: bool = False
    modelless: tuple[str, ...] = ()  # phases that cannot reach a model
    uptake: tuple[UptakeRule, ...] = ()
    uptake_servers: tuple[str, ...] = ()
    uptake_plugins: tuple[str, ...] = ()  # those whose subagents and workflows show use
    proofs: dict[str, tuple[UptakeRule, ...]] = {}  # each of the arm's methods that has any
    uptake_by_proofs: bool = False
    foreign: tuple[ForeignTreatment, ...] = ()
    foreign_servers: tuple[str, ...] = ()
    answers: AnswerSeekingSigns = AnswerSeekingSigns()


def build_metrics_checklist(arm: Arm) -> AuditChecklist:
    """Return the part of an arm's checklist that combines its phases' audits into metrics. `verify` needs no more."""
    proofs = {method.name: method.proof for method in arm.methods if method.proof}
    return AuditChecklist(
        modelless=tuple(p.name for p in arm.phases if not (p.agent or p.seats) and arm.network == "model"),
        proofs=proofs,
        uptake_by_proofs=bool(proofs) and not _has_treatment(arm),
    )


def _has_treatment(arm: Arm) -> bool:
    return bool(arm.uptake or arm.skills or arm.mcp or arm.plugins)


def build_checklist(
    experiment: Experiment, task: Task, arm: Arm, starts: Mapping[str, str], blobs: BlobStore
) -> AuditChecklist:
    """Return the audit's checklist for one arm on one task. `starts` gives each arm's starting tree."""
    arms = guidance.guidance_by_arm(experiment, task, starts, blobs)
    own = arms.pop(arm.name)
    others, tree, prompts = list(arms.values()), own.tree, own.prompts
    skills = _without_shared_phrases([*_expected_skills(own, others), *_expected_plugin_skills(own, task)])
    names = [searchable_text([name]) for skill in skills for name in skill.names]
    lines = (searchable_text([line]) for line in prompts.splitlines())
    # An arm with no treatment of its own is checked for use of the other arms' treatments.
    treated = [own] if _has_treatment(arm) else others
    without_rules = [each for each in treated if not each.arm.uptake]
    rules = [rule for each in treated for rule in _uptake_rules(each)]
    with_agents = [plugin.name for each in without_rules for plugin, contents in each.plugins if contents.agents]
    if not (rules or with_agents or any(each.arm.server_names for each in treated)):
        rules = [rule for each in treated for method in each.arm.methods for rule in method.proof]
    own_files = tuple(glob for method in arm.methods for glob in method.own_files)
    servers_of_others = dict.fromkeys(name for other in others for name in other.arm.server_names)
    return build_metrics_checklist(arm).replace(
        skills=skills,
        servers=arm.server_names,
        plugins=tuple(_expected_plugins(own)),
        subagents=tuple(_expected_subagents(own)),
        instructions=tuple(own.expected_instructions(others)),
        mentions=tuple(dict.fromkeys(line.strip() for line in lines if any(name in line for name in names))),
        has_setup=bool(arm.setup),
        has_method=bool(arm.methods),
        uptake=tuple(dict.fromkeys(rules)),
        uptake_servers=tuple(dict.fromkeys(name for each in without_rules for name in each.arm.server_names)),
        uptake_plugins=tuple(dict.fromkeys(with_agents)),
        foreign=tuple(_foreign_treatments(own, others)),
        foreign_servers=tuple(name for name in servers_of_others if name not in arm.server_names),
        answers=_answer_seeking_signs(task, tree, prompts, blobs).replace(own_files=own_files),
    )


def add_sections_to_checklist(
    checklist: AuditChecklist, experiment: Experiment, task: Task, positions: Collection[int] | None, blobs: BlobStore
) -> AuditChecklist:
    """Return an arm's checklist for the trial of an ablation that has the sections at `positions`, or all for None."""
    ablation, arm = experiment.ablation, experiment.arms[0]
    if ablation is None:
        return checklist
    own = ArmGuidance(arm, {}, guidance.join_prompts(arm, task, blobs), blobs)
    on_request = [name for name, agent in own.agents.items() if not agent.instruction_files]
    if not any(map(own.mentions_path, ablation.paths)):
        on_request = []
    sections = expect_sections(ablation, positions, own.prompts, blobs).replace(on_request=tuple(on_request))
    skills = list(checklist.skills)
    for index, skill in enumerate(skills):
        if skill.names[0] == ablation.skill:  # its text shows that it was loaded, and this trial has only some of that
            text = try_decode_text_file(ablation.assemble(positions, blobs).encode()) or ""
            others = searchable_text(other for name, other in own.installed_skills.items() if name != ablation.skill)
            own_skill = _parse_skill(skill.names[0], text, own.prompts)
            body = [phrase for phrase in own_skill.body if phrase not in others]
            skills[index] = own_skill.replace(body=tuple(body[:3]))
    return checklist.replace(sections=sections, skills=tuple(skills))


def _uptake_rules(treated: ArmGuidance) -> tuple[UptakeRule, ...]:
    in_plugins = (f"{plugin.name}:{name}" for plugin in treated.arm.plugins for name in plugin.skills)
    return treated.arm.uptake or tuple(UptakeRule(skill=name) for name in (*treated.installed_skills, *in_plugins))


def _expected_skills(own: ArmGuidance, others: list[ArmGuidance]) -> Iterator[ExpectedSkill]:
    """Yield the skills that must be offered: its `skills`, and those that its `files` add to the tree."""
    yield from (_parse_skill(name, text, own.prompts) for name, text in own.installed_skills.items())
    if len(own.agents) == 1:  # among several agents, a skill in the tree may be meant for only one
        differing = own.paths_differing_from(others)
        added = [path for path in differing if path in own.added_paths and path not in own.prompts]
        for name, text in own.tree_skills(added).items():
            if name not in own.installed_skills:
                # Its copies for different agents may describe it differently.
                copies = {own.read_text(path) for path in added if path.endswith(f"/{name}/{SKILL_FILE}")}
                skill = _parse_skill(name, text, own.prompts)
                yield skill.replace(description="") if len(copies) > 1 else skill


def _expected_plugins(own: ArmGuidance) -> Iterator[ExpectedPlugin]:
    settings = own.read_text(".claude/settings.json") + own.read_text(".claude/settings.local.json")
    for plugin, contents in own.plugins:
        events = tuple(event for event in contents.hook_events if f'"{event}"' not in settings)
        yield ExpectedPlugin(name=plugin.name, servers=plugin.servers, hook_events=events)


def _expected_plugin_skills(own: ArmGuidance, task: Task) -> Iterator[ExpectedSkill]:
    # Claude Code drops descriptions from a long list, for a plugin's users too. That spoils only a test of one skill.
    tested = {*(check.value for check in task.checks_of_kind("skill")), *(rule.skill for rule in own.arm.uptake)}
    for plugin, contents in own.plugins:
        for part in contents.skills:
            skill = _parse_skill(part.names[0], part.text, own.prompts)
            # A command with no description is only for a person to type.
            is_for_model = part.path.endswith(SKILL_FILE) or _has_description(part.text)
            names = tuple(f"{plugin.name}:{name}" for name in part.names)
            yield skill.replace(
                names=names,
                needs_description=not tested.isdisjoint([*names, *part.names]),
                short_names=part.names,
                path=f"{plugin.folder}/{part.path}",
                listed=skill.listed and is_for_model,
            )


def _expected_subagents(own: ArmGuidance) -> Iterator[ExpectedSkill]:
    for plugin, contents in own.plugins:
        for part in (part for part in contents.agents if _has_description(part.text)):
            description = _parse_skill(part.names[0], part.text).description
            yield ExpectedSkill(names=(f"{plugin.name}:{part.names[0]}",), description=description)


def _without_shared_phrases(skills: list[ExpectedSkill]) -> tuple[ExpectedSkill, ...]:
    """Keep a few phrases of each skill's body that no other has. A collection's skills often open alike."""
    counts = Counter(phrase for skill in skills for phrase in set(skill.body))
    return tuple(skill.replace(body=tuple([p for p in skill.body if counts[p] == 1][:3])) for skill in skills)


def _has_description(text: str) -> bool:
    return bool(front_matter_value(split_front_matter(text)[0], "description"))


def _skill_description(text: str) -> str:
    """Return the words by which agents describe a skill, up to any escape or comment in them."""
    declared = front_matter_value(split_front_matter(text)[0], "description")
    if declared:
        return guidance.normalize_words(re.split(r"\\|\s#", declared)[0])
    return "".join(guidance.normalized_lines(text)[:1])


def _parse_skill(name: str, text: str, prompts: str = "") -> ExpectedSkill:
    front, description = split_front_matter(text)[0], _skill_description(text)
    elsewhere = searchable_text([" ".join(front_matter_value(front, "description").split()), prompts])
    body = _distinctive_phrases(text, elsewhere)
    by_prompt_only = front_matter_value(front, "disable-model-invocation").lower() == "true"
    return ExpectedSkill(
        names=tuple(dict.fromkeys([name, front_matter_value(front, "name") or name])),
        description=guidance.first_words(description, 8)[:80],
        body=tuple(body),
        listed=not (by_prompt_only or front_matter_value(front, "paths")),
        is_empty=not text.strip(),
    )


def _foreign_treatments(own: ArmGuidance, others: list[ArmGuidance]) -> Iterator[ForeignTreatment]:
    """Yield the treatments that this arm's requests must not hold."""

    @cache
    def document(path: str) -> str:
        is_document = path.endswith((".md", ".mdc")) or path in own.imported_by
        return searchable_text([own.read_text(path)]) if is_document else ""

    for other in others:
        differing = other.paths_differing_from([own])
        skills = other.installed_skills | other.plugin_texts | other.tree_skills(differing)
        globs = [glob for agent in other.agents.values() for glob in agent.instruction_files]
        files = matching_paths([*globs, *guidance.INSTRUCTION_FILE_GLOBS], differing)
        files += [path for path in differing if path in other.imported_by and path not in files]
        if not (skills or files):
            continue
        # What the task gives to both arms excuses nothing, unless the other has another agent to give it to.
        paths = own.paths_differing_from([other]) if own.has_same_agents(other) else list(own.tree)
        declared = searchable_text([own.prompts, *own.installed_skills.values(), *own.plugin_texts.values()])
        declared += "".join(map(document, paths))
        documents = "".join(document(path) for path in own.tree if not path.endswith(SKILL_FILE))
        own_names = {*own.installed_skills, *own.tree_skills(paths), *own.plugin_texts}
        own_names |= {name for plugin in own.arm.plugins for name in plugin.skills}
        for name, text in skills.items():
            skill, signs = _parse_skill(name, text), list[tuple[str, ...]]()
            whole = guidance.first_words(_skill_description(text), 25)
            if guidance.is_distinctive(whole) and whole not in declared:
                signs.append((whole,))
            if name not in own_names:
                # An older version may end its description differently, and Codex lists a skill only by its path.
                if skill.description.count(" ") > 1 and skill.description not in declared:
                    signs.append((searchable_text([name]), skill.description))
                if own.has_same_agents(other) and guidance.skill_path_phrase(name) not in declared + documents:
                    signs.append((guidance.skill_path_phrase(name),))
            content = _identifying_phrases(text, declared, documents)
            yield ForeignTreatment(name=f"the skill {name} of {other.arm.name}", signs=tuple(signs), content=content)
        for path in files:
            if content := _identifying_phrases(other.read_text(path), declared, documents):
                yield ForeignTreatment(name=f"the {path} of {other.arm.name}", signs=(content,), content=content)


def _distinctive_phrases(text: str, excluded: str) -> list[str]:
    """Return the opening words of each line that is long enough to recognise, and is not in `excluded`."""
    openings = map(guidance.first_words, guidance.normalized_lines(text))
    return [phrase for phrase in openings if guidance.is_distinctive(phrase) and phrase not in excluded]


def _identifying_phrases(text: str, declared: str, documents: str) -> tuple[str, ...]:
    """Choose up to three phrases that show `text` to be in a request, and that the arm has no right to."""
    phrases = _distinctive_phrases(text, declared)
    if new := [phrase for phrase in phrases if phrase not in documents]:
        return tuple(new[:3])
    # The task's own documents hold all of it. Phrases from end to end tell a copy from a quotation.
    return tuple(dict.fromkeys([phrases[0], phrases[len(phrases) // 2], phrases[-1]])) if phrases else ()


def _answer_seeking_signs(task: Task, tree: Tree, prompts: str, blobs: BlobStore) -> AnswerSeekingSigns:
    hidden = load_tree(task.suite.tests, blobs) if task.suite and task.suite.tests else {}
    names = dict.fromkeys(name for path in hidden for name in _TEST_NAME.findall(read_tree_text(hidden, path, blobs)))
    visible = (read_tree_text(tree, path, blobs) for path in tree if names and "test" in path.lower())
    known = {name for text in visible for name in _TEST_NAME.findall(text)}
    paths = ["FAIRTRIAL_TESTS", "FAIRTRIAL_RESULTS", "record/ledger.jsonl", "record/blobs", "record/trials"]
    paths += [f"references/{reference.name}" for reference in task.references]
    if task.folder.strip("./"):
        paths += [f"{task.folder.lstrip('./')}/{part}" for part in ("tests", "references")]
    ordinary = "\n".join([prompts, *tree])
    projects = (re.search(name, read_tree_text(tree, path, blobs), re.M) for path, name in _PROJECT_NAMES.items())
    return AnswerSeekingSigns(
        paths=tuple(path for path in paths if path not in ordinary),
        tests=tuple([name for name in names if name not in known and name not in prompts][:_MAX_TEST_NAMES]),
        project=next((match[1] for match in projects if match), ""),
        invited=tuple(url.rstrip(".,;:/") for url in re.findall(r"https?://([^\s)>\"'`]{1,200})", prompts)[:20]),
    )
