"""An agent's reply as HTML."""

import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.record.folder import Record
from fairtrial.report.html.page import render_html
from fairtrial.report.html.reply import render_reply
from fairtrial.report.html.trial_activity import ShownActivity
from fairtrial.workflows.report import result_from_record
from support.evidence import EXAMPLE, plant

PLAIN_TAG = re.compile(
    r'</?(p|br|hr|h4|h5|ul|ol|li|em|strong|s|code|pre|blockquote|table|thead|tbody|tr|th|td|small)>|<ol start="\d+">'
)
PIECES = (
    *("<script>", "<img src=x>", "<!--", "<http://x.invalid>", "![a](http://x.invalid/a)", "[a](javascript:alert(1))"),
    *(
        "[a](http://x.invalid '<b>&#x202e;')",
        "[a]: http://x.invalid",
        "[a]",
        "&#x202e;",
        "&lt;",
        "\x1b",
        "\r",
        '"',
        "\\",
    ),
    *(
        "\n",
        "\n\n",
        "# ",
        "> ",
        "- ",
        "7. ",
        "```",
        '```js" id="x\n',
        "`",
        "**",
        "_",
        "~~",
        "|a|\n|:-:|\n",
        "    ",
        "a",
    ),
)


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_reply_makes_a_link_an_image_an_attribute_or_a_control_character(text):
    for each in (text, "\n\n".join(PIECES[:12] + PIECES[-3:]), '```js" id="x\n'):
        assert not re.search("[<>\x1b\u202e]", PLAIN_TAG.sub("", str(render_reply(each) or "")))


def test_markdown_is_rendered_and_hides_no_text():
    html = render_reply("# Plan\n- **one** `two`\n\n[docs](https://x.invalid/a 'why') <!-- aside -->\n\n[note]: secret")
    assert render_reply("7. a\n8. b\n```sql now\nc\n```").count("sql now") == 1
    for part in ("<h4>Plan</h4>", "<li><strong>one</strong> <code>two</code></li>", "aside", "[note]: secret"):
        assert part in html
    assert "docs<small> (https://x.invalid/a why)</small>" in html


@pytest.mark.parametrize(
    "text",
    [
        ">" * 30,
        "- " * 15,
        "*a " * 30 + "b* " * 30,
        "|a" * 100 + "\n" + "|-" * 100 + "\n" + "x\n" * 100,
        "|a|\n|-|\n|b|",
    ],
    ids=["quotes", "lists", "emphasis", "table", "surplus-cell"],
)
def test_a_reply_that_nests_too_deeply_makes_too_many_cells_or_would_lose_words_is_left_as_text(text):
    assert render_reply(f"{text} last words") is None


def test_the_page_shows_such_a_reply_as_it_is_and_cuts_a_long_one(tmp_path):
    record = Record(shutil.copytree(EXAMPLE, tmp_path / "record"))
    plant(record, "reply.md", "- " * 15 + "<b>" + "a" * 15_967 + "LEFT OUT")
    html = render_html(result_from_record(record), record)
    assert "<pre>" + "- " * 15 + "&lt;b&gt;aaa" in html
    assert "And 8 more characters, left to the record." in html and "LEFT OUT" not in html


def test_a_commands_log_is_not_shown_again_as_a_reply_beside_its_diff(tmp_path):
    record = Record(shutil.copytree(EXAMPLE, tmp_path / "record"))
    for name in ("reply.md", "1-main.stdout.txt", "delivered.diff"):
        plant(record, name, "A log.")
    assert "<b>Reply</b>" not in render_html(result_from_record(record), record)
    plant(record, "reply.md", "A message.")
    assert "<p>A message.</p>" in render_html(result_from_record(record), record)


def test_a_citation_is_not_quoted_after_a_line_that_the_judge_saw_wrapped():
    activity = ShownActivity(citable={None: "one\ntwo\n" + "long " * 300 + "\nfour"})
    assert activity.describe_citations(["REPLY:1-2", "REPLY:4-4", "COMMIT-3:1-1", "app.py:1-2"]) == [
        ("Reply, lines 1–2", "one two"),
        ("Reply, line 4", ""),
        ("Commit 3, line 1", ""),
        ("app.py:1-2", ""),
    ]
