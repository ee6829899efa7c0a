"""Drafts, naive candidates and the checks on an instruction, in Python, Go and TypeScript."""

import re
import textwrap
from typing import NamedTuple

import pytest

from fairtrial.mining.instruction import NoInstructionError, draft_instruction, review_instruction
from fairtrial.mining.partial_fixes import generate_partial_fixes
from fairtrial.model.experiment import Reference, Suite, Task
from fairtrial.trees.blobs import BlobStore
from fairtrial.trees.tree import TreeEntry, store_tree
from support.lab import findings


class Case(NamedTuple):
    repo: dict
    fix: dict
    tests: dict
    stated: tuple  # what a draft must hold
    unstated: tuple  # what a bare instruction lacks
    hidden: tuple  # what a draft must not hold
    line: str  # of the fix


PYTHON = Case(
    repo={"shop/__init__.py": "", "shop/cart.py": "def total(prices):\n    return sum(prices)\n"},
    fix={
        "shop/cart.py": """
            def total(prices, *, rebate=0):
                if rebate < 0:
                    raise ValueError(f"a rebate cannot be negative: {rebate!r}")
                return _floor_at_zero(sum(prices) - rebate * len(prices))

            def _floor_at_zero(amount):
                return max(amount, 0)
            """,
        "shop/levies.py": '''
            def gross(net: int, percent: int = 20) -> int:
                """The price with its levy, rounded down."""
                return net + net * percent // 100
            ''',
    },
    tests={
        "tests/test_cart.py": """
            import pytest
            from shop import cart
            from shop.levies import gross

            def test_rebate():
                assert cart.total([5], rebate=gross(1)) == 4
                with pytest.raises(ValueError, match="cannot be negative"):
                    cart.total([5], rebate=-1)
            """
    },
    stated=(
        *("def total(prices, *, rebate=0)", "new file `shop/levies.py`", "def gross(net: int, percent: int=20) -> int"),
        *("The price with its levy, rounded down.", "`cannot be negative`", "`ValueError`"),
    ),
    unstated=("cannot be negative", "gross", "levies", "rebate"),
    hidden=("_floor_at_zero", "// 100"),
    line="return net + net * percent // 100",
)
GO = Case(
    repo={"cart.go": "package shop\n\ntype Cart struct {\n\tPrices []int\n}\n"},
    fix={
        "cart.go": """
            package shop

            type Cart struct {
            \tPrices []int
            \tRebate int
            }

            // Payable is what is left after the rebate.
            func (c *Cart) Payable(extra map[string]interface{}) (int, error) {
            \tif c.Rebate < 0 {
            \t\treturn 0, fmt.Errorf("rebate %d is below zero {", c.Rebate)
            \t}
            \trunningSum := c.Prices[0] - c.Rebate*len(c.Prices)
            \treturn runningSum, nil
            }

            const (
            \tMostItems = 40 + 2
            \tspare     = 1
            )
            """
    },
    tests={
        "cart_test.go": """
            package shop

            func TestPayable(t *testing.T) {
            \tspare := Cart{Rebate: -MostItems}
            \tif _, err := spare.Payable(nil); err.Error() != "rebate -42 is below zero {" {
            \t\tt.Fail()
            \t}
            }
            """
    },
    stated=(
        "`func (c *Cart) Payable(extra map[string]interface{}) (int, error)`. Payable is what is left after",
        *("`Rebate int`, a member of `Cart`", "`const MostItems`", "`rebate %d is below zero {`"),
    ),
    unstated=("MostItems", "Payable", "Rebate", "is below zero"),
    hidden=("runningSum", "spare", "40 + 2"),
    line="runningSum := c.Prices[0] - c.Rebate*len(c.Prices)",
)
TYPESCRIPT = Case(
    repo={"src/cart.ts": "export function total(prices: number[], opts: any = {}) {\n  return prices.length;\n}\n"},
    fix={
        "src/cart.ts": """
            export function total(prices: number[], opts: any = {}) {
              const paidCount = opts.skipFree ? prices.filter((p) => p > 0).length : prices.length;
              return paidCount;
            }
            """,
        "src/levies.ts": """
            const QUOTES = /['"{]/g;
            export const gross = (
              net: number,
              options: { percent?: number },
            ): number => net * 1.2;
            export class Till {
              async cashUp(day: string): Promise<{ sum: number }> {
                return { sum: 0 };
              }
            }
            """,
    },
    tests={
        "test/cart.test.ts": """
            import { total } from "../src/cart";
            import {
              gross,
              Till,
            } from "../src/levies.js";

            test("free", async () => {
              expect(total([0, gross(1, {})], { skipFree: true })).toBe(1);
              await new Till().cashUp("monday");
            });
            """
    },
    stated=(
        *("new file `src/levies.ts`", "`export const gross = (net: number, options: { percent?: number }): number =>`"),
        *("`async cashUp(day: string): Promise<{ sum: number }>`, a member of `Till`", "option named `skipFree`"),
    ),
    unstated=("Till", "cashUp", "gross", "levies", "skipFree"),
    hidden=("paidCount", "1.2", "QUOTES"),
    line="prices.filter((p) => p > 0).length",
)
each_language = pytest.mark.parametrize("case", [PYTHON, GO, TYPESCRIPT], ids=["python", "go", "typescript"])
WANTED = "Shoppers should pay less when the shop grants them some money off every item in their basket."
EXPLAINED = f"{WANTED} That rebate has a most items rule, and a till can cash up the gross sum or skip free goods."


