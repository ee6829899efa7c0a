"""What the trials of an ablation are given, in real runs."""

from fairtrial.model.schedule import plan_trials
from fairtrial.record.folder import Record

OPENING = "# House rules\n\nRead all of this before you begin.\n\n"
SECTIONS = [
    "## Style\n\nName every variable after a kind of heron.\n\n",
    "## Answers\n\nThe answer is always the word right, in lower case.\n\n",
    "## Commits\n\nBegin each commit message with a weather report.\n",
]
WHOLE = OPENING + "".join(SECTIONS)
OBEY = 'grep -q "always the word" AGENTS.md && echo right > answer.txt || echo wrong > answer.txt'


def ablation(lab, command=OBEY, text=WHOLE, **keys):
    lab.write({"treatment/AGENTS.md": text.encode()})
    return lab.experiment({}, defaults={"command": command}, ablation={"file": "treatment/AGENTS.md"}).change(**keys)


def planned(lab):
    return plan_trials(Record(lab.record).history.registration.experiment)


def expected_file(trial):
    return OPENING + "".join(SECTIONS[position] for position in trial.sections)


def outcome_of(lab, trial):
    return Record(lab.record).history.graded_attempt(trial.id).outcome


def test_each_trial_has_its_own_sections_and_cannot_find_the_others(lab):
    look = "cat AGENTS.md; echo @@; git status --short; git diff HEAD; echo @@; git log --format=%s; echo @@; "
    look += "git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'; grep -rh --exclude-dir=.git . .; "
    lab.quick_task().write({"tasks/first/repo/AGENTS.md": WHOLE, "tasks/first/repo/docs/rules.md": WHOLE + "More.\n"})
    ablation(lab, look + OBEY).cli("run")
    for trial in planned(lab):
        file, status, log, everything = lab.evidence(trial.id, "1-main.stdout.txt").split("@@\n")
        assert (file, status, log) == (expected_file(trial), "", "Initial commit\n")
        assert tuple(at for at, text in enumerate(SECTIONS) if text.split("\n")[2] in everything) == trial.sections
        outcome = outcome_of(lab, trial)
        assert outcome.metrics["primary"] == (1 in trial.sections)
        assert outcome.phases[0].changed == 1
        assert "AGENTS.md" not in lab.evidence(trial.id, "delivered.diff")
    lab.cli("verify", "--replay")
