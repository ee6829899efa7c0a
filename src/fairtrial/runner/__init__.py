"""Runs an experiment's trials: their order, seats, budget and retries. Only it writes trials to the ledger."""
