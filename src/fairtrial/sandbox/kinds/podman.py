"""A Podman container for each launch."""

from functools import partial

from fairtrial.sandbox.kinds import Kind, container

SANDBOX = Kind("podman", partial(container, "podman"), rank=20, has_images=True)
