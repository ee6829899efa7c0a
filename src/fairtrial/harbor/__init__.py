"""The harbor package."""
