from pricing import total


def test_ten_items() -> None:
    assert total(100, 10) == 950
