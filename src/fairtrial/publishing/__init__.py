"""Lets strangers check a result: `verify`, `export` and `freeze --tag`."""
