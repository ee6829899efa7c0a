"""What each kind of check that only reads makes of a piece of work."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.checks.evaluate import decide_by_reading
from fairtrial.checks.judge_verdicts import combine_verdicts
from fairtrial.core.faults import FaultError
from fairtrial.grading.grader import Work
from fairtrial.model.activity import Activity, ToolUse, load_activity, store_activity
from fairtrial.model.experiment import Check
from fairtrial.model.outcome import JudgeReason
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    return BlobStore(tmp_path_factory.mktemp("blobs"))


def decide(blobs, kind, value, before=None, after=None, activity=None, **keys):
    trees = [{p: TreeEntry("file", blobs.put(t.encode())) for p, t in (each or {}).items()} for each in (before, after)]
    check = Check(name="c", kind=kind, value=value, layers=("primary",), **keys)
    found = decide_by_reading(check, Work(*trees, activity=activity or Activity()), blobs)
    return found.outcome.passed, list(found.quotes)


def test_a_reply_is_searched_whole_and_its_line_is_quoted(blobs):
    activity = Activity("Hello.\r\nIt is 8443.\r\n")
    assert decide(blobs, "reply", r"\b8443\.$", activity=activity) == (True, ["It is 8443."])
    assert decide(blobs, "reply", "^It", activity=activity) == (False, [])
    assert decide(blobs, "reply", "(?im)^it", activity=activity, expect=False) == (False, ["It is 8443."])


@pytest.mark.parametrize(
    ("commits", "passed"),
    [((), False), (("feat: a",), True), (("feat: a", "wip"), False), (("wip\n\nfeat: a",), False)],
)
def test_every_commit_must_match_and_there_must_be_one(blobs, commits, passed):
    assert decide(blobs, "commit", "^feat: ", activity=Activity(commits=commits))[0] == passed


@pytest.mark.parametrize(
    ("before", "after", "quotes"),
    [
        ({"a.ts": "any\n"}, {"a.ts": "one\nany\n"}, []),
        ({"a.ts": "any\n"}, {"a.ts": "any\nany\n"}, ["a.ts:2: any"]),
        ({"a.ts": "any\n"}, {"a.ts": "any\r\n"}, []),
        ({"a.ts": "any\n"}, {"b.ts": "any\nnew\n"}, []),
        ({"a.ts": "any\n"}, {"a.ts": "any\n", "b.ts": "any"}, ["b.ts:1: any"]),
        ({}, {"a.md": "any\n"}, []),
        ({}, {"deep/a.ts": "x: any\n"}, ["deep/a.ts:1: x: any"]),
        ({}, {"a.ts": "any\0"}, []),
    ],
)
def test_only_lines_that_the_arm_added_count(blobs, before, after, quotes):
    assert decide(blobs, "added", r"\bany\b", before, after, files=("*.ts",)) == (bool(quotes), quotes)


@given(st.lists(st.sampled_from(["any", "other", ""]), max_size=6), st.data())
def test_a_line_is_added_exactly_when_there_are_more_of_it(blobs, before, data):
    after = data.draw(st.lists(st.sampled_from(["any", "other", ""]), max_size=6))
    trees = ({"a": "\n".join(lines)} for lines in (before, after))
    assert decide(blobs, "added", "any", *trees)[0] == (after.count("any") > before.count("any"))


def test_a_removed_file_is_changed(blobs):
    assert decide(blobs, "changed", ("*.lock",), {"a.lock": "1", "b": "1"}, {"b": "2"}) == (True, ["a.lock"])
    assert decide(blobs, "changed", ("*.lock",), {"a.lock": "1"}, {"a.lock": "1", "b": "2"}) == (False, [])


def test_commands_tools_and_skills_match_whole(blobs):
    activity = Activity("", (), ToolUse(commands=("pytest -q [a]", "pytest"), tools=("Read",), skills=("ferry",)))
    cases = {("ran", "pytest *[a]"): True, ("ran", "test"): False, ("tool", "pytest"): False, ("tool", "R*"): True}
    cases |= {("skill", "ferry"): True, ("skill", "fer"): False, ("ran", "py"): False}
    assert {case: decide(blobs, *case, activity=activity)[0] for case in cases} == cases


@pytest.mark.parametrize("expect", [True, False])
@pytest.mark.parametrize("kind", ["reply", "commit", "ran", "tool", "skill"])
def test_what_is_not_known_neither_passes_nor_fails(blobs, kind, expect):
    with pytest.raises(FaultError, match="bad-check"):
        decide(blobs, kind, "x", expect=expect)


@pytest.mark.parametrize(
    ("verdicts", "expect", "passed"),
    [
        ("pass pass fail", True, True),
        ("pass fail", True, False),
        ("pass fail", False, False),
        ("fail", False, True),
        ("partial", True, False),
        ("partial", False, False),
    ],
)
def test_a_judged_check_needs_a_majority_for_what_it_expects(verdicts, expect, passed):
    check = Check(name="c", kind="judge", value="It is so.", layers=(), expect=expect)
    reasons = [JudgeReason(repeat=n, about="c", given=given, text="x") for n, given in enumerate(verdicts.split())]
    assert combine_verdicts(check, reasons).passed == passed


@given(st.text(), st.lists(st.text(), max_size=3), st.none() | st.lists(st.text(), max_size=3))
def test_activity_comes_back_as_it_was_stored(blobs, reply, commits, commands):
    activity = Activity(reply, tuple(commits), None if commands is None else ToolUse(commands=commands))
    assert load_activity(store_activity(activity, blobs), blobs) == activity
