"""Claude Code's plugin evals, as tasks."""

import json
import random
import re
import shutil
import subprocess
import sys

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.core.faults import FAULT_EXIT_CODE
from fairtrial.scaffold.evals.cases import CannotConvert
from fairtrial.scaffold.evals.graders import _SEARCH_PROGRAM
from fairtrial.scaffold.evals.patterns import translate_javascript
from support.checks import passed_checks
from support.evals import Converted

FIRED = r"""type: tool_used
tool: Skill
input_match: '"skill"\s*:\s*"(?:[\w-]+:)?ferry"'"""
PORT = "type: regex\npattern: 48213"


def case(graders, front="", **files):
    files = {f"graders/{name}.md": f"---\n{keys}\n---\n" for name, keys in graders.items()} | files
    files["prompt.md"] = f"---\n{front}\n---\n\nWhich port?\n"
    return {f"evals/port/{path}": text for path, text in files.items()}


@pytest.mark.parametrize(
    ("grader", "check"),
    [
        ("type: regex\npattern: no\nflags: i\nmatch: not_contains", {"reply": "(?i)no", "expect": False}),
        ("type: llm\ncriteria: PASS if kind.", {"judge": "The reply passes this rubric: PASS if kind."}),
        (
            "type: llm\ncriteria: Kind.\nfocus: {source: file, path: a.md}",
            {"judge": "The file a.md passes this rubric: Kind."},
        ),
        ("type: file_exists\npath: '*.{md,txt}'\nexists: false", {"changed": ["/*.md", "/*.txt"], "expect": False}),
        ("type: tool_used\ntool: Bash\ninput_match: 'npm\\s+test'", {"ran": "*npm test*"}),
        ("type: tool_used\ntool: Edit\nmin: 0\nmax: 0", {"tool": "Edit", "expect": False}),
        (FIRED, {"skill": "ferry", "layer": "indicators"}),
        (FIRED + "\nmin: 0\nmax: 0\narm: both", {"skill": "ferry", "expect": False}),
        ("type: regex\npattern: x\narm: with-only", {"reply": "x", "layer": "indicators"}),
    ],
)
def test_a_grader_becomes_the_check_of_the_same_meaning(tmp_path, grader, check):
    made = Converted(tmp_path, case({"a-port": PORT, "other": grader}))
    assert list(made.checks.values()) == [{"reply": "48213"}, check]
    assert made.files["instruction.md"] == b"Which port?\n"


@pytest.mark.parametrize(
    ("grader", "reason"),
    [
        ("type: regex\npattern: x\ntarget: trace", "the whole transcript"),
        ("type: llm\ncriteria: x\nfocus: mock_calls", "a mock"),
        ("type: llm\ncriteria: x\nfocus: {source: file, path: a.png}", "no images"),
        ("type: regex\npattern: x\ntarget: {source: file, path: ../a}", "not inside"),
        ("type: regex\npattern: '\\p{L}'\nflags: u", "\\p"),
        ("type: regex\npattern: '(?<=a+)b'", "Python cannot read"),
        ('type: regex\npattern: "\\d"', "graders/other.md, line 3"),
        ("type: tool_order\nbefore: Read\nafter: Edit", "the order"),
        ("type: baseline", "a recorded one"),
        ("type: tool_used\ntool: Read\nmin: 2", "counts calls"),
        ("type: tool_used\ntool: Read\ninput_match: a", "a tool's input"),
        ("type: tool_used\ntool: Bash\ninput_match: 'rm .*test'", "takes a glob"),
        ("type: tool_used\ntool: mcp__db__query", "the treatment lacks"),
        ("type: tool_used\ntool: Skill\ninput_match: bus", "fits no skill"),
    ],
)
def test_a_grader_that_no_check_can_stand_for_is_named(tmp_path, grader, reason):
    made = Converted(tmp_path, case({"port": PORT, "other": grader}))
    assert list(made.checks) == ["port"]
    assert reason in made.notes
    assert '"other" in evals/port' in made.notes


def test_settings_are_carried_over_or_named(tmp_path):
    front = "runs: 5\ntimeout_seconds: 2400\nmax_turns: 3\nmodel: m\nenv: {EVAL_A: 1, HOME: /}\ncolour: red"
    made = Converted(tmp_path, case({"a": PORT + "\nweight: 2", "b": "type: regex\npattern: x"}, front))
    assert (made.set.repeats, made.set.timeout) == (5, 2400)
    assert b'[env]\nEVAL_A = "1"\n\n' in made.files["task.toml"]
    for named in ("`weight`", "`max_turns`", "`model`", "colour, env.HOME"):
        assert named in made.notes


def test_the_long_form_is_read_and_prompt_md_goes_over_it(tmp_path):
    long = "name: long\nexecution:\n  prompt: Old\ngraders:\n  - {name: first, type: regex, pattern: a}\n"
    assert Converted(tmp_path, {"evals/port/case.yaml": long}).files["instruction.md"] == b"Old\n"
    made = Converted(tmp_path, case({"second": PORT}, "name: short"))
    assert {task: list(checks) for task, checks in made.checks_by_task.items()} == {"short": ["first", "second"]}
    assert made.files["instruction.md"] == b"Which port?\n"


