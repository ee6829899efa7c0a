"""The workflows package."""
