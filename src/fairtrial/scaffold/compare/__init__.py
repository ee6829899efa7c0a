"""`init --compare`: makes an experiment on a treatment or a cheaper model. `command.py` has the steps in order."""
