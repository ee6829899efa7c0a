"""Where one phase's requests go. Light to import: a run with no model never loads the HTTP library."""

import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fairtrial.core.usage import Exchange
from fairtrial.gateway.interface__1_tap import GatewayStatus

__all__ = ["GatewayConfig", "GatewayStatus"]


@dataclass(frozen=True)
class GatewayConfig:
    base_url: str | None  # None: no model, only tunnels
    get_key: Callable[[bool], str | None] = field(default=lambda fresh: None, repr=False)  # True: the last was refused
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    model_aliases: Mapping[str, str] = field(default_factory=dict)  # the agent's name: the seat's alias
    allowed_hosts: tuple[str, ...] = ()  # "host", "host:port" or "*.example.com"
    first_retry_seconds: float = 1.0  # seconds before the gateway's first retry; it doubles
    timeout: float = math.inf  # the phase's
    allows_web_tools: bool = False  # those that run at the provider
    should_stop: Callable[[], bool] = lambda: False  # the whole run is being cancelled
    may_spend: Callable[[], bool] = lambda: True
    on_exchange: Callable[[Exchange], None] = lambda exchange: None
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)  # for proxies and certificates
    placeholder: str = field(default_factory=lambda: f"placeholder-{secrets.token_hex(12)}")
