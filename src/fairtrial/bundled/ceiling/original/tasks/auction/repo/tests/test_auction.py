from auction import Bid, winner


def test_the_highest_bid_wins() -> None:
    assert winner([Bid("a", 5, 1, 0, 3), Bid("b", 9, 2, 4, 3)]) == "b"
