"""The keys of a Harbor task.toml, and those among them that fairtrial cannot honour."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from fairtrial.config.names__1_variables import check_env
from fairtrial.config.schema import Env, ImageName, Size, Text, TomlTable
from fairtrial.core.errors import BadInput

_PositiveSeconds = Annotated[float, Field(gt=0)]
_HOST_VARIABLE = re.compile(r"\$\{(\w+)(?::-(.*))?\}", re.DOTALL)


class _HarborNetworkKeys(TomlTable):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[str] = []


class _HarborAgentKeys(_HarborNetworkKeys):
    timeout_sec: _PositiveSeconds | None = None
    user: str | int | None = None


class _HarborVerifierKeys(_HarborNetworkKeys):
    timeout_sec: _PositiveSeconds = 600.0
    env: Env = {}
    user: str | int | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Any = None
    collect: Any = None


class _HarborSolutionKeys(TomlTable):
    env: Env = {}


class _HarborEnvironmentKeys(_HarborNetworkKeys):
    docker_image: ImageName | None = None
    workdir: Text | None = None
    env: Env = {}
    cpus: float | None = Field(None, ge=0.01, le=1024)
    memory_mb: int | None = Field(None, ge=16)
    memory: Size | None = None
    allow_internet: bool | None = None
    os: str = "linux"
    gpus: int = 0
    tpu: Any = None
    skills_dir: Any = None
    mcp_servers: Any = None
    healthcheck: Any = None
    # These bound a build or describe a machine, and decide no score.
    build_timeout_sec: Any = None
    storage_mb: Any = None
    storage: Any = None
    gpu_types: Any = None


class HarborTaskFile(TomlTable):
    """An unknown key is an error, since a later Harbor may give it a meaning."""

    schema_version: Any = None
    version: Any = None
    source: Any = None
    task: Any = None
    metadata: Any = None
    artifacts: Any = None
    steps: Any = None
    multi_step_reward_strategy: Any = None
    agent: _HarborAgentKeys = _HarborAgentKeys()
    verifier: _HarborVerifierKeys = _HarborVerifierKeys()
    solution: _HarborSolutionKeys = _HarborSolutionKeys()
    environment: _HarborEnvironmentKeys = _HarborEnvironmentKeys()

    def has_network(self, part: _HarborNetworkKeys) -> bool:
        """Whether Harbor gives that part of a trial the open network."""
        legacy = "no-network" if self.environment.allow_internet is False else "public"
        return (part.network_mode or self.environment.network_mode or legacy) == "public"

    def find_unsupported_keys(self) -> Iterator[str]:
        environment, verifier = self.environment, self.verifier
        reasons = {
            "it is a multi-step task": self.steps,
            "it is not for Linux (environment.os)": environment.os.lower() != "linux",
            "it needs a GPU or a TPU": environment.gpus or environment.tpu,
            "it needs MCP servers (environment.mcp_servers)": environment.mcp_servers,
            "it gives the agent skills (environment.skills_dir)": environment.skills_dir,
            "it waits for a service (environment.healthcheck)": environment.healthcheck,
            "its tests run in a separate image (verifier.environment_mode)": verifier.environment is not None
            or verifier.environment_mode == "separate",
            "it collects results from the agent's container (verifier.collect)": verifier.collect,
            "it runs as a user of its own (agent.user or verifier.user)": not (
                is_root_user(self.agent.user) and is_root_user(verifier.user)
            ),
        }
        return (reason for reason, applies in reasons.items() if applies)


def is_root_user(user: str | int | None) -> bool:
    return user is None or str(user).partition(":")[0] in ("root", "0")


def _resolve_env_defaults(env: dict[str, str], table: str) -> dict[str, str]:
    """Harbor reads "${NAME}" from the operator. Here only its default can stand, or nobody could replay the task."""
    found = {}
    for name, value in env.items():
        asked = _HOST_VARIABLE.fullmatch(value)
        if asked and asked[2] is None:
            raise BadInput(f"{table}.env.{name} reads the operator's variable {asked[1]}")
        found[name] = asked[2] if asked else value
    return check_env(found, f"{table}.env")
