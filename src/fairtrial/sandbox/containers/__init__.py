"""Isolation by Podman or Docker, with nothing that depends on the operator's own system."""
