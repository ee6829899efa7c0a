import pytest

from support.caller import with_caller
from support.lab import findings
from support.model_server import ModelServer


def message(result):
    return " ".join(finding["message"] for finding in result["findings"] if finding["code"] == "unmetered")


def test_a_cost_is_doubted_where_a_call_could_have_passed_the_gateway(lab):
    with ModelServer() as server:
        arms = {
            "shut": "ask 1",
            "wide": {"command": "ask 1", "network": "open"},
            "narrow": {"command": "ask 1", "network": [server.url.removeprefix("http://")]},
            "costless": {"command": "true", "network": "open"},  # its cost is unknown already
        }
        env = with_caller(lab, server, arms)
        lab.change(design={"repeats": 1, "scope": "similar-tasks"}).quick_task("second")
        result = lab.run(env=env)
    assert message(result).startswith("wide and narrow could reach")


@pytest.mark.slow
def test_no_sandbox_keeps_no_arm_to_the_gateway(lab):
    with ModelServer() as server:
        env = with_caller(lab, server, {"plain": "ask 1", "treated": "true"})
        result = lab.change(sandbox="none").run(env=env)
    assert "unisolated" in findings(result) and message(result).startswith("plain and treated could reach")
