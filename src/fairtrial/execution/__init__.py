"""Runs one agent or command in a sandbox session, with its requests metered by the gateway."""
