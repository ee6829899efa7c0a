"""Loads, prepares and grades tasks that are written in the format of the Harbor benchmark framework."""
