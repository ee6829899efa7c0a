"""`fairtrial mine`: turns the commits of a git repository into calibrated tasks. Start reading at `command`."""
