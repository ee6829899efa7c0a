"""Turns a Table of trials into a Result: verdicts, findings and claims."""
