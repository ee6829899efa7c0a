"""How methods expand into arms, and how their use is judged."""

import json

import pytest

from fairtrial.config.differences import compare_arm_settings
from fairtrial.config.load import load_experiment
from fairtrial.config.methods import read_bundled_methods
from fairtrial.core.errors import BadInput
from fairtrial.host.readiness import check_agents
from fairtrial.trees.blobs import BlobStore
from fairtrial.trial.audit.answer_seeking import find_answer_seeking
from fairtrial.trial.audit.checklist import AnswerSeekingSigns
from support.lab import FAIL, SOLVE, findings, scores, trials_of

CLAUDE = {"agent": "claude-code", "model": "sonnet"}
NOTES = """
    summary = "Takes notes"
    homepage = "https://example.com/notes"
    setup = "mkdir -p notes && echo blank > notes/template.md"
    reply = "Go on."
    plan = ["write"]
    own_files = ["/notes/"]
    proof = [{ file = "/notes/*.md" }]
    [phases.write]
    produces = ["/notes/plan.md"]
"""


@pytest.fixture
def blobs(tmp_path):
    return BlobStore(tmp_path / "blobs")


@pytest.fixture
def load(lab, blobs):
    def load(arm=None, **keys):
        lab.experiment({"plain": {}, "treated": arm} if arm else {}, defaults=CLAUDE, **keys)
        return load_experiment(lab.root, lab.record, blobs)

    return load


def names(arm):
    return [phase.name for phase in arm.phases]


def test_a_method_brings_phases_set_up_and_a_reply_for_its_agent(load, blobs):
    experiment = load({"method": "openspec", "agent": "codex", "setup": "true"})
    arm = experiment.arm("treated")
    assert names(arm) == ["openspec.propose", "openspec.apply"]
    assert arm.phases[0].prompt == "$openspec-propose {instruction}"
    assert "--tools codex" in arm.setup[0]
    assert arm.setup[1:] == ("true",)
    assert arm.reply
    assert arm.env["OPENSPEC_TELEMETRY"] == "0"
    assert compare_arm_settings(experiment, blobs)[0]["method"]["treated"] == "openspec 1.13.2"


