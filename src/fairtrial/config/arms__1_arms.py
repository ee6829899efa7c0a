"""Resolves each arm's keys into an Arm."""

import difflib
import itertools
import os
import re
from pathlib import Path
from typing import Any

from fairtrial.config.arms import SeatResolver
from fairtrial.config.arms__2_treatments import read_mcp_servers
from fairtrial.config.factors import ArmDefinition
from fairtrial.config.methods__1_methods import expand_methods, resolve_uptake_rules
from fairtrial.config.names import check_simple_name
from fairtrial.config.names__1_variables import check_env
from fairtrial.config.schema import ExperimentFile, PhaseKeys
from fairtrial.config.skills import read_skills
from fairtrial.config.sources import InputReader
from fairtrial.core.errors import BadInput
from fairtrial.model.experiment import Arm, Phase


def resolve_arm(
    cell: ArmDefinition,
    file: ExperimentFile,
    sources: InputReader,
    seats: SeatResolver,
    *,
    top_skills_only: bool = False,
) -> Arm:
    keys, where = cell.keys, f"experiment.toml: {cell.where}"
    expansion = expand_methods(cell, file, sources)
    return Arm(
        name=cell.name,
        levels=cell.levels,
        phases=tuple(
            resolve_phase(name, table, f"{where}, phase {name}" if name != "main" else where, file, seats)
            for name, table in expansion.phases.items()
        ),
        methods=tuple(expansion.methods),
        remove=keys.get("remove", ()),
        files=tuple(sources.store_folder(folder, sources.root, f"{where}: files") for folder in keys.get("files", ())),
        setup=(*expansion.setup, *keys.get("setup", ())),
        env=check_env(expansion.env | keys.get("env", {}), f"{where}: env"),
        prompt_suffix="\n\n".join(filter(None, keys.get("prompt_suffix", ()))),
        network=keys.get("network") or "model",
        skills=read_skills(keys.get("skills", ()), sources, f"{where}: skills", top_only=top_skills_only),
        mcp=read_mcp_servers(keys.get("mcp", ()), sources, f"{where}: mcp"),
        reply=keys.get("reply") or expansion.reply,
        uptake=resolve_uptake_rules(keys.get("uptake", ())),
        mounts=keys.get("mounts", ()),
    )


def resolve_phase(name: str, keys: dict[str, Any], where: str, file: ExperimentFile, seats: SeatResolver) -> Phase:
    table = PhaseKeys.model_construct(**keys)
    if "agent" in keys and "command" in keys:
        raise BadInput(f"{where} has both agent and command. Keep one.")
    if "agent" not in keys and "command" not in keys:
        raise BadInput(f"{where} has nothing to run. Give it, or [defaults], an agent or a command.")
    for key in ("args", "agent_version"):
        if "command" in keys and keys.get(key):
            raise BadInput(f"{where} has {key}, which only an agent takes. Remove it.")
    for word in re.findall(r"\{+\s*\w+\s*\}+", table.prompt):
        if word != "{instruction}" and difflib.get_close_matches(
            word.strip("{ }").lower(), ["instruction"], cutoff=0.8
        ):
            raise BadInput(f"{where} has {word} in its prompt. Did you mean {{instruction}}?")
    return Phase(
        name=".".join(check_simple_name(part, "experiment.toml: phases") for part in name.split(".")),
        prompt=table.prompt,
        timeout=table.timeout or file.limits.timeout,
        agent=keys.get("agent"),
        agent_version=keys.get("agent_version") if "agent" in keys else None,
        command=keys.get("command"),
        model=keys.get("model"),
        args=keys.get("args", ()),
        base_url=keys.get("base_url"),
        seats=seats.resolve_phase_seats(keys, where),
        produces=tuple(table.produces),
        continue_on_failure=table.continue_on_failure,
    )


def check_arms_differ(arms: tuple[Arm, ...]) -> None:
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
    return Path(os.path.abspath(root / os.path.expanduser(mount)))
