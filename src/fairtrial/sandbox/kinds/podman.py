"""The Podman sandbox, which runs each command in a container of its own."""

from functools import partial

from fairtrial.sandbox.kinds import SandboxKind, start_container_sandbox

SANDBOX = SandboxKind("podman", partial(start_container_sandbox, "podman"), rank=20, has_images=True)
