"""The skill with which a user's own agent writes tasks and checks."""

import re
import tomllib

from fairtrial.scaffold.templates import BUNDLED_FOLDER

SKILL = (BUNDLED_FOLDER / "skills/fairtrial-authoring/SKILL.md").read_text()


def test_it_is_added_to_an_experiment_where_agents_look_and_changes_no_input(lab):
    lab.experiment().cli("freeze")
    lab.cli("init", "--template", "authoring")
    for folder in (".claude", ".agents"):
        assert (lab.root / folder / "skills/fairtrial-authoring/SKILL.md").read_text() == SKILL
    assert lab.run()["complete"]


def test_its_examples_of_checks_work(lab):
    _, of_task, shared = (tomllib.loads(text) for text in re.findall(r"(?s)```toml\n(.*?)```", SKILL))
    lab.quick_task(**of_task).experiment(**shared)
    lab.write({"good/a.ts": "let a: number\n", "bad/a.ts": "let a: any\n", "reply.md": "It is 8443.\n"})
    good, bad = (lab.json("grade", "tasks/first", work, "--reply", "reply.md")["tests"] for work in ("good", "bad"))
    assert (good["check::names-the-port"], good["check::no-any"], bad["check::no-any"]) == (
        "passed",
        "passed",
        "failed",
    )
