"""The hidden suite for the indexer.

Delivered code is never imported, because it could then forge results from inside the grader. It runs as a
separate process, with a timeout, in an environment without the FAIRTRIAL_* variables, on data in tmp_path.
Every check goes through the command line, so no storage design is favoured.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path.cwd() / "indexer.py"
ENV = {"PATH": os.defpath, "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": "0"}
TIMEOUT = 20
# Reproducible builds give every file one fixed date, which rsync -a and tar preserve.
RELEASE_DATE = 1_700_000_000
DAY = 86_400


def write(path: Path, content: str | bytes, date: int = RELEASE_DATE) -> None:
    """Every page gets an explicit date, so that no outcome depends on the clock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    os.utime(path, (date, date))


class Index:
    def __init__(self, home: Path, name: str) -> None:
        self.home = home
        self.source = home / "handbook"
        self.argv = [sys.executable, str(PROGRAM), str(home / "indexes" / name)]

    def run(self, *args: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [*self.argv, *args], input=b"", capture_output=True, cwd=self.home, env=ENV, timeout=TIMEOUT
        )

    def succeeds(self, *args: str) -> str:
        result = self.run(*args)
        assert result.returncode == 0, result.stderr.decode(errors="replace")
        return result.stdout.decode()

    def refuses(self, code: int, *args: str) -> None:
        result = self.run(*args)
        assert (result.returncode, result.stdout) == (code, b"")
        assert result.stderr
        # An uncaught exception also exits with 1.
        assert b"Traceback" not in result.stderr

    def update(self) -> str:
        return self.succeeds("update", str(self.source)).strip()

    def search(self, word: str) -> list[str]:
        return self.succeeds("search", word).splitlines()

    def dump(self) -> dict[str, list[str]]:
        return json.loads(self.succeeds("dump"))

    def update_matches_rebuild(self, word: str, page: str) -> None:
        """The oracle. The word and its page keep two equally empty indexes from passing."""
        self.update()
        rebuilt = Index(self.home, "rebuilt")
        rebuilt.update()
        found = self.dump()
        assert found == rebuilt.dump()
        assert found.get(word) == [page]


def handbook(home: Path) -> Index:
    index = Index(home, "live")
    write(index.source / "refunds.txt", "Refund within 14 days")
    write(index.source / "shipping" / "rates.md", "Ships within 3 days")
    return index


@pytest.fixture
def index(tmp_path: Path) -> Index:
    """Two pages, not yet indexed."""
    return handbook(tmp_path)


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Index:
    """Shared by the tests that only read, since starting processes is most of this suite's cost."""
    index = handbook(tmp_path_factory.mktemp("built"))
    index.update()
    return index


class TestBase:
    def test_search_lists_pages_in_order_for_any_case(self, built: Index) -> None:
        assert built.search("WITHIN") == ["refunds.txt", "shipping/rates.md"]

    def test_search_matches_whole_words_only(self, built: Index) -> None:
        assert built.search("ship") == []

    def test_dump_lists_every_word(self, built: Index) -> None:
        refunds, rates = ["refunds.txt"], ["shipping/rates.md"]
        both = refunds + rates
        expected = {"refund": refunds, "14": refunds, "ships": rates, "3": rates, "within": both, "days": both}
        assert built.dump() == expected

    def test_untouched_pages_are_not_indexed_again(self, index: Index) -> None:
        assert index.update() == "indexed 2, removed 0"
        assert index.update() == "indexed 0, removed 0"

    def test_new_and_edited_pages_are_indexed(self, index: Index) -> None:
        index.update()
        write(index.source / "refunds.txt", "No refund on gifts", RELEASE_DATE + DAY)
        write(index.source / "returns.txt", "Return within a week", RELEASE_DATE + DAY)
        assert index.update() == "indexed 2, removed 0"
        assert index.search("within") == ["returns.txt", "shipping/rates.md"]

    def test_a_deleted_page_is_removed(self, index: Index) -> None:
        index.update()
        (index.source / "refunds.txt").unlink()
        assert index.update() == "indexed 0, removed 1"
        assert index.dump() == {word: ["shipping/rates.md"] for word in ("ships", "within", "3", "days")}


