"""`init --compare`: makes an experiment on a treatment. `command.py` has the steps in order."""
