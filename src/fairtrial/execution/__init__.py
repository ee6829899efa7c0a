"""The execution package."""
