"""One attempt at a trial: its phases, its grade and its audit. It knows no schedule and no ledger."""