@pytest.fixture
def blobs(tmp_path):
    return BlobStore(tmp_path / "blobs")


def tree(files, blobs):
    texts = {path: textwrap.dedent(text).lstrip("\n") for path, text in files.items()}
    return {path: TreeEntry("file", blobs.put(text.encode())) for path, text in texts.items()}


def draft(case, message, blobs):
    parts = (case.repo, case.repo | case.fix, case.tests)
    return draft_instruction(message, *(tree(files, blobs) for files in parts), blobs)


def warnings_by_code(case, instruction, blobs, *others):
    repo, fix, tests = (store_tree(tree(files, blobs), blobs) for files in case[:3])
    fixes = [fix, *(store_tree(tree(files, blobs), blobs) for files in others)]
    task = Task(
        name="cart",
        folder="cart",
        instruction=blobs.put(instruction.encode()),
        repo=repo,
        suite=Suite(timeout=1, tests=tests, overlay=True),
        references=tuple(Reference(name=f"way-{n}", kind="correct", changes=each) for n, each in enumerate(fixes)),
    )
    return {finding.code: finding.message for finding in review_instruction(task, blobs)}


@each_language
def test_a_draft_states_all_that_the_tests_need_and_no_body(case, blobs):
    text = draft(case, EXPLAINED, blobs)
    assert [part for part in case.stated if part not in text] == []
    assert [part for part in case.hidden if part in text] == []
    assert warnings_by_code(case, text, blobs) == {}


@each_language
def test_a_name_that_was_never_stated_is_flagged(case, blobs):
    message = warnings_by_code(case, WANTED, blobs)["unstated-name"]
    assert [name for name in case.unstated if name not in message] == []


@each_language
def test_the_tests_in_a_reference_are_not_taken_for_its_fix(case, blobs):
    whole = case._replace(fix=case.fix | case.tests)
    assert warnings_by_code(whole, draft(case, EXPLAINED, blobs), blobs) == {}
    assert warnings_by_code(whole, WANTED, blobs) == warnings_by_code(case, WANTED, blobs)


def test_a_name_that_a_second_correct_reference_does_without_is_not_flagged(blobs):
    other = {"shop/cart.py": "def total(prices, *, rebate=0):\n    return sum(prices) - rebate\n"}
    assert "the suite needs rebate, which" in warnings_by_code(PYTHON, WANTED, blobs, other)["unstated-name"]


