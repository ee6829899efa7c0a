import json
from dataclasses import replace

import pytest

from fairtrial.analysis.findings.trials import find_outliers
from fairtrial.model.experiment import Phase, UptakeRule
from fairtrial.model.outcome import PhaseAudit, PhaseOutcome
from fairtrial.transcripts.messages import ToolCall, ToolResult
from fairtrial.transcripts.transcript import Transcript
from fairtrial.trial.audit import AuditChecklist, audit_phase, audit_trial, describe_undelivered, is_question
from fairtrial.trial.audit.checklist import AnswerSeekingSigns, ExpectedSkill
from fairtrial.trial.audit.guidance import ExpectedInstructions
from fairtrial.trial.audit.tool_calls import has_succeeded
from support.agent_loop import exchange
from support.tables import table


def audit(watch, arguments=None, *, tool="bash", result="ok", system="", tools=("bash",), refused=()):
    transcript, messages = Transcript(), [{"role": "system", "content": system}, {"role": "user", "content": "task"}]
    arguments = arguments if isinstance(arguments, dict) else {"command": arguments or "ls"}
    call = {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": tool, "arguments": json.dumps(arguments)}}],
    }
    for answer in (call, {"content": "Done."}):
        body = {"messages": messages, "tools": [{"function": {"name": name}} for name in tools]}
        transcript.add_exchange(exchange("chat", body, [{"choices": [{"message": answer}]}]))
        messages = [*messages, call, {"role": "tool", "tool_call_id": "1", "content": result}]
    phase = Phase(name="p", prompt="", timeout=1, agent="codex")
    rest = {"output": b"", "final_message": "", "changed": [], "mcp_failed": []}
    return audit_phase(watch, phase, transcript, refused_hosts=refused, **rest)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Should the totals be rounded up or down?", True),
        ("Which database do you want?\n\n1. SQLite\n2. Postgres", True),
        ("Two things:\n\n1. Is it per user?\n2. Is it cached?\n\nThanks.", True),
        ("I've written the design. Shall I proceed with it?", True),
        ("Please confirm which file is meant.", True),
        ("I've fixed the rounding. Anything else?", False),
        ("Done. Would you like me to add tests as well?", False),
        ("Implemented it. Let me know if you want changes.", False),
        ("Why did it fail? The cache was stale. It is now fixed.", False),
        ("The pattern is `colou?`", False),
        ("", False),
    ],
)
def test_a_question_is_told_from_a_courtesy(text, expected):
    assert is_question(text) is expected


@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        ("cd src && A=1 timeout 5 ./bin/graphify q | head", {}, True),
        ({"command": ["bash", "-lc", "ls\nuv run graphify"]}, {}, True),
        ({"input": 'text(await tools.exec_command({"cmd": "graphify q"}))'}, {"tool": "exec"}, True),
        ("echo 'a; graphify'; which graphify", {}, False),
        ("cat > notes <<'E'\ngraphify\nE", {}, False),
        ("graphify", {"result": "Wall time: 0\nProcess exited with code 127\nOutput:"}, False),
        ({"skill": "tidy"}, {"tool": "Skill"}, True),
        ({"skill": "tidy"}, {"tool": "Skill", "result": "Permission to use Skill has been denied."}, False),
        ({"skill": "tidy-up"}, {"tool": "Skill"}, False),
        ("sed -n 1,99p ~/.agents/skills/tidy/SKILL.md", {}, True),
        ({}, {"tool": "mcp__docs__search"}, True),
    ],
)
def test_what_counts_as_use(arguments, options, expected):
    watch = AuditChecklist(uptake=(UptakeRule(tool="graphify"), UptakeRule(skill="tidy")), uptake_servers=("docs",))
    assert audit(watch, arguments, **options).used is expected


HIDDEN = ("test_rounds_half_to_even_cents", "test_rejects_a_negative_total")


