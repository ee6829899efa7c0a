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
    return min(best, key=lambda bid: bid.placed_at).bidder