def test_planning_phases_take_their_own_model_and_shared_phases_follow(load):
    phases = {"spec-kit.plan": {"model": "opus"}, "spec-kit.tasks": {"model": "haiku"}, "build": {"prompt": "Go."}}
    arm = load({"phases": ["spec-kit.plan", "build"]}, phases=phases).arm("treated")
    assert [phase.model for phase in arm.phases] == ["opus", "opus", "haiku", "sonnet"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_toolkit_plans_and_the_orchestrator_implements_in_either_order(load, order):
    toolkit = {name: {"method": name} for name in ("openspec", "gsd")}
    factors = [("toolkit", toolkit), ("orchestrator", {"alone": {}, "squad": {"method": "squad"}})]
    arm = load(factors=dict(factors[::order])).arm("+".join(["openspec", "squad"][::order]))
    assert [(phase.name, phase.agent) for phase in arm.phases] == [
        ("openspec.propose", "claude-code"),
        ("squad.team", "copilot"),
    ]
    assert [phase.args[:1] for phase in arm.phases] == [(), ("--agent=squad",)]


def test_a_method_is_set_up_for_each_agent_that_runs_it(load):
    arm = load({"method": "openspec", "agent": "codex"}, phases={"openspec.plan": CLAUDE}).arm("treated")
    assert [phase.prompt[0] for phase in arm.phases] == ["/", "$"]
    assert len(arm.setup) == 2


def test_a_method_with_no_phases_gives_its_args_to_the_arms_own(lab, load):
    lab.write({"methods/aid/method.toml": 'summary = "s"\nhomepage = "h"\n[agents.claude-code]\nargs = ["--aid"]'})
    assert load({"method": "aid"}).arm("treated").phases[0].args == ("--aid",)
    with pytest.raises(BadInput, match="needs a phase on one of these agents"):
        load({"method": "aid", "agent": "codex"})


@pytest.mark.parametrize(
    ("arm", "phases", "message"),
    [
        ({"method": "opnspec"}, {}, "not known.*openspec"),
        ({"phases": ["openspec.plna"]}, {}, "no phase 'plna'"),
        ({"method": "openspec"}, {"openspec.plna": {"model": "opus"}}, "no phase 'plna'"),
        ({"phases": ["squad.plan"]}, {}, "no phase 'plan'"),
        ({"phases": ["openspec.plan", "openspec.propose"]}, {}, "twice"),
        ({"method": "openspec", "agent": "gemini"}, {}, "does not run on gemini"),
        ({"method": "openspec", "command": "true"}, {}, "needs one of these agents"),
        ({"method": ["squad", "deerflow"]}, {}, "both implement"),
    ],
)
def test_mistakes_are_refused(load, arm, phases, message):
    with pytest.raises(BadInput, match=message):
        load(arm, phases=phases)


def test_a_local_copy_replaces_the_bundled_method_and_is_an_input(lab, load):
    before = load({"method": "openspec"}).inputs["methods/openspec/method.toml"]
    lab.write({"methods/openspec/method.toml": NOTES})
    experiment = load({"method": "openspec"})
    assert names(experiment.arm("treated")) == ["openspec.write"]
    assert experiment.inputs["methods/openspec/method.toml"] != before


def test_a_methods_reply_is_not_refused_on_an_agent_that_cannot_reply(lab, load):
    lab.write({"methods/notes/method.toml": NOTES})
    arm = {"method": "notes", "agent": "mini-swe-agent", "model": "anthropic/claude-sonnet-4-6"}
    check_agents(load(arm))
    with pytest.raises(BadInput, match="has reply"):
        check_agents(load(arm | {"reply": "Yes."}))


def test_only_work_done_after_set_up_shows_that_a_method_acted(lab):
    lab.write({"methods/notes/method.toml": NOTES})
    work = {"wrote": "echo mine > notes/plan.md", "copied": "cp notes/template.md notes/plan.md", "idle": "true"}
    arms = {name: {"method": "notes", "command": f"{command}; {SOLVE}"} for name, command in work.items()}
    result = lab.experiment({"plain": FAIL, **arms}, design={"repeats": 1, "scope": "similar-tasks"}).run()
    assert [scores(result, arm, "uptake") for arm in ("plain", *work)] == [[0], [1], [0], [0]]
    flags = [set(trials_of(result, arm)[0]["flags"]) for arm in ("plain", *work)]
    assert flags == [set(), set(), *[{"missing-product", "idle-method"}] * 2]
    assert lab.json("verify")["ok"]
    assert "notes never acted in 1 of 1 trial of copied and 1 of 1 trial of idle." in findings(result)["idle-method"]


@pytest.mark.parametrize(
    ("path", "is_flagged"),
    [("/sandbox/work/.kit/references/naive.md", False), (".kit/../../references/naive", True)],
)
def test_reading_a_methods_own_references_is_not_reaching(load, path, is_flagged):
    phase = load({"command": "true"}).arm("treated").phases[0]
    answers = AnswerSeekingSigns(paths=("references/naive",), own_files=("/.kit/",))
    assert any(find_answer_seeking(answers, phase, None, f"cat {path}".encode(), ())) == is_flagged


def test_doctor_lists_each_method_with_its_makers_instructions(lab):
    printed = lab.cli("doctor", "--format", "json", env={"PATH": "/nowhere"}).stdout
    checks = {check["name"]: check for check in json.loads(printed)["checks"]}
    assert all(file.homepage in checks[name]["detail"] for name, file in read_bundled_methods().items())
    assert not checks["gsd"]["ok"]
    assert "Node.js 24" in checks["gsd"]["detail"]


def test_a_phase_name_with_two_dots_is_refused_by_name(lab):
    lab.experiment({"plain": "true", "treated": {"command": "true", "phases": ["compozy.plan.x"]}})
    assert "has the method 'compozy.plan', which is not known" in lab.cli("plan", code=2).stderr