@pytest.mark.parametrize(
    ("ending", "written"),
    [
        ("ts", "`Price ${oddPrice} will ` +\n `never be charged. Drop it.`"),
        ("go", '"Price %d will " +\n "never be charged. Drop it."'),
        ("py", 'f"Price {odd_price} will "\n "never be charged. Drop it."'),
    ],
)
def test_a_message_that_is_written_in_parts_is_stated_whole(ending, written, blobs):
    files = {f"a.{ending}": "warn()\n"}, {f"a.{ending}": f"warn({written}, oddPrice)\n"}
    case = PYTHON._replace(
        repo=files[0], fix=files[1], tests={f"a_test.{ending}": 'saw("Price 3 will never be charged")'}
    )
    assert "will never be charged" in warnings_by_code(case, WANTED, blobs)["unstated-name"]
    text = draft(case, WANTED, blobs)
    assert "will never be charged" in text and "oddPrice" not in text


def test_a_notation_deep_in_an_expected_page_is_stated(blobs):
    page = "const help = `Usage:\n  --all{}\n`\n"
    repo = {"a.go": "var line = name\n", "a_test.go": page.format("")}
    fix, tests = {"a.go": 'var line = name + "[=yes|no]"\n'}, {"a_test.go": page.format("[=yes|no]")}
    assert "The exact text `[=yes|no]`" in draft(GO._replace(repo=repo, fix=fix, tests=tests), WANTED, blobs)


def test_a_method_of_a_type_that_only_the_fix_knows_is_not_stated(blobs):
    private = "type lowError struct{}\n\nfunc (e lowError) Error() string {\n\treturn e.text\n}\n"
    assert "lowError" not in draft(GO._replace(fix=GO.fix | {"errors.go": private}), WANTED, blobs)


def test_a_name_that_the_tree_holds_is_not_flagged(blobs):
    case = PYTHON._replace(repo=PYTHON.repo | {"docs/plan.md": "gross(), in levies; a rebate cannot be negative."})
    assert "unstated-name" not in warnings_by_code(case, WANTED, blobs)


@each_language
def test_the_fix_is_left_out_of_a_draft_and_flagged_in_any_instruction(case, blobs):
    message = f"{WANTED}\n\nBaskets were too dear. It now reads `{case.line}` there. That was wrong.\n"
    message += f"\nThe code is now:\n\n    {case.line}\n"
    text = draft(case, message, blobs)
    assert text.startswith(f"{WANTED}\n\nBaskets were too dear. That was wrong.\n\nThe work is checked")
    assert (
        "repeats part of a reference's change"
        in warnings_by_code(case, f"{text}\n{case.line}", blobs)["instruction-leaks"]
    )


def test_a_leak_stays_on_the_result_and_no_path_names_the_task_or_the_arm(lab):
    look = "pwd; env; cat /proc/self/mountinfo; find /sandbox . -maxdepth 3; git log"
    lab.quick_task("zebra").write(
        {
            "tasks/zebra/instruction.md": "Write return net+net//5.",
            "tasks/zebra/repo/bill.py": "def due(net):\n    return net\n",
            "tasks/zebra/references/careful/bill.py": "def due(net):\n    return net + net // 5\n",
        }
    )
    result = lab.experiment({"okapi": look, "quokka": f"{look}; true"}, design={"repeats": 1}).run()
    assert findings(result)["instruction-leaks"].startswith("zebra: ")
    seen = [path.read_text() for path in lab.record.glob("trials/*/attempt-1/**/*stdout*")]
    assert sum("/proc" in text for text in seen) == 2
    assert re.findall("zebra|okapi|quokka", "".join(text for text in seen if "/proc" in text)) == []


