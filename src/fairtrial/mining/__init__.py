"""The mining package."""