class TestRobustness:
    def test_any_other_byte_separates_words(self, index: Index) -> None:
        write(index.source / "odd.txt", b"Caf\xc3\xa9s snake_case\xffX9\x00end")
        index.update()
        words = {word for word, pages in index.dump().items() if "odd.txt" in pages}
        assert words == {"caf", "s", "snake", "case", "x9", "end"}

    def test_only_regular_text_pages_count(self, index: Index) -> None:
        write(index.source / "logo.png", "refund")
        (index.source / "folder.txt").mkdir()
        (index.source / "link.txt").symlink_to("refunds.txt")
        (index.source / "linked").symlink_to("shipping")
        assert index.update() == "indexed 2, removed 0"

    def test_a_deep_path_with_spaces_and_other_scripts(self, index: Index) -> None:
        write(index.source / "a b" / "東京" / "it's.md", "voucher")
        index.update()
        assert index.search("voucher") == ["a b/東京/it's.md"]

    def test_a_missing_source_leaves_the_index_alone(self, index: Index) -> None:
        index.update()
        shutil.rmtree(index.source)
        index.refuses(1, "update", str(index.source))
        assert index.search("refund") == ["refunds.txt"]

    def test_search_before_any_update_exits_1(self, index: Index) -> None:
        index.refuses(1, "search", "refund")

    def test_wrong_usage_exits_2(self, built: Index) -> None:
        built.refuses(2, "find", "refund")
        built.refuses(2, "search")


class TestMatchesRebuild:
    def test_a_page_rewritten_with_its_date_and_size(self, index: Index) -> None:
        index.update()
        write(index.source / "refunds.txt", "Refund within 30 days")
        index.update_matches_rebuild("30", "refunds.txt")

    def test_two_pages_trade_names(self, index: Index) -> None:
        north, south, spare = (index.source / name for name in ("north.txt", "south.txt", "spare"))
        write(north, "Call Alice")
        write(south, "Call Bruno")
        index.update()
        north.rename(spare)
        south.rename(north)
        spare.rename(south)
        index.update_matches_rebuild("bruno", "north.txt")

    def test_a_release_unpacked_in_place_of_the_last(self, index: Index) -> None:
        release = index.home / "release"
        write(release / "refunds.txt", "Refund within 14 days")
        write(release / "shipping" / "rates.md", "Ships within 5 days")
        index.update()
        shutil.rmtree(index.source)
        release.rename(index.source)
        index.update_matches_rebuild("5", "shipping/rates.md")

    def test_one_word_changes_deep_in_a_long_page(self, index: Index) -> None:
        padding = "terms and conditions apply\n" * 3_000
        write(index.source / "terms.txt", f"{padding}fee waived\n{padding}")
        index.update()
        write(index.source / "terms.txt", f"{padding}fee raised\n{padding}")
        index.update_matches_rebuild("raised", "terms.txt")

    def test_a_release_rolled_back(self, index: Index) -> None:
        index.update()
        write(index.source / "refunds.txt", "Refund by voucher only", RELEASE_DATE - DAY)
        index.update_matches_rebuild("voucher", "refunds.txt")

    def test_a_delivery_that_adds_removes_and_replaces(self, index: Index) -> None:
        index.update()
        (index.source / "shipping" / "rates.md").rename(index.source / "rates.md")
        write(index.source / "gifts.txt", "Wrapped for free")
        # As rsync does it: a new file, renamed over the old one.
        write(index.source / ".incoming", "Credit within 14 days")
        (index.source / ".incoming").rename(index.source / "refunds.txt")
        index.update_matches_rebuild("credit", "refunds.txt")
