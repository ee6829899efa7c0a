"""Chooses the winning bid for a lot."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bid:
    bidder: str
    amount: int
    placed_at: int
    past_wins: int
    rating: int


def winner(bids: list[Bid]) -> str:
    top = max(bid.amount for bid in bids)
    best = [bid for bid in bids if bid.amount == top]
    if len(best) > 1:
        raise ValueError("the highest bids are equal")
    return best[0].bidder
