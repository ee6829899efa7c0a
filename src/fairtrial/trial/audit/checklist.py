"""What to look for in the trials of one arm on one task. Phrases are in the form that `words` gives."""

from fairtrial.core.values import Value
from fairtrial.model.experiment import UptakeRule


class ExpectedSkill(Value):
    names: tuple[str, ...]  # its folder's, then any other that it gives itself
    description: str = ""  # its first words
    body: tuple[str, ...] = ()  # phrases that the model sees only once the skill is loaded
    listed: bool = True  # false if only a prompt, or work on certain paths, may bring it in
    is_empty: bool = False


class ExpectedInstructions(Value):
    path: str
    start: str
    end: str
    agents: tuple[str, ...]  # those whose requests must hold it
    hidden_by: str = ""  # the file that they are expected to load in its place
    unexpected: bool = False  # they are not known to load it, so any one of the arm's files that arrives will do


class ForeignTreatment(Value):
    """Another arm's treatment."""

    name: str
    signs: tuple[tuple[str, ...], ...]  # the agent loaded it if a request holds every phrase of any one of these
    content: tuple[str, ...]  # the model read it if tool results hold all of these


class AnswerSeekingSigns(Value):
    """What shows that an agent went looking for the answers."""

    paths: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()  # hidden names that the agent was not given
    own_files: tuple[str, ...] = ()  # of the arm's methods, which may have a references/ of their own
    project: str = ""  # the name under which the task's project is published
    invited: tuple[str, ...] = ()  # addresses that the prompts name


class AuditChecklist(Value):
    skills: tuple[ExpectedSkill, ...] = ()
    servers: tuple[str, ...] = ()
    instructions: tuple[ExpectedInstructions, ...] = ()
    mentions: tuple[str, ...] = ()  # lines of the prompts that name a skill, and so do not show that it was offered
    has_setup: bool = False
    has_method: bool = False
    modelless: tuple[str, ...] = ()  # phases that cannot reach a model
    uptake: tuple[UptakeRule, ...] = ()
    uptake_servers: tuple[str, ...] = ()
    proofs: dict[str, tuple[UptakeRule, ...]] = {}  # each of the arm's methods that has any
    uptake_by_proofs: bool = False
    foreign: tuple[ForeignTreatment, ...] = ()
    foreign_servers: tuple[str, ...] = ()
    answers: AnswerSeekingSigns = AnswerSeekingSigns()
