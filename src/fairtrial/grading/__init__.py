"""Runs a task's hidden test suite, scores the result, and checks that the suite tells good work from bad."""
