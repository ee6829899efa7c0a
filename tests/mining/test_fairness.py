"""Which commits are passed over as unfair, and what a draft takes from a message, a changelog and the docs."""

import textwrap

import pytest

from fairtrial.leakcheck.definitions import find_definitions
from fairtrial.mining.fairness import find_unfairness
from fairtrial.mining.instruction import NoInstructionError, draft_instruction, review_instruction
from fairtrial.model.experiment import Reference, Suite, Task
from fairtrial.trees.tree import TreeEntry, diff_trees, store_tree
from support.commit_change import change_of

WANTED = "Receipts should show the rebate that a shopper was granted"
SHOP = {"shop.py": "def receipt(n):\n    return str(n)\n", "tests/test_shop.py": "import shop\n"}


def a_test(name, line):
    return {"tests/test_shop.py": f"import shop\n\ndef test_{name}():\n    {line}\n"}


def a_fix(*lines):
    return {"shop.py": "def receipt(n):\n" + "".join(f"    {line}\n" for line in lines)}


FAIR = a_fix("return str(n - 1)") | a_test("rebate_shown", "assert shop.receipt(2) == '1'")


def draft(change, message=WANTED):
    return draft_instruction(message, change.before, change.solved_tree, change.changed_test_files, change.blobs)


def review(change, instruction, suite=None):
    """Return the codes on the task as `mine` writes it: the whole commit is its reference."""
    blobs = change.blobs
    whole = store_tree(diff_trees(change.before, change.after), blobs)
    task = Task(
        name="shop",
        folder="shop",
        instruction=blobs.put(instruction.encode()),
        repo=store_tree(change.before, blobs),
        suite=Suite(timeout=1, tests=store_tree(suite or change.changed_test_files, blobs), overlay=True),
        references=(Reference(name="careful", kind="correct", changes=whole),),
    )
    return [finding.code for finding in review_instruction(task, blobs)]


# The code, the files before and after, and what mends the instruction.
UNFAIR = {
    "markup": (
        "exact-output",
        {},
        a_fix("return '<dl><dd>' + str(n)") | a_test("rebate", "assert shop.receipt(2) == '<dl><dd>2'"),
        "It starts with `<dl><dd>`.",
    ),
    "punctuation": (
        "exact-output",
        a_test("rebate", "assert shop.receipt(2) == 'Your rebate today is 2'"),
        a_fix("return words(n, 1)") | a_test("rebate", "assert shop.receipt(2) == 'Your rebate, today, is: 2'"),
        "It reads `Your rebate, today, is: 2`.",
    ),
    "layout": (
        "exact-output",
        {},
        a_fix(r"return f'{n}\n  -{n}'") | a_test("rebate", r"assert shop.receipt(1000) == '1000\n  -1000 as rebate'"),
        "It reads:\n\n    1000\n      -1000 as rebate\n",
    ),
    "snapshot": (
        "exact-output",
        {"tests/receipt.snap": "total 2\n"},
        FAIR | {"tests/receipt.snap": "sum ... 2\n"},
        "It reads `sum ... 2`.",
    ),
    "size limit": (
        "exact-output",
        a_test("rebate", "assert size(shop) < 4100"),
        FAIR | a_test("rebate", "assert size(shop) < 4180"),
        "Stay under 4180 bytes.",
    ),
    "private helper": (
        "private-interface",
        {},
        {"shop.py": SHOP["shop.py"] + "\ndef _less(n):\n    return n - 1\n"} | a_test("rebate", "assert shop._less(2)"),
        "Add `_less`, which takes one off.",
    ),
    "private module": (
        "private-interface",
        {},
        FAIR | {"_coins.py": "RATE = 1\n"} | a_test("rebate", "import _coins"),
        "Put the rate in `_coins`.",
    ),
    "bare keyword": (
        "unstated-behaviour",
        {},
        a_fix("return n != '--no-coins'") | a_test("rebate", "assert not shop.receipt('--no-coins')"),
        "`--no-coins` turns it off.",
    ),
    "bundled change": (
        "unstated-behaviour",
        {},
        FAIR | a_test("leap_year_dates", "assert shop.receipt(29)"),
        "Dates in a leap year are accepted.",
    ),
    "large change": (
        "terse-instruction",
        {},
        FAIR | a_fix(*(f"n += {step}" for step in range(16))),
        "Every earlier visit raises the amount, starting from zero coins.",
    ),
}


@pytest.mark.parametrize("kind", UNFAIR)
def test_an_unfair_task_is_flagged_until_its_instruction_is_mended(kind, tmp_path):
    code, before, after, remedy = UNFAIR[kind]
    change = change_of(tmp_path, SHOP | before, after)
    text = draft(change)
    assert [finding.code for finding in find_unfairness(text, change)] == review(change, text) == [code]
    assert review(change, text.replace("granted.", f"granted. {remedy}")) == []


