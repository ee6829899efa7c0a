"""Runs a command in isolation and within its limits, and ends every process that it started."""
