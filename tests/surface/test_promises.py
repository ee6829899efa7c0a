"""Programs keep working: promised.txt only ever grows. All that needs real output is in one test, to make it once."""

import os
from pathlib import Path

import pytest
from surface.listing import PRINT_THE_RESULT, listing
from surface.validating import problems

import fairtrial
from fairtrial.cli import app

PROMISED = Path(__file__).with_name("promised.txt")


def check(promised, found):
    broken, new = [line for line in promised if line not in found], [line for line in found if line not in promised]
    assert not broken, (
        "These are promised to users' programs, and are gone or changed. Put them back (docs/contributing.md):\n  "
        + "\n  ".join(broken)
    )
    assert not new, (
        "These are new, and a release promises them for good. To accept them: PROMISE=1 pytest tests/surface\n  "
        + "\n  ".join(new)
    )


def test_what_is_public_is_what_was_promised_and_each_result_fits_its_schema(printed):
    found, promised = listing(printed), PROMISED.read_text().splitlines()
    if os.environ.get("PROMISE") and set(promised) <= set(found):
        PROMISED.write_text("\n".join(promised := found) + "\n")
    check(promised, found)

    commands = [command for command in app.registered_commands if "form" in command.callback.__annotations__]
    with_json = {command.name or command.callback.__name__.replace("_", "-") for command in commands}
    assert with_json <= {*PRINT_THE_RESULT, *printed}, "Run the new command in conftest.py."

    results = {occasion: found for occasion, found in printed.items() if occasion.split(",")[0] in PRINT_THE_RESULT}
    assert [(occasion, wrong) for occasion, result in results.items() for wrong in problems("result", result)] == []
    assert results["run, paused"]["comparisons"][0]["verdict"] == "incomplete"
    assert results["analyze, factorial"]["interactions"]
    assert any(trial["judged"]["notes"] and trial["usage"] for trial in results["gate"]["trials"])


def test_a_change_is_called_a_broken_promise_and_an_addition_is_not():
    with pytest.raises(AssertionError, match=r"are promised(.|\n)*--jobs"):
        check(["run --jobs"], ["run --workers"])
    with pytest.raises(AssertionError, match=r"are new(.|\n)*--workers"):
        check(["run --jobs"], ["run --jobs", "run --workers"])


def test_the_package_offers_only_what_is_public():
    assert dir(fairtrial) == sorted(fairtrial.__all__)
