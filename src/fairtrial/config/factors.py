"""Turns [arms], or the cross product of [factors], into one table of keys for each arm."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from fairtrial.config.schema import ArmKeys, ExperimentFile, check_name
from fairtrial.core import limits
from fairtrial.core.errors import BadInput, suggest_spelling
from fairtrial.model.experiment import ABLATION_ARMS

_CONCATENATED_KEYS = ("remove", "phases", "skills", "plugins", "method")
_COLLECTED_KEYS = ("setup", "files", "prompt_suffix", "mcp", "uptake")
_MERGED_KEYS = ("env",)
# Setting a key on one side of a pair drops what was inherited on the other.
_EXCLUSIVE_KEYS = ((("agent", "agent_version", "args"), ("command",)), (("seats",), ("base_url", "api_key_env")))


@dataclass(frozen=True)
class ArmDefinition:
    """One arm's name and TOML keys, merged over [defaults]. Keys that add up across factors are always lists."""

    name: str
    where: str  # how messages refer to it
    levels: dict[str, str]
    keys: dict[str, Any]


def define_arms(file: ExperimentFile) -> list[ArmDefinition]:
    """Return a definition for each [arms] table, or for each combination of the levels of [factors]."""
    if file.ablation:
        return [
            ArmDefinition(name, "defaults", {}, _merge_tables([("defaults", file.defaults)])) for name in ABLATION_ARMS
        ]
    if file.arms and file.factors:
        raise BadInput("experiment.toml has both [arms] and [factors]. Keep one: factors make their own arms.")
    count = math.prod(map(len, file.factors.values())) if file.factors else len(file.arms)
    if not 1 <= count <= limits.ARMS:
        raise BadInput(
            f"experiment.toml defines {count} arm(s). An experiment needs from one to {limits.ARMS}: "
            "write an [arms.NAME] table for each set-up."
        )
    defaults, arms = _merge_tables([("defaults", file.defaults)]), []
    for name, table in file.arms.items():
        keys = inherit_keys(defaults, _merge_tables([(f"arms.{name}", table)]))
        arms.append(ArmDefinition(check_name(name, "experiment.toml: arms"), f"arms.{name}", {}, keys))
    if arms:
        return arms
    _check_factors(file)
    for combination in itertools.product(*file.factors.values()):
        levels = dict(zip(file.factors, combination, strict=True))
        keys = _merge_tables([(f"factors.{f}.{level}", file.factors[f][level]) for f, level in levels.items()])
        name = check_name("+".join(combination), "experiment.toml: factors")
        arms.append(ArmDefinition(name, f"the arm {name}", levels, inherit_keys(defaults, keys)))
    return arms


def inherit_keys(inherited: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Return `own` keys merged over `inherited` ones, less the inherited keys that conflict with them."""
    dropped: set[str] = set()
    for one, other in _EXCLUSIVE_KEYS:
        if one[0] in own:
            dropped.update(other)
        if own.keys() & other:
            dropped.update(one)
    if "agent" in own and "agent" in inherited and own["agent"] != inherited["agent"]:
        dropped.update(("agent_version", "args"))  # they were meant for another agent
    merged = {name: inherited.get(name, {}) | own[name] for name in _MERGED_KEYS if name in own}
    return {name: value for name, value in inherited.items() if name not in dropped} | own | merged


def resolve_control(file: ExperimentFile, arms: list[ArmDefinition]) -> str:
    """Return the name of the control arm. It defaults to the only arm, or with factors to the first level of each."""
    where, given = "experiment.toml: design.control", file.design.control
    names = [arm.name for arm in arms]
    if isinstance(given, str):
        if given not in names:
            raise BadInput(f"{where} is '{given}', which is not an arm. {suggest_spelling(given, names)}")
        return given
    if (len(names) == 1 or file.ablation) and given is None:
        return names[0]
    if not file.factors:
        raise BadInput(f"{where} must name the arm that the others are compared with: {', '.join(names)}.")
    for factor, level in (given or {}).items():
        if factor not in file.factors:
            raise BadInput(f"{where} names '{factor}', which is not a factor. {suggest_spelling(factor, file.factors)}")
        if level not in file.factors[factor]:
            raise BadInput(f"{where}.{factor} is '{level}'. {suggest_spelling(level, file.factors[factor])}")
    return "+".join((given or {}).get(factor, next(iter(levels))) for factor, levels in file.factors.items())


def _check_factors(file: ExperimentFile) -> None:
    for factor, levels in file.factors.items():
        where = f"experiment.toml: factors.{check_name(factor, 'experiment.toml: factors')}"
        if len(levels) < 2:
            raise BadInput(f"{where} has one level. Add another, or move its keys to [defaults].")
        if any("+" in level for level in levels):
            raise BadInput(f"{where} has a level with + in its name, which joins levels. Rename it.")


def _merge_tables(tables: list[tuple[str, ArmKeys]]) -> dict[str, Any]:
    """Merge labelled tables into one arm's keys. Raise BadInput if two set a plain key to different values."""
    keys: dict[str, Any] = {}
    set_by: dict[str, tuple[str, Any]] = {}

    def set_once(key: str, value: Any, where: str) -> None:
        first, earlier = set_by.setdefault(key, (where, value))
        if earlier != value:
            raise BadInput(f"experiment.toml: {first} and {where} both set '{key}'. Set it in one factor only.")

    for where, table in tables:
        for name, value in table.explicit_values().items():
            if name in _CONCATENATED_KEYS or name in _COLLECTED_KEYS:
                keys[name] = [*keys.get(name, ()), *(value if name in _CONCATENATED_KEYS else [value])]
            elif name in _MERGED_KEYS:
                for inner, item in value.items():
                    set_once(f"{name}.{inner}", item, where)
                keys[name] = keys.get(name, {}) | value
            else:
                set_once(name, value, where)
                keys[name] = value
    return keys
