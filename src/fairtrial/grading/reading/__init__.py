"""Reads source text without running it: what a fix adds, what it defines, and what tests use."""
