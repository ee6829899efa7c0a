"""Loads an experiment's files into an `Experiment`, and checks the design that they describe."""