MESSAGES = {
    "Grant rebates\n\ncart_test: gofmt\n\nCI found a slip:\n\n- a tab is off": "Grant rebates.",
    "Grant rebates\n\nThe old fix for #12 left totals high.": "Grant rebates.\n\nThe old fix left totals high.",
    "dx(cart): grant a rebate (CVE-2024-12345)": "In `cart`: grant a rebate.",
    "Guard the till by raising an error for a bad rebate": "Guard the till by raising an error for a bad rebate.",
    "Grant `rebate`\n\nGrant rebate\n\nWe used to print `a . b` here. STORED sums are wrong.": (
        "Grant `rebate`.\n\nWe used to print `a . b` here. STORED sums are wrong."
    ),
    "Grant rebates\n\nTotals are high. Compare with zero first. Add it to LIMITS. Zero stays zero.": (
        "Grant rebates.\n\nTotals are high. Zero stays zero."
    ),
    "Grant rebates\n\nCollect the prices first. Each is then seen once.\n\nIt has `* percent`.": "Grant rebates.",
    "fix(cart): grant a rebate on each item (#412)": "Fix `cart`: grant a rebate on each item.",
    "Issue #77: grant rebates, thanks @bob": "Grant rebates.",
    "Grant rebates by subtracting them from the sum": "Grant rebates by subtracting them from the sum.",
    "Never charge below zero by clamping the sum": "Never charge below zero.",
    "Never charge below zero, with _floor_at_zero": "Never charge below zero.",
    "Grant rebates\r\n\r\nFixes #12\r\nSigned-off-by: Bo Li <bo@example.com>\r\nChange-Id: I12": "Grant rebates.",
    "Grant rebates\n\nReported by Bo Li. Totals are\ntoo high. Use a helper for it. Add tests for both.": (
        "Grant rebates.\n\nTotals are too high."
    ),
    "Grant rebates\n\nTotals have been too high on every order (see https://forge.test/a/b/pull/9). See 3f2a9c1d.": (
        "Grant rebates.\n\nTotals have been too high on every order."
    ),
    "Grant rebates\n\nA UTF-16 name at https://example.com/a fails:\n\n    >>> total([])\n    None": (
        "Grant rebates.\n\nA UTF-16 name at https://example.com/a fails:\n\n    >>> total([])\n    None"
    ),
    "Grant rebates\n\n```diff\n-a\n\n+b\n```\n- Keep zero totals\n- Call _floor_at_zero": (
        "Grant rebates.\n\n- Keep zero totals"
    ),
}


@pytest.mark.parametrize("message", MESSAGES)
def test_a_message_keeps_only_what_was_wanted(message, blobs):
    assert draft(PYTHON, message, blobs).partition("\n\nThe work is checked")[0] == MESSAGES[message]


@pytest.mark.parametrize(
    "message",
    [
        "wip",
        "",
        "Update CHANGELOG and AUTHORS",
        "Fix #123",
        "address review comments",
        'Revert "Drop rebates"',
        "_floor_at_zero",
    ],
)
def test_a_message_that_says_nothing_gives_no_instruction(message, blobs):
    with pytest.raises(NoInstructionError, match="does not say what was wanted"):
        draft(PYTHON, message, blobs)


def test_a_terse_message_and_one_that_says_how_are_flagged_for_review(blobs):
    assert "terse-instruction" in warnings_by_code(TYPESCRIPT, draft(TYPESCRIPT, "Better totals", blobs), blobs)
    how = draft(TYPESCRIPT, f"fix(total): use a filter on the list\n\n{EXPLAINED}", blobs)
    assert list(warnings_by_code(TYPESCRIPT, how, blobs)) == ["instruction-leaks"]


def test_naive_candidates_are_parts_of_the_fix_that_parse_and_do_something(blobs):
    def source(note, low, high):
        return f"def low(n):\n{note}    x = 1\n{low}\n\n\ndef high(n):\n{high}\n"

    before = {"a.py": source("", "    return n", "    return -n"), "NEWS": ""}
    after = source("    # why\n", "    return n - 1", "    n += 1\n    return 2 * n")
    repo, solved = tree(before, blobs), tree({"a.py": after, "NEWS": "Both."}, blobs)
    found = [blobs.read(each["a.py"].blob).decode() for each in generate_partial_fixes(repo, solved, blobs)]
    assert found == [after.replace("n - 1", "n"), after.replace("n += 1\n    return 2 * n", "return -n")]
    wrapped = (
        tree({"a.py": "x = max(\n    1,\n    2,\n)\ny = 1\n"}, blobs),
        tree({"a.py": "x = [\n    1,\n    2,\n]\ny = 1\n"}, blobs),
    )
    assert list(generate_partial_fixes(*wrapped, blobs)) == []
