"""No secret reaches the record, whether from an input, the environment or an agent's output."""

import base64
import json
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fairtrial
from fairtrial.core.secrets import Scrubber
from support.caller import with_caller
from support.lab import SOLVE, scores, trials_of
from support.model_server import ModelServer

TOKEN = "made-up-token-5f3a9c1e77"
LEAK = 'ask 1; (env; ls -laR ~; cat /proc/*/environ) | tee dump.txt; echo "$MINE" | base64 >&2; touch "name-$MINE"'


def record_bytes(lab):
    return b"".join(path.read_bytes() + bytes(path) for path in lab.record.rglob("*") if path.is_file())


def test_an_agent_that_dumps_its_environment_and_home_leaves_no_secret_in_the_record(lab):
    with ModelServer() as server:
        env = with_caller(lab, server, {"plain": "ask 1", "leaky": {"command": LEAK, "env": {"MINE": "${TOKEN}"}}})
        result = lab.run(env=env | {"TOKEN": TOKEN})
    everything = record_bytes(lab)
    assert b"MINE=[secret:TOKEN]" in everything
    assert [s for s in (TOKEN.encode(), base64.b64encode(TOKEN.encode()), b"made-up-key") if s in everything] == []
    assert "scrubbed" in trials_of(result, "leaky")[0]["flags"]
    assert {seen.key for seen in server.requests} == {env["KEY_ONE"]}


def test_a_key_command_and_headers_reach_the_provider_and_not_the_record(lab):
    seat = {"api_key_env": None, "key_command": "echo made-up-$((6*7))-by-command", "headers": {"X-Team": "${TOKEN}"}}
    with ModelServer() as server:
        with_caller(lab, server)
        lab.change(seats={"one": seat | {"models": {"lab-model": "our-alias"}}}).run(env={"TOKEN": TOKEN})
    assert {(s.key, s.headers["x-team"], s.model) for s in server.requests} == {
        ("made-up-42-by-command", TOKEN, "our-alias")
    }
    assert [s for s in (b"made-up-42", TOKEN.encode()) if s in record_bytes(lab)] == []


def test_a_secret_in_an_input_is_refused_before_it_is_retained(lab):
    lab.experiment(defaults={"env": {"MINE": "${TOKEN}"}}).write({"tasks/first/repo/.env": f"T={TOKEN}\n"})
    assert "tasks/first/repo/.env holds the value of TOKEN" in lab.cli("freeze", env={"TOKEN": TOKEN}, code=2).stderr
    assert TOKEN.encode() not in record_bytes(lab)


def test_a_host_list_adds_just_those_hosts(lab):
    with ModelServer() as listed, ModelServer() as other:
        fetch = "python -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1] + \"/v1/models\")'"
        arm = {"command": f"{fetch} {other.url}; {fetch} {listed.url} && ask 1", "network": [listed.url[7:]]}
        result = lab.run(env=with_caller(lab, listed, {"plain": "true", "hosts": arm}))
    assert (listed.others, other.others) == (["/v1/models"] * 2, [])
    assert trials_of(result, "hosts")[0]["metrics"]["output_tokens"] == 20


