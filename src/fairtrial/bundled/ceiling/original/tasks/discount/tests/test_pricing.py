from pricing import total


class TestBase:
    def test_a_small_order(self) -> None:
        assert total(100, 9) == 900

    def test_orders_inside_a_tier(self) -> None:
        assert (total(100, 11), total(100, 101)) == (1045, 8080)


class TestDiscount:
    def test_exactly_the_first_tier(self) -> None:
        assert total(200, 10) == 1900

    def test_exactly_the_second_tier(self) -> None:
        assert total(100, 100) == 8000
