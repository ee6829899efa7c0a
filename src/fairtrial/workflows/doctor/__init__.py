"""Implements `fairtrial doctor`: `machine.py` outside an experiment, and `experiment.py` in one."""
