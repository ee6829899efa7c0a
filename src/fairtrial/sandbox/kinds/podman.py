"""A Podman container for each launch."""

from functools import partial

from fairtrial.sandbox.kinds import SandboxKind, start_container_sandbox

SANDBOX = SandboxKind("podman", partial(start_container_sandbox, "podman"), rank=20, has_images=True)
