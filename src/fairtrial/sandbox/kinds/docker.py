"""The Docker sandbox, which runs each command in a container of its own."""

from functools import partial

from fairtrial.sandbox.kinds import SandboxKind, start_container_sandbox

SANDBOX = SandboxKind("docker", partial(start_container_sandbox, "docker"), rank=30, has_images=True)
