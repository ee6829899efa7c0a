"""A task runs in its own image."""

import os
import uuid

import pytest

from fairtrial.core.errors import BadInput
from fairtrial.sandbox.base import NotBuiltError
from fairtrial.sandbox.registry import choose_sandbox
from fairtrial.sandbox.session import SandboxSession
from support.containers import BASE_IMAGE
from support.lab import FAIL, SOLVE, scores, write_files
from support.model_server import ModelServer


def only_if(check):
    return f"if {check}; then {SOLVE}; else {FAIL}; fi"


def test_a_dockerfile_gives_its_files_variables_and_path_but_not_its_entrypoint(lab, engine):
    lab.quick_task(dockerfile="environment/Dockerfile").write(
        {
            "tasks/first/environment/Dockerfile": f"""
                FROM {BASE_IMAGE}
                COPY greet /opt/tools/greet
                RUN echo built > /built
                ENV PATH=/opt/tools:$PATH WORD="two words"
                ENTRYPOINT ["false"]
            """,
            "tasks/first/environment/greet": '#!/bin/sh\necho "$WORD"\n',
        }
    )
    check = 'test "$(greet) $(cat /built)" = "two words built" && ! command -v python3'
    lab.experiment({"plain": FAIL, "looks": only_if(check)}, sandbox="auto" if engine.is_podman else "docker")
    result = lab.run()
    assert (scores(result, "plain"), scores(result, "looks")) == ([0, 0], [1, 1])


@pytest.mark.slow
def test_nothing_is_pulled_or_built_unless_allowed_and_a_new_build_is_noticed(engine, tmp_path):
    sandbox, word = choose_sandbox(engine.name, tmp_path, ()), uuid.uuid4().hex
    write_files(tmp_path / "context", {"Dockerfile": f"FROM {BASE_IMAGE}\nENV WORD={word}\nUSER 1234\n"})
    for name, context in ((f"localhost/{word}", None), (None, tmp_path / "context")):
        with pytest.raises(NotBuiltError):
            sandbox.with_image(name, context, False, print)
    built = sandbox.with_image(None, tmp_path / "context", True, print)
    try:
        session = SandboxSession(built, tmp_path / "session", lambda: False)
        session.mount(tmp_path / "context", "/data")
        said = session.run("id -u; ls /data; whoami && touch made", timeout=60, env={}).stdout.split()
        assert said[:2] == [b"1234" if os.getuid() else b"0", b"Dockerfile"]
        assert (session.tree / "made").stat().st_uid == os.getuid()
    finally:
        engine.run_cli("rmi", built.image_id)
    again = sandbox.with_image(None, tmp_path / "context", True, print)
    engine.run_cli("rmi", again.image_id)
    assert again.image_id != built.image_id


@pytest.mark.slow
def test_with_no_image_the_default_suite_and_a_host_list_work(lab, engine):
    with ModelServer() as server:
        fetch = f"python -c 'import urllib.request as u; u.urlopen(\"{server.url}/v1/models\")'"
        listed = {"command": f"{fetch}; {SOLVE}", "network": [server.url.removeprefix("http://")]}
        lab.quick_task(suite={"command": None}).write(
            {"tasks/first/tests/test_it.py": "def test_it():\n    assert open('answer.txt').read() == 'right\\n'\n"}
        )
        closed = f"{fetch.replace('models', 'closed')}; {FAIL}"
        result = lab.experiment({"closed": closed, "listed": listed}, sandbox=engine.name).run()
    assert (scores(result, "closed"), scores(result, "listed")) == ([0, 0], [1, 1])
    assert server.others == ["/v1/models"] * 2


@pytest.mark.parametrize(
    ("stand_in", "remedy"),
    [(None, "Install Docker"), ("#!/bin/sh\necho 'Cannot connect' >&2; exit 1\n", "Start Docker")],
    ids=["missing", "stopped"],
)
def test_without_an_engine_the_message_gives_the_remedy(tmp_path, monkeypatch, stand_in, remedy):
    write_files(tmp_path / "bin", {"docker": stand_in} if stand_in else {})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(BadInput, match=remedy):
        choose_sandbox("docker", tmp_path, ())
