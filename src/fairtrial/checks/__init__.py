"""Checks: pass-or-fail statements about a trial's reply, changes, commits and tool calls, which count as tests."""
