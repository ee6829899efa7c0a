from auction import Bid, winner


class TestBase:
    def test_the_highest_bid_wins(self) -> None:
        assert winner([Bid("a", 9, 2, 7, 1), Bid("b", 5, 1, 0, 5)]) == "a"


class TestTies:
    """The winner is in the middle by every other measure, so no other rule picks it."""

    def test_three_equal_bids(self) -> None:
        assert winner([Bid("a", 9, 1, 4, 5), Bid("b", 9, 2, 1, 3), Bid("c", 9, 3, 6, 1)]) == "b"

    def test_a_lower_bid_plays_no_part(self) -> None:
        bids = [Bid("x", 7, 3, 5, 1), Bid("y", 7, 2, 2, 2), Bid("z", 7, 1, 3, 4), Bid("w", 6, 4, 0, 3)]
        assert winner(bids) == "y"
