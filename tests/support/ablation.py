"""A small file with three sections, and experiments that ablate it."""

from fairtrial.model.schedule import plan_trials
from fairtrial.record.folder import Record

OPENING = "# House rules\n\nRead all of this before you begin.\n\n"
SECTIONS = [
    "## Style\n\nName every variable after a kind of heron.\n\n",
    "## Answers\n\nThe answer is always the word right, in lower case.\n\n",
    "## Commits\n\nBegin each commit message with a weather report.\n",
]
SENTENCES = [section.split("\n")[2] for section in SECTIONS]
WHOLE = OPENING + "".join(SECTIONS)
FRONT_MATTER = "---\nname: tidy\ndescription: Puts the imports of a module in order.\n---\n"
OBEY = 'grep -q "always the word" AGENTS.md && echo right > answer.txt || echo wrong > answer.txt'


def ablation(lab, runs=OBEY, text=WHOLE, file="treatment/AGENTS.md", **keys):
    """Write an ablation of `text`. `runs` is a command, or the keys of [defaults]."""
    defaults = runs if isinstance(runs, dict) else {"command": runs}
    return lab.write({file: text.encode()}).experiment({}, defaults=defaults, ablation={"file": file}).change(**keys)


def graded(lab):
    """List each planned trial with its outcome."""
    history = Record(lab.record).history
    trials = plan_trials(history.registration.experiment)
    return [(trial, history.graded_attempt(trial.id).outcome) for trial in trials]


def expected_file(trial):
    return OPENING + "".join(SECTIONS[position] for position in trial.sections)


def sections_in(text):
    return tuple(position for position, sentence in enumerate(SENTENCES) if sentence in text)
