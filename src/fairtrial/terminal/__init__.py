"""Drives a full-screen program from a test suite. Public, and importable in the sandbox where suites run."""

from fairtrial.terminal.driver import Screen, Terminal

__all__ = ["Screen", "Terminal"]
