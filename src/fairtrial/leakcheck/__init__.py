"""The leakcheck package."""