# Made up, and joined here so that no scanner takes this file for a leak.
GITHUB_TOKEN = "ghp" + "_" + "q7Lm2Zx9Rt4Vb8Nc1Kd5Hf3Jw6Ys0PgAe4Tu"
AWKWARD = "k9/Zq+x7>>>???~~~Lm2 Vb8&Nc1=Kd5é/Hf3Jw6Ys0PgAe4Tu-q7Lm2Zx9Rt4Vb8Nc1Kd5Hf3Jw6Ys0P"
SPELLINGS = {
    "wrapped base64": lambda text: base64.encodebytes(text.encode()).decode(),
    "wrapped base64 in JSON": lambda text: json.dumps(base64.encodebytes(text.encode()).decode()),
    "indented base64": lambda text: "\r\n  ".join(textwrap.wrap(base64.b64encode(text.encode()).decode(), 64)),
    "URL-safe base64": lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    "base64 in a URL": lambda text: quote(base64.b64encode(text.encode())),
    "quote": quote,
    "a form": quote_plus,
    "lower-case escapes": lambda text: quote(text, safe="").replace("%2F", "%2f"),
    "PHP's JSON": lambda text: json.dumps(text).replace("/", "\\/"),
    "Go's JSON": lambda text: json.dumps(text, ensure_ascii=False).replace("&", "\\u0026").replace(">", "\\u003e"),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text).replace("/", "\\/")),
    "hexadecimal": lambda text: text.encode().hex(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_secret_is_replaced_however_it_is_spelt(spelling):
    scrub = Scrubber()
    scrub.add("KEY", AWKWARD)
    for before in range(60):  # every alignment, and every place for the first line break
        spelt = SPELLINGS[spelling]("." * before + AWKWARD + "...")
        assert "[secret:KEY]" in scrub.scrub_text(spelt)
        assert len(scrub.scrub_text(spelt)) < len(SPELLINGS[spelling]("." * before + "...")) + 30
        assert scrub.find_secret_name(spelt.encode()) == "KEY"


@given(st.text(min_size=16, max_size=60).filter(lambda text: text == text.strip()), st.sampled_from(list(SPELLINGS)))
def test_any_long_secret_is_found_and_other_text_is_left_alone(secret, spelling):
    scrub = Scrubber()
    scrub.add("KEY", secret)
    assert scrub.find_secret_name(SPELLINGS[spelling](f"({secret})").encode()) == "KEY"
    assert scrub(b"some other text\n") == b"some other text\n"


def server_with(**keys):
    return json.dumps({"mcpServers": {"issues": {"command": "serve", **keys}}})


def arm_with(**keys):
    return {"arms": {"treated": keys}}


MCP = arm_with(command=None, agent="claude-code", mcp=".mcp.json")
LITERALS = {
    "an MCP server's env": (MCP, ".mcp.json", server_with(env={"ISSUES_TOKEN": TOKEN})),
    "an MCP server's header": (MCP, ".mcp.json", server_with(headers={"Authorization": f"Bearer {TOKEN}"})),
    "an MCP server's args": (MCP, ".mcp.json", server_with(args=["--api-key", TOKEN])),
    "an MCP server's address": (MCP, ".mcp.json", server_with(url=f"https://example.invalid/mcp?key={TOKEN}")),
    "a variable's default": (MCP, ".mcp.json", server_with(env={"ISSUES_TOKEN": f"${{MINE:-{TOKEN}}}"})),
    "an arm's env": (arm_with(env={"ISSUES_TOKEN": TOKEN}), "experiment.toml", None),
    "an arm's setup": (arm_with(setup=f"git clone https://me:{TOKEN}@example.invalid/a"), "experiment.toml", None),
    "an arm's args": (arm_with(command=None, agent="claude-code", args=[f"--token={TOKEN}"]), "experiment.toml", None),
    "a prompt": (arm_with(prompt_suffix=f"Use {GITHUB_TOKEN} to push."), "experiment.toml", None),
    "an arm's files": (arm_with(files="given"), "given/.mcp.json", server_with(env={"ISSUES_TOKEN": TOKEN})),
    "a skill": (
        arm_with(command=None, agent="claude-code", skills="tidy"),
        "tidy/SKILL.md",
        f"Run curl -H 'X-Api-Key: {TOKEN}'",
    ),
    "a tool": ({}, "tools/push", f"#!/bin/sh\nexport DEPLOY_TOKEN={TOKEN}\n"),
    "a task's env": ({}, "tasks/first/task.toml", f'env.DB_PASSWORD = "{TOKEN}"\nsuite.command = "true"'),
    "a task's .env": ({}, "tasks/first/repo/.env", f"ISSUES_TOKEN={TOKEN}\n".encode("utf-16")),
    "a task's source": ({}, "tasks/first/repo/deploy.py", f"login({GITHUB_TOKEN!r})\n"),
}


@pytest.mark.parametrize("place", LITERALS)
def test_a_literal_secret_in_any_input_is_refused_and_not_repeated(lab, place, monkeypatch):
    keys, path, content = LITERALS[place]
    lab.experiment().change(**keys).write({path: content} if content else {})
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-of-nobody")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")  # so that no agent is found, should the check let it through
    with pytest.raises(fairtrial.FairtrialError, match=rf"{path}, line \d+") as refusal:
        fairtrial.run(fairtrial.load(lab.root))
    for secret in (TOKEN, GITHUB_TOKEN):
        assert secret not in str(refusal.value)
        assert secret.encode() not in record_bytes(lab)


def test_an_ordinary_repository_with_fake_keys_has_a_way_forward(lab):
    harmless = {"API_TOKEN": "${MINE}", "JWT_SECRET": "test-secret", "MAX_TOKENS": "100000000", "KEY_FILE": "a/b.json"}
    lab.experiment(defaults={"env": harmless}).write(
        {
            "tasks/first/repo/tests/test_login.py": f"KEY = {GITHUB_TOKEN!r}\n",
            "tasks/first/repo/settings.py": f"SECRET_KEY = {TOKEN!r}\n",
            "tasks/first/repo/.env.example": "API_KEY=your-api-key-here\nGITHUB_TOKEN=ghp_" + "x" * 36,
            "tasks/first/repo/docs/login.md": f"It looks like {GITHUB_TOKEN}.\n",
        }
    )
    refusal = lab.cli("freeze", code=2).stderr
    assert refusal.count(", line ") == 1
    lab.write({"not-secret.txt": refusal.rpartition(":\n")[2]})
    assert "tasks/first/repo/tests/test_login.py" in lab.cli("freeze").stderr


