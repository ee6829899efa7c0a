"""Drives a full-screen program from a test suite. Public, and importable in the sandbox where suites run.

It is the only part of fairtrial that a suite can import.
"""

from fairtrial.terminal.driver import Screen, Terminal

__all__ = ["Screen", "Terminal"]
