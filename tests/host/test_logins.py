"""A subscription's login goes only to its maker's address."""

import base64
import json
import select
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.core.secrets import Scrubber
from fairtrial.host.credentials import Keyring
from fairtrial.model.experiment import Phase, Seat
from support.agents import MODELS, VERSIONS, installed, operator
from support.caller import fault_kinds
from support.gateway_client import raw_server
from support.lab import FAIL, scores, wait_until, write_files
from support.model_server import ModelServer

LOGIN = "made-up-saved-login-0123456789"
THEIRS = "made-up-token-of-a-third-party"
SAVED = {
    ".claude/.credentials.json": json.dumps({"claudeAiOauth": {"accessToken": LOGIN}}),
    ".codex/auth.json": json.dumps({"tokens": {"access_token": LOGIN, "account_id": "made-up-account"}}),
}


def signed_in(lab, name, **variables):
    installed(name)
    arm = {"agent": name, "agent_version": VERSIONS[name], "model": MODELS[name]}
    lab.experiment({"real": arm, "idle": FAIL}, limits={"attempts": 1})
    write_files(lab.root.parent / "home", SAVED)
    return operator(lab.root.parent / "home", **variables)


def access(tmp_path, name, seat, **variables):
    write_files(tmp_path, SAVED)
    phase = Phase(name="main", prompt="", timeout=1, agent=name, model=MODELS[name])
    return Keyring({"HOME": str(tmp_path), **variables}, tmp_path, Scrubber()).seat_access("work", seat, phase)


def test_a_third_party_gets_its_own_token_and_never_the_saved_login(lab):
    with ModelServer() as server:
        variables = {
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_AUTH_TOKEN": THEIRS,
            "ANTHROPIC_API_KEY": "unused-key",
        }
        result = lab.run(env=signed_in(lab, "claude-code", **variables))
    assert scores(result, "real") == [1, 1]
    assert {(seen.headers.get("authorization"), seen.headers.get("x-api-key")) for seen in server.requests} == {
        (f"Bearer {THEIRS}", None)
    }
    assert not any(THEIRS.encode() in path.read_bytes() for path in lab.record.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("name", "variable", "more"),
    [
        ("claude-code", "ANTHROPIC_BASE_URL", {}),
        ("claude-code", "ANTHROPIC_BASE_URL", {"CLAUDE_CODE_OAUTH_TOKEN": LOGIN}),
        ("codex", "OPENAI_BASE_URL", {}),
    ],
)
def test_another_address_with_only_a_login_is_refused_before_any_request(lab, name, variable, more):
    with ModelServer() as server:
        done = lab.cli("run", env=signed_in(lab, name, **{variable: server.url}, **more), code=2)
    assert not server.requests and not server.others
    assert f"{variable} points at 127.0.0.1" in done.stderr


@pytest.mark.parametrize(
    ("name", "variable", "own"),
    [
        ("claude-code", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
        ("acp", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
        ("codex", "OPENAI_BASE_URL", "https://chatgpt.com/backend-api/codex"),
    ],
)
def test_a_seats_token_does_not_follow_an_address_in_the_environment(tmp_path, name, variable, own):
    found = access(tmp_path, name, Seat(token_env="MINE"), MINE=LOGIN, **{variable: "https://proxy.example"})
    assert (found.base_url, found.key(False)) == (own, LOGIN)


def test_the_makers_own_address_in_the_environment_keeps_the_login(tmp_path):
    found = access(tmp_path, "codex", Seat(), OPENAI_BASE_URL="https://api.openai.com/v1/")
    assert (found.base_url, found.key(False)) == ("https://chatgpt.com/backend-api/codex", LOGIN)
    for lookalike in (
        "http://api.anthropic.com",
        "https://api.anthropic.com.example",
        "https://api.anthropic.com:8443",
    ):
        with pytest.raises(BadInput):
            access(tmp_path, "claude-code", Seat(), ANTHROPIC_BASE_URL=lookalike)


def test_a_token_for_one_address_is_not_sent_to_a_seats_other_address(tmp_path):
    variables = {"ANTHROPIC_BASE_URL": "https://proxy.example", "ANTHROPIC_AUTH_TOKEN": THEIRS}
    found = access(tmp_path, "claude-code", Seat(base_url="http://localhost:11434"), **variables)
    assert (found.key(False), dict(found.headers)) == (None, {})


@contextmanager
def standing_in_for(host, folder, **script):
    """A scripted model behind a company proxy on loopback. Yields it, and the variables that lead `host` to it."""
    certificate, secret = folder / "certificate", folder / "secret"
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={host}"
    names = ["-addext", f"subjectAltName=DNS:{host}", "-keyout", secret, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, secret)

    def proxy(near, *_):
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as far:
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if ready is near else near).sendall(data)

    with ModelServer(tls=tls, **script) as server, raw_server(proxy) as url:
        yield server, {"https_proxy": url, "no_proxy": "", "NO_PROXY": "", "SSL_CERT_FILE": str(certificate)}


def sign_in(home, name, seconds):
    expires = round(time.time() + seconds)
    token = f"head.{base64.urlsafe_b64encode(json.dumps({'exp': expires}).encode()).decode().rstrip('=')}.signature"
    claude = {"claudeAiOauth": {"accessToken": token, "expiresAt": 1000 * expires}}
    saved = {".codex/auth.json": {"tokens": {"access_token": token}}, ".claude/.credentials.json": claude}
    write_files(home, {path: json.dumps(content) for path, content in saved.items() if path[1:6] == name[:5]})
    return token


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize(
    ("name", "host"),
    [("codex", "chatgpt.com"), pytest.param("claude-code", "api.anthropic.com", marks=pytest.mark.slow)],
)
def test_a_login_that_expires_overnight_costs_no_attempt_and_a_waiting_run_takes_up_the_new_one(lab, name, host):
    home, valid = lab.root.parent / "home", set()

    def refuse(seen):
        if len(server.requests) == 2:
            valid.clear()
            sign_in(home, name, -1)
        return None if seen.key in valid else "401"

    with standing_in_for(host, lab.root.parent, fail=refuse) as (server, variables):
        env = signed_in(lab, name, **variables)
        valid.add(sign_in(home, name, 3 * 3600 + 50))
        stopped = lab.cli("run", "--jobs", 1, env=env, code=3).stderr
        assert f"the login of the seat {name} expires in 3h," in stopped
        assert f"has expired: sign in to {name} again" in stopped
        with lab.start("run", "--wait", "--jobs", 1, env=env) as driver:
            try:
                wait_until(lambda: fault_kinds(lab)["expired-login"] > 1)
                valid.add(sign_in(home, name, 24 * 3600))
                assert driver.wait(timeout=120) == 0
            finally:
                driver.kill()
    assert scores(lab.json("report"), "real") == [1, 1]
    assert set(fault_kinds(lab)) == {"expired-login"}