def test_a_case_that_only_asks_whether_the_skill_fired_is_a_trigger(tmp_path):
    made = Converted(tmp_path, case({"fired": FIRED}))
    assert (made.checks, made.set.only_triggers) == ({"loads-ferry": {"skill": "ferry"}}, True)


@pytest.mark.parametrize(
    ("context", "reason"),
    [
        ("history_file: a.jsonl", "new conversation"),
        ("add_dirs: [../../..]", "not inside the eval's folder"),
        ("scaffold_script: ../../SKILL.md", "not inside the eval's folder"),
        ("scaffold_script: far.sh", "from outside the eval's folder"),
    ],
)
def test_a_case_whose_context_cannot_be_given_is_left_out(tmp_path, context, reason):
    files = {"case.yaml": f"context:\n  {context}\n", "far.sh": 'cp "$(dirname "$0")/../../SKILL.md" .\n'}
    made = Converted(tmp_path, case({"port": PORT}, **files))
    assert made.tasks == {}
    assert reason in made.notes


def test_malformed_yaml_names_its_line(tmp_path):
    with pytest.raises(BadInput, match=r"evals/port/prompt\.md, line 3"):
        Converted(tmp_path, case({"port": PORT}, "runs: 1\ndescription: a: b"))


def test_a_scaffolded_case_runs_and_its_edits_are_graded(lab, tmp_path):
    in_file = "type: regex\ntarget: {source: file, path: port.txt}\npattern: "
    graders = {
        "edited": in_file + r"'^old\nnew$'" + "\nflags: m",
        "no-old": in_file + "old\nmatch: not_contains",
        "absent-file": "type: regex\ntarget: {source: file, path: none}\npattern: x\nmatch: not_contains",
        "twice": "type: regex\npattern: '(s)eeded'\nmatch: 'count:2'",
        "hidden": "type: regex\npattern: scaffold|graders\nmatch: not_contains",
        "made": "type: file_exists\npath: '*.md'",
    }
    script = 'cp "$(dirname "$0")/../_shared/port.txt" .\r\ngit init -q\ngit add .\n'
    script += "git -c user.name=A -c user.email=a@example.com commit -qm seeded\n"
    files = case(graders, **{"case.yaml": "context: {scaffold_script: seed.sh}", "seed.sh": script})
    made = Converted(tmp_path, files | {"evals/_shared/port.txt": "old\n"})
    assert not [path for path in made.files if "graders" in path or "prompt.md" in path]
    lab.write({f"tasks/port/{path}": data.decode() for path, data in made.files.items()})
    agent = "echo new >> port.txt; touch a.md; git log --format=%s; git log --stat; ls -AR . $TMPDIR"
    defaults = {"command": agent, "setup": made.set.setup}
    lab.change(name="seeded", question="Is it?", defaults=defaults, design={"repeats": 2}, arms={"only": {}})
    lab.cli("run")
    expected = {"edited": True, "no-old": False, "absent-file": False, "twice": True, "hidden": True, "made": True}
    assert list(passed_checks(lab).values())[-1] == expected


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_a_translated_pattern_matches_what_javascript_does():
    plain = r"a b é 1 - . ^ $ | * + ? {,2} {2} \d \D \w \W \b \B \s \n \/ \- (a) (?<n>b) (?:é|1) (?=a) (?<!b)"
    classes = r"[^] [] [a-z] [\w-] [\w-b] [^\d] [\D] [^\W1] [[a] [a&&b] [+--] [\b] [^\s/] \u00e9 \x61"
    pieces = f"{plain} {classes}".split()
    chance, trials = random.Random(1), []
    for _ in range(4000):
        pattern, flags = "".join(chance.choices(pieces, k=chance.randint(1, 4))), chance.choice(["", "i", "m", "s"])
        trials.append((pattern, flags, ["".join(chance.choices("abAké1٣-/ \n[&{,2}", k=n)) for n in (0, 1, 2, 4, 8)]))
    program = """console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0)).map(([p, f, texts]) => {
        try { return texts.map(text => text.search(new RegExp(p, f))) } catch { return null } })))"""
    ran = subprocess.run(["node", "-e", program], input=json.dumps(trials), text=True, capture_output=True, check=True)
    compared = 0
    for (pattern, flags, texts), starts in zip(trials, json.loads(ran.stdout), strict=True):
        try:
            translated = translate_javascript(pattern, flags)
        except CannotConvert:
            continue
        if starts is not None:
            compared += 1
            found = [match.start() if (match := re.search(translated, text)) else -1 for text in texts]
            assert found == starts, (pattern, flags, texts)
    assert compared > 3000


@pytest.mark.slow
def test_a_pattern_on_a_file_that_backtracks_without_end_decides_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("a" * 60 + "!")
    argv = [sys.executable, "-I", "-c", _SEARCH_PROGRAM, "./notes.txt", r"^(\w+\s?)*$", "some"]
    assert subprocess.run(argv, cwd=tmp_path, capture_output=True, timeout=60).returncode == FAULT_EXIT_CODE
