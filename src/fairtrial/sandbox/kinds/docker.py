"""A Docker container for each launch."""

from functools import partial

from fairtrial.sandbox.kinds import Kind, container

SANDBOX = Kind("docker", partial(container, "docker"), rank=30, has_images=True)
