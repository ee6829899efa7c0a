import pytest

from support.caller import with_caller
from support.lab import FAIL, SOLVE, Lab
from support.model_server import ModelServer

JUNIT = """r='<failure/>'; grep -qx right answer.txt && r=
echo "<testsuite><testcase classname='a' name='answers'>$r</testcase><testcase classname='a' name='starts'/>
</testsuite>" > "$FAIRTRIAL_RESULTS/junit.xml"; echo the suite spoke
"""
NOISE = r"printf 'Port 8443 \033[2J\342\200\256 ```\n'; seq 500 > long.txt"


@pytest.fixture(scope="session")
def _finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("inspection") / "experiment")
    lab.quick_task(suite={"command": JUNIT}, checks={"names-the-port": {"reply": "8443"}})
    lab.write({"tasks/first/repo/visible.sh": "grep -qx right answer.txt\n"})
    lab.write({"tasks/first/tests/hidden-suite.txt": "HIDDEN-SUITE\n"})
    with ModelServer() as server:
        arms = {"plain": f"ask 1; {FAIL}; rm README.md", "treated": f"ask 2; {SOLVE}; {NOISE}"}
        env = with_caller(lab, server, arms, design={"repeats": 1})
        yield lab, lab.run(env=env), server, env


@pytest.fixture
def finished(_finished, tmp_path):
    """A copy of a finished experiment with a paid model, its result, its model's server and its key's variable."""
    lab, result, server, env = _finished
    script, fail = server.script, server.fail
    yield lab.copy_to(tmp_path / "copy"), result, server, env
    server.script, server.fail = script, fail
