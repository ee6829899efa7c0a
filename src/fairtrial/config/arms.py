"""Resolves an arm's TOML keys into an `Arm`, with its phases, seats and MCP servers."""

import difflib
import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fairtrial.config import schema
from fairtrial.config.factors import ArmDefinition
from fairtrial.config.inputs import InputReader
from fairtrial.config.mcp import add_mcp_servers, read_mcp_servers
from fairtrial.config.methods import expand_methods, resolve_uptake_rules
from fairtrial.config.plugins import read_plugins
from fairtrial.config.schema import ExperimentFile, PhaseKeys, SeatKeys, check_env, check_name, check_simple_name
from fairtrial.config.skills import read_skills
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.model.experiment import Arm, Phase, Seat

_SECRET_HEADERS = ("authorization", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie")


def resolve_arm(
    arm: ArmDefinition, file: ExperimentFile, reader: InputReader, seats: "SeatResolver", top_skills_only: bool
) -> Arm:
    """Build an `Arm` from its keys: expand its methods, and store the files, skills and plugins that it names."""
    keys, where = arm.keys, f"experiment.toml: {arm.where}"
    expanded = expand_methods(arm, file, reader)
    servers = read_mcp_servers(keys.get("mcp", ()), reader, f"{where}: mcp")
    add_mcp_servers(servers, expanded.mcp, where)
    return Arm(
        name=arm.name,
        levels=arm.levels,
        phases=tuple(
            resolve_phase(name, table, f"{where}, phase {name}" if name != "main" else where, file, seats)
            for name, table in expanded.phases.items()
        ),
        methods=tuple(expanded.methods),
        remove=keys.get("remove", ()),
        files=tuple(reader.store_folder(folder, reader.root, f"{where}: files") for folder in keys.get("files", ())),
        setup=(*expanded.setup, *keys.get("setup", ())),
        env=check_env(expanded.env | keys.get("env", {}), f"{where}: env"),
        prompt_suffix="\n\n".join(filter(None, keys.get("prompt_suffix", ()))),
        network=keys.get("network") or "model",
        skills=read_skills(keys.get("skills", ()), reader, f"{where}: skills", top_only=top_skills_only),
        mcp=servers,
        plugins=read_plugins(keys.get("plugins", ()), reader, f"{where}: plugins"),
        reply=keys.get("reply") or expanded.reply,
        uptake=resolve_uptake_rules(keys.get("uptake", ())),
        mounts=keys.get("mounts", ()),
    )


def resolve_phase(name: str, keys: dict[str, Any], where: str, file: ExperimentFile, seats: "SeatResolver") -> Phase:
    """Build a `Phase` from its merged keys, or raise BadInput if they contradict each other."""
    table = PhaseKeys.model_construct(**keys)
    if "agent" in keys and "command" in keys:
        raise BadInput(f"{where} has both agent and command. Keep one.")
    if "agent" not in keys and "command" not in keys:
        raise BadInput(f"{where} has nothing to run. Give it, or [defaults], an agent or a command.")
    for key in ("args", "agent_version"):
        if "command" in keys and keys.get(key):
            raise BadInput(f"{where} has {key}, which only an agent takes. Remove it.")
    for word in re.findall(r"\{+\s*\w+\s*\}+", table.prompt):
        is_close = difflib.get_close_matches(word.strip("{ }").lower(), ["instruction"], cutoff=0.8)
        if is_close and word != "{instruction}":
            raise BadInput(f"{where} has {word} in its prompt. Did you mean {{instruction}}?")
    return Phase(
        name=".".join(check_simple_name(part, "experiment.toml: phases") for part in name.split(".")),
        prompt=table.prompt,
        timeout=table.timeout or file.limits.timeout,
        **{key: keys[key] for key in ("agent", "agent_version", "command", "model", "args", "base_url") if key in keys},
        seats=seats.resolve_phase_seats(keys, where),
        produces=tuple(table.produces),
        continue_on_failure=table.continue_on_failure,
    )


def check_arms_differ(arms: tuple[Arm, ...]) -> None:
    """Raise BadInput if two arms are the same in everything but their names."""

    def behaviour(arm: Arm) -> str:
        phases = tuple(phase.replace(name="") for phase in arm.phases)
        return arm.replace(name="", levels={}, uptake=(), phases=phases).fingerprint()

    for _, same in itertools.groupby(sorted(arms, key=behaviour), key=behaviour):
        if len(names := [arm.name for arm in same]) > 1:
            raise BadInput(
                f"experiment.toml: the arms {' and '.join(names)} are identical. Make them differ, or "
                "set a_a = true under [design] to measure noise on purpose."
            )


def resolve_mount_path(mount: str, root: Path) -> Path:
    """Return the absolute path that an arm's `mounts` entry names, relative to the experiment's folder `root`."""
    return Path(os.path.abspath(root / os.path.expanduser(mount)))


class SeatResolver:
    """Works out which seats each phase may use, and collects them in `seats`.

    An arm's own `base_url` and an agent's usual login make seats too, so there is one path to a model.
    """

    def __init__(self, declared: Mapping[str, SeatKeys]) -> None:
        self._declared = {name: _resolve_seat(name, keys) for name, keys in declared.items()}
        self.seats: dict[str, Seat] = {}

    def resolve_phase_seats(self, keys: dict[str, Any], where: str) -> tuple[str, ...]:
        """Return the names of the seats that a phase with these keys may use: none, if it needs no model."""
        base_url, variable, agent = keys.get("base_url"), keys.get("api_key_env"), keys.get("agent")
        if names := keys.get("seats"):
            if base_url or variable:
                raise BadInput(f"{where} has both seats and base_url or api_key_env. Put those in the seat.")
            return tuple(self._use_declared_seat(name, bool(agent), where) for name in sorted(set(names)))
        if variable and not (base_url or agent):
            raise BadInput(f"{where} has api_key_env but no base_url. Add the endpoint's address.")
        if not (base_url or agent):
            return ()
        seat = Seat(base_url=_check_base_url(base_url, where), api_key_env=variable)
        name = variable or (urlsplit(base_url).netloc if base_url else str(agent))
        if name in self._declared or self.seats.get(name, seat) != seat:
            name = f"{name}-{seat.fingerprint()[:6]}"
        self.seats[name] = seat
        return (name,)

    def _use_declared_seat(self, name: str, has_agent: bool, where: str) -> str:
        if name not in self._declared:
            hint = suggest_spelling(name, self._declared)
            raise BadInput(f"{where} has the seat '{name}', but no [seats.{name}]. {hint}")
        if not (has_agent or self._declared[name].base_url):
            raise BadInput(
                f"{where} runs a command on the seat '{name}', which has no base_url. "
                "Add one or, if the command needs no model, give it seats = []."
            )
        self.seats[name] = self._declared[name]
        return name


def _resolve_seat(name: str, keys: SeatKeys) -> Seat:
    where = f"experiment.toml: seats.{check_name(name, 'experiment.toml: seats')}"
    if len(given := [key for key in ("api_key_env", "token_env", "key_command") if getattr(keys, key)]) > 1:
        raise BadInput(f"{where} has both {given[0]} and {given[1]}. Keep one.")
    for header, value in keys.headers.items():
        if not (f"{header}{value}".isprintable() and header.isascii()):
            raise BadInput(f"{where}.headers: {header!a} has a character that a header cannot hold. Remove it.")
        if header.lower() in _SECRET_HEADERS and not schema.referenced_variables({header: value}):
            raise BadInput(f'{where}.headers.{header} would be published in the record. Write it as "${{NAME}}".')
    return Seat(**keys.model_dump() | {"base_url": _check_base_url(keys.base_url, where)})


def _check_base_url(url: str | None, where: str) -> str | None:
    if not url:
        return None
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        is_valid = False
    if not is_valid:
        raise BadInput(f'{where}: base_url must be an address such as "http://localhost:11434/v1".')
    only_a_version = re.fullmatch(r"(api-version=[\w.-]{1,30})?", parts.query)  # Azure's deployments need one
    if parts.username or parts.password or parts.fragment or not only_a_version:
        raise BadInput(
            f"{where}: base_url holds a login or a query, which would be published in the record. "
            "Remove it, and name the key's variable in api_key_env."
        )
    return url.rstrip("/")
