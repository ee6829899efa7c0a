"""Basics that every package may use: errors, faults, limits, hashing, text, files, the cache and secrets."""
