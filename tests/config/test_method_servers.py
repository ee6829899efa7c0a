"""How a method's MCP servers join an arm's own."""

import json

import pytest

from fairtrial.config.load import load_experiment
from fairtrial.core.errors import BadInput
from fairtrial.host.readiness import check_agents
from fairtrial.trees.blobs import BlobStore

METHOD = 'summary = "Looks things up"\nhomepage = "https://example.com/atlas"\n'
MAPS = '[mcp.maps]\ncommand = "serve-maps"\nargs = ["--here"]\n'


@pytest.fixture
def load(lab, tmp_path):
    def load(servers=MAPS, **arm):
        lab.write({"methods/atlas/method.toml": METHOD + servers})
        arms = {"plain": {}, "treated": {"method": "atlas"} | arm}
        lab.experiment(arms, defaults={"agent": "claude-code", "model": "sonnet"})
        return load_experiment(lab.root, lab.record, BlobStore(tmp_path / "blobs"))

    return load


def test_a_methods_server_joins_those_of_its_arm_only(lab, load):
    lab.write({"mcp.json": json.dumps({"tides": {"command": "serve-tides"}})})
    experiment = load(mcp="mcp.json")
    maps = {"command": "serve-maps", "args": ["--here"]}
    assert experiment.arm("treated").mcp == {"tides": {"command": "serve-tides"}, "maps": maps}
    assert experiment.arm("plain").mcp == {}


def test_another_server_of_the_same_name_is_refused(lab, load):
    lab.write({"mcp.json": json.dumps({"maps": {"command": "other"}})})
    with pytest.raises(BadInput, match=r"arms\.treated: two different MCP servers are named 'maps'"):
        load(mcp="mcp.json")


@pytest.mark.parametrize(
    ("servers", "message"),
    [("[mcp.maps]\nargs = []", "'mcp.maps.command' is missing"), ('[mcp."my maps"]\ncommand = "a"', "my maps")],
)
def test_a_malformed_server_is_refused(load, servers, message):
    with pytest.raises(BadInput, match=f"methods/atlas/method.toml.*{message}"):
        load(servers)


def test_an_arm_that_cannot_use_the_server_is_refused(load):
    with pytest.raises(BadInput, match="has mcp, which a command cannot use"):
        check_agents(load(command="true"))


def test_only_one_of_veritys_methods_has_its_server(load):
    assert load(method="verity").arm("treated").mcp == {}
    assert list(load(method="verity-mcp").arm("treated").mcp) == ["verity"]
