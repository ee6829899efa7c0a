from paging import pages


class TestBase:
    def test_full_pages(self) -> None:
        assert pages(list("abcd"), 2) == [["a", "b"], ["c", "d"]]

    def test_no_results(self) -> None:
        assert pages([], 3) == []


class TestLastPage:
    def test_one_left_over(self) -> None:
        assert pages(list("abc"), 2) == [["a", "b"], ["c"]]

    def test_fewer_than_a_page(self) -> None:
        assert pages(list("ab"), 5) == [["a", "b"]]
