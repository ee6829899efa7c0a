"""Harbor tasks in a real container engine."""

import socket
import threading
import uuid
from contextlib import suppress

import pytest

from support.harbor import CHECK, FROM, REWARD, SOLVE, harbor_experiment, harbor_task
from support.lab import scores

pytestmark = pytest.mark.slow


@pytest.fixture
def registry():
    """A server of the test's own, on loopback, that hands out one word while `words` holds one."""
    words = [b"right\n"]

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    client.sendall(b"".join(words))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"cat </dev/tcp/127.0.0.1/{listener.getsockname()[1]}", words
        listener.shutdown(socket.SHUT_RDWR)


def test_the_starting_tree_is_what_the_image_holds_less_its_history(lab, engine):
    dockerfile = f"""{FROM}ARG TOP=/app
WORKDIR $TOP
COPY project/ .
RUN mkdir node_modules && echo needed > node_modules/lib && git init -q && git add . \\
  && git -c user.name=a -c user.email=a@b commit -qm "the answer is right"
"""
    test = f"#!/bin/bash\n{CHECK}test -e node_modules/lib || r=0\n{REWARD}"
    harbor_task(lab, files={"environment/Dockerfile": dockerfile, "tests/test.sh": test})
    harbor_experiment(lab, "auto" if engine.is_podman else "docker").change(
        arms={"nop": {"command": f"git log --all | grep answer && {{ {SOLVE}; }}; :"}}
    )
    result = lab.run()
    assert (scores(result, "nop"), scores(result, "oracle")) == ([0, 0], [1, 1])
    assert lab.json("verify", "--replay")["checked"]["trials replayed"] == 4


def test_what_test_sh_downloads_is_fetched_once_and_an_outage_is_never_a_score(lab, engine, registry):
    fetch, words = registry
    mark = uuid.uuid4().hex
    test = f"""#!/bin/bash
pip() {{ test -s ~/tool || {fetch} > ~/tool; echo > /{mark}; }}
pip install tool
{CHECK}cmp ~/tool answer.txt || r=0
{REWARD}"""
    harbor_task(lab, files={"tests/test.sh": test})
    harbor_experiment(lab, engine.name, limits={"attempts": 1, "jobs": 1})
    lab.change(arms={"oracle": {"command": f"test -e /root/tool -o -e /tests || {{ {SOLVE}; }}"}}).cli("freeze")
    words.clear()
    lab.cli("run", "--trials", 2, code=3)
    assert sorted(path.read_text() for path in lab.record.glob("trials/*/*/suite.reward.txt")) == ["0\n", "1\n"]

    for image in set(engine.run_cli("images", "--quiet", "localhost/fairtrial-task").stdout.decode().split()):
        if _holds(engine, image, mark):
            engine.run_cli("rmi", "--force", image)
    lab.cli("run", code=3)
    status = lab.json("status")
    assert (status["graded"], list(status["faults"])) == (2, ["grader"])


def _holds(engine, image, name):
    options = ["--rm", "--network=none", *engine.run_options(100)]
    return engine.run_cli("run", *options, image, "test", "-e", f"/{name}").returncode == 0


@pytest.mark.parametrize(("mode", "code"), [("public", 0), ("no-network", 1)])
def test_solve_sh_has_the_network_only_if_the_task_allows_it(lab, registry, mode, code):
    solve = f"#!/bin/bash\nrm old.txt; {registry[0]} > answer.txt\n"
    harbor_task(lab, files={"solution/solve.sh": solve}, environment={"network_mode": mode})
    harbor_experiment(lab).cli("calibrate", code=code)
