"""Refactorings for Python source files."""
