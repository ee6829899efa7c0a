import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fairtrial.config.sections import decode_ablated_file, split_sections
from fairtrial.core.errors import BadInput

LONG = "Some words on this. " * 30 + "\n"


def split(text):
    """Return the opening, and each section's text by its name."""
    sections = split_sections(text, "AGENTS.md")
    at = first = len(text) - sum(section.characters for section in sections)
    parts = {}
    for section in sections:
        parts[section.name], at = text[at : at + section.characters], at + section.characters
    assert len(parts) == len(sections)
    return text[:first], parts


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# A\nx\n# B\ny", "A|B"),
        ("# A\nx\n#\u00a0B\ny", "A|B"),
        ("# Title\nx\n## A\nx\n### Inner\nx\n## B\nx\n", "A|B"),
        ("# Title\n## Only\nx\n### A\nx\n### B\nx\n", "A|B"),
        (f"# Big\n## A\n{LONG}## B\n{LONG}## C\n{LONG}# Note\nx\n", "A|B|C|Note"),
        ("Title\n=====\n\nA\n---\nx\n\nB\n---\nx\n", "A|B"),
        ("## A\nA sentence above a rule.\n---\n## B\nx\n", "A|B"),
        ("## A\n```sh\n## no\n```\n~~~\n## no\n~~~\n\n    ## no\n## B\nx\n", "A|B"),
        ("## A\n````md\n```\n## no\n```\n````\n## B\nx\n", "A|B"),
        ("## A\n<!--\n\n## no\n-->\nSee <!-- old\n## no\n-->\n## B\nx\n", "A|B"),
        ("## A\nOpen with `<!--`.\n## B\nClose with `-->`.\n", "A|B"),
        ("## A\n> ## no\n- ## no\n## B\nx\n", "A|B"),
        ("<rules>\n## A\nx\n</rules>\n## B\nx\n", "A|B"),
        ("---\nname: x\n# no\ntags:\n- no\n---\n## A\nx\n## B\nx\n", "A|B"),
        ("## **A** `b` [c](d) <!-- e --> ##\nx\n##\nx\n", "A b c|Line 3"),
        ("## A\nx\n## A\nx\n## A (2)\nx\n## A\nx\n", "A|A (3)|A (2)|A (4)"),
        ("## A\x1b[2J\nx\u2028y\x0cz\n## B\nx\n", "A\\x1b[2J|B"),
        ("# Title\n\n- A\n  - inner\n- B\n\n1. C\n", "A|B|C"),
        (f"- A\n- B\n\nAt last\n{LONG}", "A|B|At last"),
    ],
)
@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_where_a_file_is_split(text, names, mark, ending):
    assert "|".join(split(mark + text.replace("\n", ending))[1]) == names


def test_the_opening_has_the_mark_the_front_matter_and_the_title():
    opening = "\ufeff---\r\nname: x\r\n---\r\n# Title\r\nHello.\r\n"
    assert split(f"{opening}## A\r\nx\r\n## B\r\ny") == (opening, {"A": "## A\r\nx\r\n", "B": "## B\r\ny"})
    assert split("\ufeff## A\nx\n## B\ny")[0] == "\ufeff"


def test_a_line_that_introduces_a_list_goes_with_that_list():
    assert split("Do:\n- A\n\nNever:\n- B\n") == ("Do:\n", {"A": "- A\n\n", "B": "Never:\n- B\n"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "fewer than two sections"),
        ("# Title\n## Only\n- one\n", "fewer than two sections"),
        ("## A\nx\n" * 51, "has 51 sections, and an ablation takes at most 50"),
        ("- x\n" * 51, "has 51 list items"),
    ],
)
def test_too_few_or_too_many_sections_are_refused(text, message):
    with pytest.raises(BadInput, match=f"AGENTS.md.*{message}"):
        split(text)


def test_utf8_is_kept_as_saved_and_utf16_is_converted():
    assert decode_ablated_file(b"\xef\xbb\xbf## \xc3\xa9\r\n", "x") == "\ufeff## é\r\n"
    assert decode_ablated_file("## é\r\n".encode("utf-16"), "x") == "## é\n"


PIECES = [
    "# a",
    "## b",
    "### b",
    "- c",
    "  - d",
    "1. e",
    "```",
    "<!--",
    "x <!--",
    "-->",
    "---",
    "===",
    "",
    "é\x85",
    LONG,
]


@given(st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(["\n", "\r\n", "\r"])), min_size=8, max_size=30))
def test_sections_are_whole_lines_that_add_up_to_the_file(lines):
    text = "".join(piece + ending for piece, ending in lines)
    try:
        opening, parts = split(text)
    except BadInput:
        assume(False)
    assert opening + "".join(parts.values()) == text
    assert all(part.strip() and part.endswith(("\n", "\r")) for part in parts.values())