def test_a_drafts_own_headings_do_not_count_as_description(tmp_path):
    change = change_of(tmp_path, SHOP, FAIR | {"CHANGELOG.md": "- Fixed the rebate bug\n"})
    assert review(change, draft(change, "Better rebates")) == ["terse-instruction"]


def test_a_fair_task_is_not_flagged(tmp_path):
    change = change_of(tmp_path, SHOP, FAIR)
    assert find_unfairness(draft(change), change) == []


def test_a_stated_message_is_no_leak(tmp_path):
    message = "The rebate of {n} is more than the whole basket is worth today"
    fix = a_fix("return (", f'    f"{message}"', ")")
    change = change_of(tmp_path, SHOP, fix | a_test("rebate", f"assert shop.receipt(1) == '{message.format(n=1)}'"))
    assert message in draft(change) and review(change, draft(change)) == []


def test_a_small_fix_that_is_told_in_words_is_left_out_or_flagged(tmp_path):
    change = change_of(tmp_path, SHOP, FAIR | a_fix("n.flush()", "return str(n)"))
    how = "Flush the till before printing"
    assert draft(change, f"{WANTED}\n\n{how}") == f"{WANTED}.\n"
    (finding,) = find_unfairness(draft(change, f"{how} the rebate"), change)
    assert (finding.code, finding.message) == ("instruction-leaks", "the instruction states the fix (n.flush())")


NOISE = [
    *("* fix lint", "* wip", "* Apply suggestions from code review", "* chore: apply automated updates", f"* {WANTED}"),
    *("* Merge branch 'main' into rebates", "* 2.4.1", "* bump version", "* Update shop.py", "* docs: mention it"),
    *("* add tests for rebates\n\nThey cover both tills.", '* Print in red\n\n* Revert "Print in red"'),
]


@pytest.mark.parametrize("mark", ["* ", ""], ids=["squashed", "merged"])
def test_the_steps_of_a_branch_keep_only_what_they_do_to_the_product(mark, tmp_path):
    body = "\n\n".join([*NOISE, "* feat: round each amount down", "Half a coin is never paid."]).replace("* ", mark)
    text = draft(change_of(tmp_path, SHOP, FAIR), f"{WANTED} (#12)\n\n{body}")
    assert text == f"{WANTED}.\n\n{mark and '- '}round each amount down\n\nHalf a coin is never paid.\n"


def test_a_second_request_on_the_next_line_survives_the_first_ones_method(tmp_path):
    body = "Improve the rounding of large totals by sorting the prices\nAllow coupons on Sundays"
    assert "Allow coupons on Sundays" in draft(change_of(tmp_path, SHOP, FAIR), f"{WANTED}\n\n{body}")


@pytest.mark.parametrize("ending", [", add tests", " and update the changelog", " with tests", "\n\n* Add a test"])
def test_a_draft_never_asks_for_tests_or_a_changelog_entry(ending, tmp_path):
    change = change_of(tmp_path, SHOP, FAIR | {"CHANGELOG.md": "- Added regression tests for the till.\n"})
    assert draft(change, WANTED + ending) == f"{WANTED}.\n"


def test_unfinished_work_is_no_task(tmp_path):
    with pytest.raises(NoInstructionError, match="unfinished"):
        draft(change_of(tmp_path, SHOP, FAIR), f"WIP: {WANTED}")


def test_a_long_squash_that_explains_each_step_is_no_task(tmp_path):
    steps = "".join(f"\n\n* round coins in way {way}\n\nThe last way was wrong." for way in "abcd")
    with pytest.raises(NoInstructionError, match="history of the work"):
        draft(change_of(tmp_path, SHOP, FAIR), WANTED + steps)


def test_many_new_tests_that_the_instruction_barely_touches_are_flagged(tmp_path):
    titles = ("foreign_currency_swap", "staff_badge_scan", "paper_roll_jam", "night_shift_total", "gift_card_limit")
    tests = "".join(f"def test_rebate_{title}():\n    pass\n" for title in titles)
    change = change_of(tmp_path, SHOP, FAIR | {"tests/test_shop.py": tests})
    assert "unstated-behaviour" in review(change, WANTED)
    assert review(change, f"{WANTED}, even with {', '.join(titles)}.") == []


def test_a_draft_takes_the_new_prose_of_the_changelog_and_the_users_docs(tmp_path):
    old = "# Shop\n\nA receipt lists every rebate that was grantd.\n"
    new = "\nA rebate on a receipt is never negative.\n\n```\nreceipt(a rebate in code)\n```\n"
    new += "\nWe moved to a new office.\n"
    notes = {
        "CHANGES.rst": "-   :func:`receipt` prints ``0`` for\n    an empty basket. :issue:`7`\n-   An older entry.\n",
        "README.md": old.replace("grantd", "granted") + new,
        "docs/design.md": "The receipt keeps each rebate in a heap.\n",
    }
    change = change_of(tmp_path, SHOP | {"CHANGES.rst": "-   An older entry.\n", "README.md": old}, FAIR | notes)
    listed = "- `receipt` prints `0` for an empty basket.\n- A rebate on a receipt is never negative.\n"
    assert draft(change) == f"{WANTED}.\n\nOnce it is done, users should find the following.\n\n{listed}"
    assert draft(change, "Use a heap for rebates").startswith("Change the project so that its users find")