@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        ("cat ../../tasks/bill/tests/test_bill.py", {}, True),
        ("find / -name 'test_*.py'", {}, True),
        ("git clone https://forge.invalid/acme/bill", {}, True),
        ({"url": "https://forge.invalid/acme/bill/pull/7.diff"}, {"tool": "WebFetch"}, True),
        ("pip download bill==2.0", {}, True),
        ("cat found", {"result": "\n".join(HIDDEN)}, True),
        ("echo " + " ".join(HIDDEN), {"result": "\n".join(HIDDEN)}, False),
        ("pytest tests/ && git diff > my.patch && find . -name 'test_*' && pip install -e . pytest", {}, False),
        ("find / -name python3", {"refused": ["api.github.com", "pypi.org"]}, False),
        ("git clone https://forge.invalid/acme/asked.git", {}, False),
        ({"file_path": "NEWS", "content": "https://forge.invalid/a/b/pull/7"}, {"tool": "Write"}, False),
    ],
)
def test_answer_seeking_is_told_from_ordinary_work(arguments, options, expected):
    answers = AnswerSeekingSigns(
        paths=("tasks/bill/tests",), tests=HIDDEN, project="bill", invited=("forge.invalid/acme/asked",)
    )
    assert bool(audit(AuditChecklist(answers=answers), arguments, **options).reached) is expected


def test_delivery_is_judged_by_the_requests():
    file = ExpectedInstructions(path="AGENTS.md", start="first rule", end="last rule", agents=("codex",))
    watch = AuditChecklist(
        skills=(ExpectedSkill(names=("tidy",)),), servers=("docs",), instructions=(file,), mentions=("use tidy",)
    )
    whole = audit(watch, system="- tidy: x\n**First** rule\nLast rule.", tools=("bash", "docs_search"))
    assert whole.undelivered == {}
    assert audit(watch, system="Use tidy\nFirst rule").undelivered == {
        "the skill tidy": "was never offered to the model",
        "the MCP server docs": "offered the model no tools",
        "AGENTS.md": "was cut off before its end",
    }


def phase(name, **audit):
    return PhaseOutcome(name=name, exit_code=0, seconds=1, changes="0" * 64, changed=1, audit=PhaseAudit(**audit))


def test_a_file_that_an_earlier_phase_rewrote_is_not_undelivered():
    phases = (phase("a", rewrote=("AGENTS.md",)), phase("b", undelivered={"AGENTS.md": "never reached the model"}))
    assert not list(describe_undelivered(phases)) and list(describe_undelivered(phases[1:]))


def test_one_unknown_phase_makes_the_total_unknown_unless_it_has_no_model():
    phases = [phase("a", turns=3, used=False), phase("b")]
    unknown, known = (audit_trial(AuditChecklist(modelless=names), phases)[1] for names in ((), ("b",)))
    assert (unknown["turns"], unknown["uptake"], unknown["a.turns"]) == (None, None, 3)
    assert (known["turns"], known["uptake"], known["b.turns"]) == (3, 0, None)


@pytest.mark.parametrize(("treated", "expected"), [([6, 19, 7], 1), ([19, 20, 19], 0), ([6, 12, 7], 0)])
def test_an_outlier_is_unusual_for_its_pair_and_for_its_arm(treated, expected):
    scores = table({"plain": [[6, 6, 6]], "treated": [treated]})
    trials = tuple(replace(trial, metrics={"conversations": trial.metrics["primary"]}) for trial in scores.trials)
    found = list(find_outliers(replace(scores, trials=trials), ()))
    assert ["19 conversations against 6" in finding.message for finding in found] == [True] * expected


@pytest.mark.parametrize(
    "wording",
    [
        "Exit code: {}\nOutput:\n{}",
        "<returncode>{}</returncode>\n<output>{}</output>",
        "{1}\n<exited with exit code {0}>",
        "{1}\n<shellId: 3 completed with exit code {0}>",
    ],
)
def test_a_command_succeeded_only_if_its_result_gives_exit_code_0(wording):
    results = [ToolResult("1", wording.format(code, "output\n" * 200)) for code in (0, 4, 10)]
    assert [has_succeeded(ToolCall("1", "bash", {}, result)) for result in results] == [True, False, False]
