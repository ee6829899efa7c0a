"""A Docker container for each launch."""

from functools import partial

from fairtrial.sandbox.kinds import SandboxKind, start_container_sandbox

SANDBOX = SandboxKind("docker", partial(start_container_sandbox, "docker"), rank=30, has_images=True)
