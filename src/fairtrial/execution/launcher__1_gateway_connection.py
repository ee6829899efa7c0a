"""Connects a sandboxed command to the gateway, its only way to its model and to the hosts that its arm lists."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fairtrial.core.disk__1_scratch import temporary_subfolder
from fairtrial.gateway.interface import GatewayConfig, GatewayStatus
from fairtrial.host.host import Host
from fairtrial.sandbox.session import BRIDGE_PORT

_LONGEST_SOCKET_FOLDER = 80  # a socket's whole path must fit in about 104 bytes
_LOOPBACK = ("127.0.0.1", "localhost")


@dataclass(frozen=True)
class GatewayConnection:
    """How a command reaches the gateway, and the gateway's status. All is empty if it needs no gateway."""

    status: GatewayStatus | None = None
    base_url: str | None = None
    placeholder_key: str = ""
    socket: Path | None = None
    env: dict[str, str] = field(default_factory=dict)

    def has_fault(self) -> bool:
        """Return whether the gateway has met a fault on this connection."""
        return self.status is not None and self.status.fault is not None

    def seconds_waited(self) -> float:
        """Return how long the command has waited on the provider's failures, which is not charged to it."""
        return self.status.count_waited_seconds() if self.status else 0.0


@contextmanager
def connect_to_gateway(config: GatewayConfig, host: Host, network: bool) -> Iterator[GatewayConnection]:
    """Have the gateway listen for one command, on a socket or a loopback port, until the `with` block ends."""
    if config.base_url is None and not config.allowed_hosts:
        yield GatewayConnection()
        return
    with ExitStack() as stack:
        path = None
        if host.sandbox.isolated and not (network and host.sandbox.shares_loopback):
            parent = host.scratch if len(bytes(host.scratch)) < _LONGEST_SOCKET_FOLDER else Path("/tmp")
            path = stack.enter_context(temporary_subfolder(parent)) / "socket"
            listener = stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
            port = BRIDGE_PORT
        else:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            port = listener.getsockname()[1]
        status = stack.enter_context(host.gateway.serve_phase(config, listener))
        # A listed loopback name means the operator's machine, so it must go through the proxy too.
        own = [name for name in _LOOPBACK if all(listed.partition(":")[0] != name for listed in config.allowed_hosts)]
        address = f"http://{(own or _LOOPBACK)[0]}:{port}"
        proxy = {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": ",".join(own) or f"127.0.0.1:{port}"}
        env = {**proxy, **{name.lower(): value for name, value in proxy.items()}} if config.allowed_hosts else {}
        if config.base_url:
            env |= {"FAIRTRIAL_BASE_URL": address, "FAIRTRIAL_API_KEY": config.placeholder}
        yield GatewayConnection(status, address if config.base_url else None, config.placeholder, path, env)
