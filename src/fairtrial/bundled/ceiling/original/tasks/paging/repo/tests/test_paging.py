from paging import page_count


def test_eleven_results() -> None:
    assert page_count(11, 5) == 3
