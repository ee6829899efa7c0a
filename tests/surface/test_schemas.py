"""The published schemas are current, and agree with what fairtrial itself accepts."""

import json
import re
import runpy
import tomllib

import pytest
from surface.validating import SCHEMAS, problems

import fairtrial
from fairtrial.config.inputs import parse_toml
from fairtrial.core.errors import BadInput

ROOT = SCHEMAS.parent
GENERATOR = runpy.run_path(str(SCHEMAS / "generate.py"))
HEAD = 'name = "a"\nquestion = "b"\n'


def test_the_committed_schemas_are_current():
    committed = {path.name: path.read_text() for path in SCHEMAS.glob("*.schema.json")}
    stale = [name for name, text in GENERATOR["schemas"]().items() if committed.pop(name, None) != text]
    assert [*stale, *committed] == [], "Run: .venv/bin/python schemas/generate.py"


def test_every_description_is_of_a_key_that_exists():
    published = "".join(GENERATOR["schemas"]().values())
    texts = (text for table in GENERATOR["DESCRIPTIONS"].values() for text in table.values())
    assert [text for text in texts if json.dumps(text) not in published] == []


@pytest.mark.parametrize("name", GENERATOR["FILES"])
def test_every_bundled_and_example_file_fits(name):
    paths = [path for top in ("src/fairtrial/bundled", "examples") for path in (ROOT / top).rglob(f"{name}.toml")]
    assert paths
    assert {path: found for path in paths if (found := problems(name, tomllib.loads(path.read_text())))} == {}


def test_the_manuals_first_experiment_fits():
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/experiments.md").read_text(), re.DOTALL)[1]
    assert problems("experiment", tomllib.loads(text)) == []


RIGHT = {
    "experiment": """
        limits = { timeout = "1h30m", backoff = 0, budget_usd = 5 }
        limits = { timeout = " 1.5 H ", backoff = "250ms" }
        tasks = "tasks/a"
        design.control = { model = "small" }
        arms.a = { command = ["x", ""], seats = "one", phases = ["p"], env = { PORT = 80, KEY = "${KEY}" } }
        arms.a = { files = { git = "..", commit = "main", path = "x" }, skills = { git = ".." } }
        arms.a = { skills = ["x", { git = ".." }], network = ["*.example.com", "db:5432"], uptake.skill = "x" }
        factors.f.l = { method = "gsd", network = "open" }
        phases.openspec.plan.model = "opus"
        phases."openspec.plan".produces = "a"
        task_defaults = { memory = "2GB", suite.timeout = "1m" }
    """,
    "task": """
        memory = "1.5 GiB"
        memory = "512m"
        repo = { git = "../..", commit = "3f2a" }
        programs = "g++"
        layers = { base = "*Base*", primary = ["*"] }
        image = "ghcr.io/a/b:1@sha256:ab"
    """,
}
WRONG = {
    "experiment": """
        repeats = 3
        design.repeats = 0
        design.repeats = "3"
        design.stopping = "early"
        limits.timeout = 30
        limits.timeout = 0
        limits.timeout = "30"
        limits.backoff = "soon"
        decision.alpha = 0.6
        decision.guards.base = 0
        arms.a.modle = "x"
        arms.a.command = []
        arms.a.files = { commit = "main" }
        arms.a.env = { "A-B" = "x" }
        arms.a.env = { A = true }
        arms.a.api_key_env = "sk-123"
        arms.a.network = ["https://example.com"]
        arms.a.args = "--one"
        phases.a.promt = "x"
        phases.a.b.promt = "x"
        factors.f.model = "x"
        prices.m.input = 1
        metrics.m.range = [1]
    """,
    "task": """
        memory = 512
        memory = "512"
        programs = "/bin/uv"
        image = "--privileged"
        suite.overlay = "yes"
        timeout = "1m"
    """,
}


def cases(table, right):
    return [(name, line.strip(), right) for name, lines in table.items() for line in lines.strip().splitlines()]


@pytest.mark.parametrize(("name", "line", "right"), [*cases(RIGHT, True), *cases(WRONG, False)])
def test_the_schema_and_fairtrial_agree(name, line, right):
    text = HEAD * (name == "experiment") + line
    assert (problems(name, tomllib.loads(text)) == []) == right
    if right:
        parse_toml(text.encode(), name, GENERATOR["FILES"][name])
    else:
        with pytest.raises(BadInput):
            parse_toml(text.encode(), name, GENERATOR["FILES"][name])


def test_a_result_may_gain_fields_and_may_not_lose_or_change_one(tmp_path):
    (tmp_path / "table.csv").write_text("arm,score\na,0\na,1\nb,1\nb,1\n")
    result = fairtrial.analyze(tmp_path / "table.csv", metric="score", control="a").to_dict()
    comparison = result["comparisons"][0]
    later = {"new": 1, "comparisons": [comparison | {"new": 1, "stopped_early": "new"}]}
    assert problems("result", result | later) == []
    assert problems("result", {key: value for key, value in result.items() if key != "saved"})
    assert problems("result", result | {"schema": 2})
    for wrong in ({"verdict": "tie"}, {"interval": [0]}, {"p": "0.5"}):
        assert problems("result", result | {"comparisons": [comparison | wrong]})
