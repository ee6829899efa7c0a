"""The scaffold package."""
