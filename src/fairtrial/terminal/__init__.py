"""Drives a full-screen program from a test suite. Public, and importable in the sandbox where suites run."""

from fairtrial.terminal.driver import Terminal
from fairtrial.terminal.driver__1_screen import Screen

__all__ = ["Screen", "Terminal"]