def test_what_the_record_already_holds_does_not_block_an_amendment(lab):
    lab.experiment(defaults={"env": {"ISSUES_TOKEN": TOKEN}}).write({"not-secret.txt": "ISSUES_TOKEN\n"})
    lab.run("--trials", 1, code=3)
    (lab.root / "not-secret.txt").unlink()  # as in a record from before the check
    assert lab.change(limits={"attempts": 7}).run()["complete"]
    lab.change(defaults={"env": {"OTHER_TOKEN": TOKEN[::-1]}})
    assert "OTHER_TOKEN" in lab.cli("amend", "--reason", "more", code=2).stderr
    assert "--reason holds a GitHub token" in lab.cli("amend", "--reason", f"now {GITHUB_TOKEN}", code=2).stderr


def test_a_known_secret_is_found_across_the_pieces_of_a_large_file(lab, monkeypatch):
    lab.experiment(defaults={"env": {"MINE": "${TOKEN}"}}).write({"tools/a.bin": bytes(2**24 - 9) + TOKEN.encode()})
    monkeypatch.setenv("TOKEN", TOKEN)
    with pytest.raises(fairtrial.FairtrialError, match="holds the value of TOKEN"):
        fairtrial.run(fairtrial.load(lab.root))


def wordy(lab, variable):
    """Correct work holds the word "password", which no input spells out."""
    suite = (
        'grep -qx "pass""word" form.txt && n=1 || n=0; echo "{\\"primary\\": $n}" > "$FAIRTRIAL_RESULTS/metrics.json"'
    )
    lab.quick_task(suite={"command": f"tr X s < code.txt > form.txt; {suite}"})
    lab.write({"tasks/first/references/careful/code.txt": "paXXword\n"})
    arms = {"plain": SOLVE, "treated": "echo pass''word > code.txt"}
    return lab.experiment(arms, defaults={"env": {"MINE": f"${{{variable}}}"}})


def test_a_secret_that_is_an_ordinary_word_is_settled_before_any_trial(lab):
    env = {"DB_PASSWORD": "password"}
    refusal = wordy(lab, "DB_PASSWORD").cli("run", env=env, code=2).stderr
    assert "DB_PASSWORD" in refusal
    assert "ordinary" in refusal
    assert not lab.ledger()
    result = lab.write({"not-secret.txt": "DB_PASSWORD\n"}).run(env=env)
    assert scores(result, "treated") == [1, 1]


def test_a_word_that_is_exported_after_the_freeze_is_announced_and_left_in_the_work(lab):
    wordy(lab, "DB_PASSWORD").cli("freeze", env={"DB_PASSWORD": TOKEN})
    done = lab.cli("run", "--format", "json", env={"DB_PASSWORD": "password"})
    assert scores(json.loads(done.stdout), "treated") == [1, 1]
    assert done.stderr.count("DB_PASSWORD") == 1
    assert done.stderr.index("DB_PASSWORD") < done.stderr.index("/4 trials")


@pytest.mark.parametrize("value", ["password", "Production", "us-east-1", "not-needed", "password123", "12345678"])
def test_an_ordinary_value_is_never_replaced(value):
    scrub = Scrubber()
    scrub.add("MINE", value)
    assert scrub.scrub_text(f"check({value})") == f"check({value})"


@pytest.mark.parametrize("value", ["x7Kp2mQz", "5f3a9c1e", "qzxwvkrtplm", "correct-horse-battery", "90417263"])
def test_a_short_random_value_is_still_a_secret(value):
    scrub = Scrubber()
    scrub.add("MINE", value)
    assert scrub.scrub_text(f"check({value})") == "check([secret:MINE])"


def test_a_plan_does_not_print_a_literal_secret(lab):
    token = "q8Zr3kLm9Xw2Tb7Vn4Hc6Jd1"
    lab.write({"mcp.json": json.dumps({"mcpServers": {"issues": {"command": "x", "env": {"ISSUES_TOKEN": token}}}})})
    lab.experiment({"plain": {}, "with": {"mcp": "mcp.json", "env": {"A_TOKEN": token}}}, defaults={"agent": "codex"})
    said = lab.cli("plan", "--format", "json").stdout
    assert token not in said and said.count("[secret]") >= 2