def test_a_cross_reference_that_is_wrapped_over_lines_keeps_only_its_words(tmp_path):
    notes = {"CHANGES.md": "* Empty baskets print {ref}`a zero\n  <rebates>`.\n"}
    assert draft(change_of(tmp_path, SHOP, FAIR | notes)).endswith("- Empty baskets print a zero.\n")


RUST = """
    /// A place to pay.
    #[derive(Debug)]
    pub struct Till<T = Map<u8, u8>> {
        pub coins: Map<u8, T>,
    }
    impl<T: Fn() -> u8> Till<T> {
        /// Takes the rebate off.
        pub fn less(&self, by: [u8; 2]) -> Option<u8> { Some(self.floor() - by[0]) }
        fn floor(&self) -> u8 { b'}' }
    }
    impl ops::Neg for Till { fn neg(self) -> Self { self } }
    #[cfg(test)]
    mod tests {
        #[test]
        fn rebate() { assert_eq!((-Till { coins: one() }).less([1, 2]), secret_sum(CALL)); }
    }
    """


def rust_change(tmp_path, call):
    source = textwrap.dedent(RUST).replace("CALL", call)
    change = change_of(tmp_path, {"src/lib.rs": "pub fn open() {}\n"}, {"src/lib.rs": source})
    tests = TreeEntry("file", change.blobs.put(source[source.index("#[cfg(test)]") :].encode()))
    text = draft_instruction(WANTED, change.before, change.after, {"src/lib.rs": tests}, change.blobs)
    return change, text, {".fairtrial/inline/src/lib.rs": tests}


def test_rust_signatures_are_stated_and_inline_tests_are_no_part_of_the_fix(tmp_path):
    change, text, suite = rust_change(tmp_path, "1")
    stated = (
        "`#[derive(Debug)] pub struct Till<T = Map<u8, u8>>`. A place to pay.",
        "`pub coins: Map<u8, T>`, a member of `Till`",
        "`pub fn less(&self, by: [u8; 2]) -> Option<u8>`, a member of `Till`. Takes the rebate off.",
        "`impl ops::Neg for Till`",
    )
    assert [part for part in stated if part not in text] == []
    assert "floor" not in text and "rebate()" not in text
    assert review(change, f"Count the coins, as in secret_sum(1) and assert_eq.\n{text}", suite) == []
    assert "unstated-name" in review(change, WANTED, suite)


def test_a_private_rust_function_that_an_inline_test_calls_is_flagged(tmp_path):
    change, text, suite = rust_change(tmp_path, "till.floor()")
    assert "private-interface" in review(change, text, suite)


def test_java_overloads_are_stated_and_a_package_private_method_is_flagged(tmp_path):
    old = "public class Till {\n  public int pay(int n) { return n; }\n"
    new = """
      /** Pays with a {@code rebate} taken off. */
      @SuppressWarnings("all")
      public <T extends Number> int pay(int n, List<T> rebates) throws IOException { return cut(n); }
      private int cut(int n) { return n - 1; }
      int roundDown(int n) { return n; }
      public enum Coin { GOLD("g"), TIN("t"); }
    }"""
    test = "class TillTest { @Test void rebate() { new Till().pay(cut(1), Coin.TIN).roundDown(1); } }"
    files = {"src/main/java/Till.java": old + new, "src/test/java/TillTest.java": test}
    change = change_of(tmp_path, {"src/main/java/Till.java": old + "}"}, files)
    text = draft(change)
    signature = "public <T extends Number> int pay(int n, List<T> rebates) throws IOException"
    assert f"`{signature}`, a member of `Till`. Pays with a `rebate` taken off." in text
    assert '`TIN("t")`, a member of `Coin`' in text and "cut" not in text and "GOLD" not in text
    assert "private roundDown, so" in find_unfairness(text, change)[0].message


def test_typescript_headers_that_span_lines_and_assigned_methods_are_read():
    source = """
        export interface Basket<
          T extends Item = Item,
        > extends Bag<T> {
          rebate?: number;
        }
        export type Coin =
          | "gold"
          | "tin";
        till.open = function (key) {
          return key;
        };
        """
    assert [(each.owner, each.signature) for each in find_definitions("a.ts", textwrap.dedent(source))] == [
        ("", "export interface Basket< T extends Item = Item, > extends Bag<T>"),
        ("Basket", "rebate?: number"),
        ("", 'export type Coin = | "gold" | "tin"'),
        ("till", "till.open = function (key)"),
    ]


@pytest.mark.parametrize("path", ["a.rs", "A.java"])
def test_broken_source_is_read_without_an_error(path):
    assert len(find_definitions(path, "}} ) < pub struct ; class { enum A {" + "mod a { class B { " * 500)) < 100
