"""What the commands do to an experiment's folder and record: calibrate, freeze, run, regrade and report."""
