"""Looks inside single trials: `try` runs one, `shell` opens its sandbox, and `show` prints a finished one."""
